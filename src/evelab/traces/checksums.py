"""The SHA-256 of a job's data, taken in a thread while the job runs."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from io import FileIO
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from evelab.core.arrays import chunks
from evelab.core.disclosure import presentable
from evelab.traces.dataset import Dataset

MOST_UNUSED_BYTES = 512 << 20
"""Files are not read to their end for a checksum alone, where a job uses a small part of them."""
MOST_LISTED = 6
_UNPACKED = ".evelab-*.partial"

OF_FILE = "the whole file, as sha256sum gives it"
OF_FILES = "the files that were read: sha256sum FILES | cut -c1-64 | sort | sha256sum"
OF_ARRAYS = (
    "the values that were read, and not a file: for each set the samples, then its fields in alphabetical order, "
    "each row by row"
)


@dataclass(frozen=True)
class Checksum:
    name: str
    sha256: str
    of: str
    """Exactly what was hashed."""
    files: tuple[Path, ...] = field(default=(), repr=False, compare=False)
    """Those that it speaks for. No report names their folders."""


@contextmanager
def hashing(datasets: Sequence[Dataset]) -> Iterator[list[Checksum]]:
    """A list that holds the checksums once the block has ended. If the block fails, the hashing is given up."""
    checksums: list[Checksum] = []
    results: list[Callable[[], list[Checksum]]] = []
    given_up = Event()
    with ThreadPoolExecutor(1) as thread:
        try:
            references = [data.steps.align_to for data in datasets if isinstance(data.steps.align_to, Dataset)]
            for data in [*datasets, *references]:
                files = _files(data.sources)
                if _are_worth_reading(files, data):
                    results.append(thread.submit(_of_files, data, files, given_up).result)
                elif all(isinstance(part.traces, np.ndarray) for part in data.sets.values()):
                    results.append(thread.submit(_of_values, data, files, given_up).result)
                else:  # afterwards, since a user's lazy matrix may not bear a second reader
                    results.append(partial(_of_values, data, files, given_up))
            yield checksums
            checksums += dict.fromkeys(checksum for result in results for checksum in result())
        finally:
            given_up.set()


def other_checksums(inputs: Sequence[Path], known: Sequence[Checksum]) -> list[Checksum]:
    """Of the inputs beside the data, such as models and predictions."""
    covered = {file for checksum in known for file in checksum.files}
    others = _files([file for file in inputs if file not in covered])
    if not others:
        return []
    linked = set(_real_paths(list(covered)))
    return [
        _of_file(file, Event()) for file, real in zip(others, _real_paths(others), strict=True) if real not in linked
    ]


def _are_worth_reading(files: Sequence[Path], data: Dataset) -> bool:
    sizes = [file.stat().st_size for file in files]
    used = sum(len(part) * part.samples * part.traces.dtype.itemsize for part in data.sets.values())
    return bool(sizes) and sum(sizes) <= 2 * used + MOST_UNUSED_BYTES


def _of_values(data: Dataset, files: Sequence[Path], given_up: Event) -> list[Checksum]:
    digest = hashlib.sha256()
    for part in data.sets.values():
        fields = [values for _, values in sorted(part.fields.items())]
        for matrix in (part.traces, *fields):
            for _, block in chunks(matrix):
                if given_up.is_set():
                    raise CancelledError
                digest.update(block.tobytes())
    return [Checksum(data.name, digest.hexdigest(), OF_ARRAYS, tuple(files))]


def _of_files(data: Dataset, files: Sequence[Path], given_up: Event) -> list[Checksum]:
    each = [_of_file(file, given_up) for file in files]
    if len(each) == 1 or (len(each) <= MOST_LISTED and not _is_collection(data.sources[0])):
        return each
    listing = "".join(sorted(f"{checksum.sha256}\n" for checksum in each))
    digest = hashlib.sha256(listing.encode())
    together = Checksum(f"{data.name}, {len(each):,} files", digest.hexdigest(), OF_FILES, tuple(files))
    return [together, *each] if len(each) <= MOST_LISTED else [together]


def _of_file(path: Path, given_up: Event) -> Checksum:
    with _CancellableFile(path, given_up) as file:
        digest = hashlib.file_digest(file, "sha256")
    return Checksum(presentable(path.name), digest.hexdigest(), OF_FILE, (path,))


class _CancellableFile(FileIO):
    """`file_digest` has no other way to stop."""

    def __init__(self, path: Path, given_up: Event) -> None:
        super().__init__(path)
        self._given_up = given_up

    def readinto(self, buffer: Any, /) -> int:
        if self._given_up.is_set():
            raise CancelledError
        return super().readinto(buffer)


def _is_collection(source: Path) -> bool:
    """A project file holds no traces, so its own checksum would say little."""
    return source.is_dir() or source.suffix.lower() == ".cwp"


def _files(sources: Sequence[Path]) -> list[Path]:
    """Each once. What was unpacked from an archive is covered by the archive's checksum."""
    files = [source for source in sources if source.is_file()]
    distinct = dict(zip(_real_paths(files), files, strict=True)).values()
    is_unpacked = cache(lambda folder: any(part.match(_UNPACKED) for part in (folder, *folder.parents)))
    return [file for file in distinct if not is_unpacked(file.parent)]


def _real_paths(files: Sequence[Path]) -> list[tuple[Path, str]]:
    """The folder and the name, without links. Thousands of files share a folder, which is resolved once."""
    resolved = cache(Path.resolve)
    targets = (file.resolve() if file.is_symlink() else file for file in files)
    return [(resolved(file.parent), file.name) for file in targets]
