"""The SHA-256 of a job's data, taken in step with the pass that first reads the traces."""

import hashlib
import math
import mmap
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from threading import Condition
from typing import Any

import numpy as np

from evelab.core.arrays import chunks, spans
from evelab.core.disclosure import presentable
from evelab.traces.dataset import Dataset

PIECE_BYTES = 16 << 20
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


class _Pace:
    """How far the job's pass has come. The hash follows it, and so finds the file in the system's cache."""

    def __init__(self, values: int) -> None:
        self._values, self._read, self._moved = max(values, 1), 0.0, Condition()
        self.abandoned = False

    def advance(self, values: float) -> None:
        with self._moved:
            self._read += values
            self._moved.notify_all()

    def wait_for(self, fraction: float) -> None:
        with self._moved:
            self._moved.wait_for(lambda: self._read >= fraction * self._values)
        if self.abandoned:
            raise InterruptedError


_PACE: ContextVar[_Pace | None] = ContextVar("pace", default=None)


def checksum_follower() -> Callable[[int], None]:
    """For the pass that first reads the traces: any thread tells it how many more samples it has read."""
    pace = _PACE.get()
    return pace.advance if pace else lambda values: None


@contextmanager
def checksums_of(datasets: Sequence[Dataset]) -> Iterator[list[Checksum]]:
    """A list that is filled by the end of the block."""
    pace, found = _Pace(sum(map(_values, datasets))), list[Checksum]()
    token = _PACE.set(pace)
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(lambda: [checksum for data in datasets for checksum in _of_dataset(data, pace)])
        try:
            yield found
            pace.advance(math.inf)
            found += dict.fromkeys(result.result())
        finally:
            _PACE.reset(token)
            pace.abandoned = True
            pace.advance(math.inf)


def other_checksums(inputs: Sequence[Path], known: Sequence[Checksum]) -> list[Checksum]:
    """Of the inputs beside the data, such as models and predictions."""
    covered = {file.resolve() for checksum in known for file in checksum.files}
    return [_of_file(file, _pieces(file)) for file in _files(inputs) if file.resolve() not in covered]


def _of_file(path: Path, pieces: Iterable[Any]) -> Checksum:
    return Checksum(presentable(path.name), _digest(pieces), OF_FILE, (path,))


def _values(data: Dataset) -> int:
    return sum(len(part) * part.samples for part in data.sets.values())


def _of_dataset(data: Dataset, pace: _Pace) -> list[Checksum]:
    files = _files(data.sources)
    used = sum(len(part) * part.samples * part.traces.dtype.itemsize for part in data.sets.values())
    size, done = sum(file.stat().st_size for file in files), 0
    as_files = bool(files) and size <= 2 * used + MOST_UNUSED_BYTES

    def paced(pieces: Iterable[Any]) -> Iterator[Any]:
        nonlocal done
        for piece in pieces:
            pace.wait_for(done / max(size if as_files else used, 1))
            done += piece.nbytes
            yield piece

    if not as_files:
        return [Checksum(data.name, _digest(paced(_arrays(data))), OF_ARRAYS, tuple(files))]
    each = [_of_file(file, paced(_pieces(file))) for file in files]
    if len(each) == 1 or (len(each) <= MOST_LISTED and not _is_collection(data.sources[0])):
        return each
    listing = "".join(sorted(f"{checksum.sha256}\n" for checksum in each))
    together = Checksum(f"{data.name}, {len(each):,} files", _digest([listing.encode()]), OF_FILES, tuple(files))
    return [together, *each] if len(each) <= MOST_LISTED else [together]


def _is_collection(source: Path) -> bool:
    """A project file holds no traces, so its own checksum would say little."""
    return source.is_dir() or source.suffix.lower() == ".cwp"


def _files(sources: Sequence[Path]) -> list[Path]:
    """Each once. What was unpacked from an archive is covered by the archive's checksum."""
    files = {source.resolve(): source for source in sources if source.is_file()}
    return [file for file in files.values() if not any(part.match(_UNPACKED) for part in file.parents)]


def _pieces(path: Path) -> Iterator[memoryview]:
    with path.open("rb") as file:
        for span in spans(path.stat().st_size, PIECE_BYTES):
            yield memoryview(
                mmap.mmap(file.fileno(), span.stop - span.start, access=mmap.ACCESS_READ, offset=span.start)
            )


def _arrays(data: Dataset) -> Iterator[Any]:
    for part in data.sets.values():
        yield from (np.ascontiguousarray(block) for _, block in chunks(part.traces))
        yield from (np.ascontiguousarray(values) for _, values in sorted(part.fields.items()))


def _digest(pieces: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()
