"""How long work reports on itself, since the library never prints."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, float], None]
"""Called with what is being done and the fraction of it that is finished."""


def silent(task: str, fraction: float) -> None:
    """The progress callback that shows nothing."""


class Compiler:
    """Keeps account of the time in which any thread compiles or loads a kernel."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._busy = 0
        self._compiling = 0
        self._since = self._seconds = 0.0
        self.watcher: Callable[[bool], None] = lambda compiling: None
        """Told when compiling starts and when it ends. Loading from the cache does not count."""

    def enter(self) -> None:
        with self._lock:
            if not self._busy:
                self._since = time.perf_counter()
            self._busy += 1

    def leave(self) -> None:
        with self._lock:
            self._busy -= 1
            if not self._busy:
                self._seconds += time.perf_counter() - self._since

    @contextmanager
    def busy(self) -> Iterator[None]:
        self.enter()
        try:
            yield
        finally:
            self.leave()

    def compiles(self, change: int) -> None:
        """One compilation more or less. They nest, and numba runs one at a time."""
        self._compiling += change
        self.watcher(self._compiling > 0)

    def clock(self) -> float:
        with self._lock:
            return (self._since if self._busy else time.perf_counter()) - self._seconds


COMPILER = Compiler()


def working_seconds() -> float:
    """Like `time.perf_counter`, but it stands still while kernels are compiled or loaded."""
    return COMPILER.clock()
