"""Threads for kernels that release the GIL."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import current_thread
from typing import Protocol, TypeVar

from threadpoolctl import ThreadpoolController

from evelab.core.environment import thread_limit

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORKER = "evelab"


class Mapper(Protocol):
    """Applies a picklable function to every item, here or on other machines."""

    def __call__(self, work: Callable[[Item], Result], items: Iterable[Item], /) -> list[Result]: ...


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


def thread_map(
    work: Callable[[Item], Result], items: Iterable[Item], on_failure: Callable[[], None] = lambda: None
) -> list[Result]:
    """Apply `work` to every item, in threads; the results keep the items' order.

    Args:
        on_failure: tells long work to stop, after an error or an interrupt.
    """
    listed = list(items)
    threads = min(thread_count(), len(listed))
    if threads <= 1 or current_thread().name.startswith(_WORKER):
        return [work(item) for item in listed]
    # BLAS would start a second set of threads inside each of ours.
    with one_blas_thread(), ThreadPoolExecutor(threads, _WORKER) as pool:
        try:
            return list(pool.map(work, listed))
        except BaseException:
            on_failure()
            raise
