"""The SHA-256 of a job's data, taken in step with the pass that first reads the traces."""

import hashlib
import math
import mmap
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from threading import Condition, Lock
from typing import Any

import numpy as np

from evelab.core.arrays import CHUNK_VALUES, Array, LazyRows, Rows, spans
from evelab.core.disclosure import presentable
from evelab.traces.dataset import Dataset

PIECE_BYTES = 16 << 20
MOST_UNUSED_BYTES = 512 << 20
"""Files are not read to their end for a checksum alone, where a job uses a small part of them."""
MOST_WAITING_BYTES = 128 << 20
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


class _ValueHash:
    """Hashes a dataset's values from the blocks that the job reads, so that lazy traces are not read once more."""

    def __init__(self, data: Dataset) -> None:
        self._sets, self._digest, self._lock = list(data.sets.values()), hashlib.sha256(), Lock()
        self._next = (0, 0)
        """The set and the row."""
        self._early: dict[tuple[int, int], Array] = {}

    def offer(self, number: int, row: int, block: Array) -> None:
        with self._lock:
            # Threads finish out of order, so a few blocks wait for those before them.
            waiting = sum(early.nbytes for early in self._early.values())
            if (number, row) == self._next:
                self._early[number, row] = block
            elif number == self._next[0] and row > self._next[1] and waiting < MOST_WAITING_BYTES:
                self._early[number, row] = block.copy()  # the reader may change its own
            while self._next in self._early:
                self._take(self._early.pop(self._next))

    def finish(self) -> str:
        """Reads what the job did not."""
        with self._lock:
            self._early.clear()
            while self._next[0] < len(self._sets):
                traces, row = self._sets[self._next[0]].traces, self._next[1]
                self._take(np.asarray(traces[row : row + max(CHUNK_VALUES // traces.shape[1], 1)]))
            return self._digest.hexdigest()

    def _take(self, block: Array) -> None:
        number, row = self._next
        self._digest.update(np.ascontiguousarray(block).view(np.uint8).data)
        self._next = number, row + len(block)
        if self._next[1] == len(self._sets[number]):
            for _, values in sorted(self._sets[number].fields.items()):
                self._digest.update(np.ascontiguousarray(values).view(np.uint8).data)
            self._next = number + 1, 0


class _Tapped(LazyRows):
    def __init__(self, source: Rows, offer: Callable[[int, Array], None]) -> None:
        super().__init__(source.shape, source.dtype)
        self._source, self._offer = source, offer

    def read(self, rows: slice, columns: slice) -> Array:
        block = np.asarray(self._source[rows, columns])
        if block.shape[1] == self.shape[1]:
            self._offer(rows.start, block)
        return block

    def __reduce__(self) -> Any:
        return itemgetter(0), ([self._source],)  # a copy needs no tap


@dataclass
class Hashing:
    datasets: list[Dataset]
    """What the job must read, in place of those that were given."""
    checksums: list[Checksum] = field(default_factory=list)
    """Filled by the end of the block."""


@contextmanager
def hashing(datasets: Sequence[Dataset], *, reads_here: bool = True) -> Iterator[Hashing]:
    """
    Args:
        reads_here: False where a cluster reads the traces, which must then stay the matrices that they are.
    """
    pace, state = _Pace(sum(map(_values, datasets))), Hashing([])
    token, results = _PACE.set(pace), list[Callable[[], list[Checksum]]]()
    with ThreadPoolExecutor(1) as thread:
        try:
            for data in datasets:
                files = _files(data.sources)
                if files and _size(files) <= 2 * _used_bytes(data) + MOST_UNUSED_BYTES:
                    results.append(thread.submit(_of_files, data, files, pace).result)
                else:
                    values = _ValueHash(data)
                    finish = partial(_of_values, data, files, values)
                    in_memory = all(isinstance(part.traces, np.ndarray) for part in data.sets.values())
                    results.append(thread.submit(finish).result if in_memory else finish)
                    data = _tapped(data, values) if reads_here and not in_memory else data
                state.datasets.append(data)
            yield state
            pace.advance(math.inf)
            state.checksums += dict.fromkeys(checksum for result in results for checksum in result())
        finally:
            _PACE.reset(token)
            pace.abandoned = True
            pace.advance(math.inf)


def _tapped(data: Dataset, values: _ValueHash) -> Dataset:
    first, *other = (
        part.with_traces(_Tapped(part.traces, partial(values.offer, number)))
        for number, part in enumerate(data.sets.values())
    )
    return replace(data, profiling=first, attack=other[0] if other else None)


def _of_values(data: Dataset, files: Sequence[Path], values: _ValueHash) -> list[Checksum]:
    return [Checksum(data.name, values.finish(), OF_ARRAYS, tuple(files))]


def other_checksums(inputs: Sequence[Path], known: Sequence[Checksum]) -> list[Checksum]:
    """Of the inputs beside the data, such as models and predictions."""
    covered = {file.resolve() for checksum in known for file in checksum.files}
    return [_of_file(file, _pieces(file)) for file in _files(inputs) if file.resolve() not in covered]


def _of_file(path: Path, pieces: Iterable[Any]) -> Checksum:
    return Checksum(presentable(path.name), _digest(pieces), OF_FILE, (path,))


def _values(data: Dataset) -> int:
    return sum(len(part) * part.samples for part in data.sets.values())


def _used_bytes(data: Dataset) -> int:
    return sum(len(part) * part.samples * part.traces.dtype.itemsize for part in data.sets.values())


def _size(files: Sequence[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def _of_files(data: Dataset, files: Sequence[Path], pace: _Pace) -> list[Checksum]:
    size, done = max(_size(files), 1), 0

    def paced(pieces: Iterable[memoryview]) -> Iterator[memoryview]:
        nonlocal done
        for piece in pieces:
            pace.wait_for(done / size)
            done += piece.nbytes
            yield piece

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


def _digest(pieces: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()
