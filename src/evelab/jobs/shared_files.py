"""Making sure that a cluster's workers read the same files as this machine."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from evelab.core.arrays import FileRows, Stamp
from evelab.core.errors import InputError
from evelab.core.files import sampled_digest, whole_digest
from evelab.core.parallel import Result
from evelab.jobs.shipping import pickling

MOST_WHOLE_BYTES = 1 << 30


@dataclass(frozen=True)
class Fingerprint:
    stamp: Stamp
    sampled: str
    whole: str | None = None
    """It costs a pass over the file, so a large file gets one only where a worker has a copy with another date."""


class UnsureError(Exception):
    """A worker needs the digests of whole files."""


class SharedFiles:
    """This machine's fingerprints."""

    def __init__(self) -> None:
        self._known: dict[Path, Fingerprint] = {}

    def guarded(self, job: Callable[[], Result], *, thorough: bool = False) -> Callable[[], Result]:
        """The job, which first checks the files that it reads, on whichever worker it runs."""
        expected = {path: self._fingerprint(path, stamp, thorough) for path, stamp in _files_of(job).items()}
        return lambda: _checked(job, expected)

    def _fingerprint(self, path: Path, stamp: Stamp, thorough: bool) -> Fingerprint:
        if path not in self._known:
            if Stamp.of(path) != stamp:
                raise InputError(f"{path} has changed since it was opened")
            self._known[path] = Fingerprint(stamp, sampled_digest(path))
        if (thorough or stamp.size <= MOST_WHOLE_BYTES) and self._known[path].whole is None:
            self._known[path] = replace(self._known[path], whole=whole_digest(path))
        return self._known[path]


def _files_of(job: object) -> dict[Path, Stamp]:
    """Those that would travel with the job, however deep in its views."""
    import cloudpickle  # it comes with Dask, which is optional

    files: dict[Path, Stamp] = {}

    class Finder(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, part: object) -> str | None:
            if isinstance(part, FileRows):
                files.update(part.files)
                return "file"
            return None

    with pickling():
        Finder(io.BytesIO(), protocol=5, buffer_callback=lambda buffer: None).dump(job)
    return files


def _checked(job: Callable[[], Result], expected: Mapping[Path, Fingerprint]) -> Result:
    for path, fingerprint in expected.items():
        # The time of the last change to the file's inode cannot be set back, unlike its date.
        if not _is_same(path, fingerprint, path.stat().st_ctime_ns, Stamp.of(path)):
            raise InputError(f"a worker has other data at {path} than this machine; copy the file to it again")
    return job()


@lru_cache(1 << 20)
def _is_same(path: Path, expected: Fingerprint, changed: int, stamp: Stamp) -> bool:
    if sampled_digest(path) != expected.sampled:
        return False
    if expected.whole is not None:
        return whole_digest(path) == expected.whole
    if stamp != expected.stamp:
        raise UnsureError
    return True
