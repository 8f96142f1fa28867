"""The public ASCAD files, and fetching them into a cache."""

import os
import shutil
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from evelab.core.errors import InputError, reading
from evelab.core.files import replacing, whole_digest
from evelab.core.progress import Progress, silent

SOURCE = "https://www.data.gouv.fr/api/1/datasets/r/"


@dataclass(frozen=True)
class Download:
    file: str
    identifier: str
    size: int
    sha256: str
    size_is_estimate: bool = False
    """Where it is not published, and only the server knows it to the byte."""


@dataclass(frozen=True)
class Entry:
    description: str
    download: Download
    member: str | None = None
    """The file within the download, if that is a zip."""
    member_sha256: str | None = None

    @property
    def sha256(self) -> str:
        return self.member_sha256 or self.download.sha256

    @property
    def file(self) -> str:
        return Path(self.member or self.download.file).name


_ARCHIVE = Download(
    "ASCAD_data.zip",
    "e7ab6f9e-79bf-431f-a5ed-faf0ebe9b08e",
    4_435_199_469,
    "a6884faf97133f9397aeb1af247dc71ab7616f3c181190f127ea4c474a0ad72c",
)


def _fixed(shift: int, sha256: str) -> Entry:
    member = f"ASCAD_data/ASCAD_databases/ASCAD{f'_desync{shift}' if shift else ''}.h5"
    return Entry(f"fixed key, 60,000 × 700, shifts up to {shift}", _ARCHIVE, member, sha256)


def _variable(shift: int, identifier: str, sha256: str) -> Entry:
    download = Download(f"ascad-variable{f'-desync{shift}' if shift else ''}.h5", identifier, 438_606_904, sha256)
    return Entry(f"variable key, 300,000 × 1,400, shifts up to {shift}", download)


def _model(kind: str, file: str, sha256: str) -> Entry:
    return Entry(f"ANSSI's trained {kind} for ascad-fixed", _ARCHIVE, f"ASCAD_data/ASCAD_trained_models/{file}", sha256)


DATASETS = {
    "ascad-fixed": _fixed(0, "f56625977fb6db8075ab620b1f3ef49a2a349ae75511097505855376e9684f91"),
    "ascad-fixed-desync50": _fixed(50, "8716a01d4aea2df0650636504803af57dd597623854facfa75beae5a563c0937"),
    "ascad-fixed-desync100": _fixed(100, "f6b9e967af287e82f0a152320e58f8f0ded35cd74d499b5f7b1505a5ce338b8e"),
    "ascad-fixed-raw": Entry(
        "fixed key, 60,000 × 100,000, 6 GB unpacked",
        _ARCHIVE,
        "ASCAD_data/ASCAD_databases/ATMega8515_raw_traces.h5",
        "51e722f6c63a590ce2c4633c9a9534e8e1b22a9cde8e4532e32c11ac089d4625",
    ),
    "ascad-variable": _variable(
        0, "b4ace767-c2a4-4db4-8e01-4527b5b91f00", "d834da6ca5a288c4ba5add8e336845270a055d6eaf854dcf2f325a2eb6d7de06"
    ),
    "ascad-variable-desync50": _variable(
        50, "4ad6d44a-f6de-483f-807f-d0ccab76d2a9", "0fa048bf42b9d8bbf9514770072c070175637e1b6fb6da370e2b020b1ecca673"
    ),
    "ascad-variable-desync100": _variable(
        100, "f1936388-71be-408f-b8ec-472bb3398e39", "cb82c553b84c29454ea23ec043730ed845e17c2a0e261853afc11e028fdf2710"
    ),
    "ascad-variable-raw": Entry(
        "variable key, 300,000 × 250,000; size estimated",
        Download(
            "ascad-variable-raw.h5",
            "3217dcc0-184f-402b-8914-e31cc120c51c",
            300_000 * 250_000,
            "6f13d7c380c937892c09b439910c4313d551adf011d2f4d76ad8b9b3de27b852",
            size_is_estimate=True,
        ),
    ),
}
MODELS = {
    "ascad-mlp-best": _model(
        "MLP",
        "mlp_best_ascad_desync0_node200_layernb6_epochs200_classes256_batchsize100.h5",
        "d97a6e0f742744d0854752fce506b4a0612e0b86d0ec81a1144aada4b6fb35a3",
    ),
    "ascad-cnn-best": _model(
        "CNN",
        "cnn_best_ascad_desync0_epochs75_classes256_batchsize200.h5",
        "11ff0613d71ccd026751cb90c2043aff24f98adb769cb7467e9daf47567645be",
    ),
}
CATALOGUE = DATASETS | MODELS


def cache_folder() -> Path:
    return Path(os.environ.get("EVELAB_CACHE") or user_cache_path("evelab"))


def entry_named(name: str) -> Entry:
    if name not in CATALOGUE:
        raise InputError(f"there is no public file {name!r}; choose from {', '.join(CATALOGUE)}")
    return CATALOGUE[name]


def is_cached(entry: Entry) -> bool:
    return (cache_folder() / entry.file).is_file()


def fetched(name: str) -> Path:
    """Where a public file is cached. This never downloads."""
    entry = entry_named(name)
    if not is_cached(entry):
        raise InputError(f"{name} is not downloaded yet; run: evelab fetch {name}")
    return cache_folder() / entry.file


def missing_downloads(entries: Sequence[Entry]) -> list[Download]:
    wanted = dict.fromkeys(entry.download for entry in entries if not is_cached(entry))
    return [download for download in wanted if not (cache_folder() / download.file).is_file()]


def fetch(entry: Entry, source: str = SOURCE, progress: Progress = silent) -> Path:
    """Download, verify and unpack a public file, unless a sound copy is cached."""
    from evelab.traces.downloading import download  # requests is slow to import

    wanted = entry.download
    path = cache_folder() / entry.file
    downloaded = cache_folder() / wanted.file
    if path.is_file() and whole_digest(path) == entry.sha256:
        return path
    if not downloaded.is_file() or entry.member is None or whole_digest(downloaded) != wanted.sha256:
        size = None if wanted.size_is_estimate else wanted.size
        download(f"{source.rstrip('/')}/{wanted.identifier}", downloaded, size, wanted.sha256, progress)
    if entry.member is not None:
        progress(f"Unpacking {entry.file}", 0)
        with replacing(path) as partial:
            with (
                reading(downloaded, "the expected archive"),
                zipfile.ZipFile(downloaded) as archive,
                archive.open(entry.member) as packed,
                partial.open("wb") as unpacked,
            ):
                shutil.copyfileobj(packed, unpacked)
            if whole_digest(partial) != entry.sha256:
                raise InputError(f"{entry.member} in {downloaded} does not have its published checksum")
    return path
