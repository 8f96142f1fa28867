"""Threads for kernels that release the GIL."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from threading import current_thread
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import ThreadpoolController

from evelab.core.arrays import CACHED_VALUES, Array, spans
from evelab.core.environment import thread_limit
from evelab.core.progress import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORKER = "evelab"


class Mapper(Protocol):
    """Applies a picklable function to every item, here or on other machines."""

    def __call__(self, work: Callable[[Item], Result], items: Iterable[Item], /) -> list[Result]: ...


class Machines(ABC):
    """A `Mapper` over other machines."""

    @abstractmethod
    def __call__(self, work: Callable[[Item], Result], items: Iterable[Item], /) -> list[Result]: ...

    @property
    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def delegate(self, job: Callable[[Progress], Result], progress: Progress) -> Result:
        """The job may hold these machines, and map its own passes over them."""


def machine_count(mapper: Mapper) -> int:
    return mapper.count if isinstance(mapper, Machines) else 1


def delegated(mapper: Mapper, job: Callable[[Progress], Result], progress: Progress) -> Result:
    """The result of a picklable job, from another machine if there is one. It must change nothing that it holds."""
    return mapper.delegate(job, progress) if isinstance(mapper, Machines) else job(progress)


def thread_count() -> int:
    """The cores that this process may use, or NUMBA_NUM_THREADS where that is set."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return thread_limit() or cores or 1


def shares(total: int, most: int) -> list[slice]:
    """range(total) in equal slices, one for each thread. Where the work is small, `most` allows fewer."""
    count = max(min(thread_count(), total, most), 1)
    return [slice(share * total // count, (share + 1) * total // count) for share in range(count)]


@cache
def _native_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For many small products, which BLAS's threads only slow down, and badly so on a busy machine."""
    with _native_pools().limit(limits=1, user_api="blas"):
        yield


def is_top_thread() -> bool:
    """Within one of its own threads, `thread_map` starts no further ones."""
    return not current_thread().name.startswith(_WORKER)


def thread_map(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    on_failure: Callable[[], None] = lambda: None,
    done: Callable[[float], None] = lambda fraction: None,
) -> list[Result]:
    """Apply `work` to every item, in threads; the results keep the items' order.

    Args:
        on_failure: tells long work to stop, after an error or an interrupt.
        done: is told, in the calling thread, what part of the items is finished.
    """
    listed = list(items)
    threads = min(thread_count(), len(listed))

    def collected(results: Iterator[Result]) -> list[Result]:
        finished = []
        for result in results:
            finished.append(result)
            done(len(finished) / len(listed))
        return finished

    if threads <= 1 or not is_top_thread():
        return collected(map(work, listed))
    # BLAS would start a second set of threads inside each of ours.
    with one_blas_thread(), ThreadPoolExecutor(threads, _WORKER) as pool:
        try:
            return collected(pool.map(work, listed))
        except BaseException:
            on_failure()
            pool.shutdown(cancel_futures=True)
            raise


def of_columns(work: Callable[[Array], ArrayLike], matrix: Array) -> Array:
    """(..., columns) from work that treats each column alone. It gets so few at a time that they stay in the cache."""
    parts = spans(matrix.shape[1], max(CACHED_VALUES // len(matrix), 64))
    return np.concatenate(thread_map(lambda columns: np.asarray(work(matrix[:, columns])), parts), axis=-1)


def reporting_mapper(task: str, progress: Progress, mapper: Mapper = thread_map) -> Mapper:
    """The mapper, which on this machine tells how far each of its passes is."""
    progress(task, 0)
    return mapper if isinstance(mapper, Machines) else partial(thread_map, done=partial(progress, task))


@contextmanager
def meanwhile(work: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Do the work in one more thread, if there are several cores. Gives a function that waits for its result."""
    if thread_count() == 1:
        yield work
        return
    with ThreadPoolExecutor(1, _WORKER) as pool:
        yield pool.submit(work).result
