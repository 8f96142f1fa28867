"""Running passes and whole steps on a Dask cluster, each worker reading the shared file itself."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from evelab.core.arrays import spans
from evelab.core.errors import InputError
from evelab.core.parallel import Item, Machines, Mapper, Result, is_top_thread, thread_map
from evelab.core.progress import Progress, silent
from evelab.jobs.shared_files import SharedFiles, UnsureError
from evelab.jobs.shipping import packed_job, run_packed, unpacked, users_modules
from evelab.statistics.streaming import Pass, Runner, State, locally

WAIT_SECONDS = 20
POLL_SECONDS = 1
FEWEST_TASK_ROWS = 256


@contextmanager
def workers(scheduler: str | None) -> Iterator[tuple[Runner, Mapper]]:
    """This machine's threads, or the cluster at the scheduler's address."""
    if scheduler is None:
        yield locally, thread_map
        return
    if find_spec("distributed") is None:
        raise InputError("--scheduler needs Dask; install it with: pip install 'evelab[cluster]'")
    from distributed import Client, KilledWorker
    from distributed.comm.core import CommClosedError

    try:
        client = Client(scheduler, timeout=WAIT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=WAIT_SECONDS)
            cluster = _Cluster(client)
            yield cluster.run, cluster
        except TimeoutError as error:
            raise InputError(f"the scheduler at {scheduler} has had no worker for {WAIT_SECONDS} seconds") from error
        except FileNotFoundError as error:
            raise InputError(
                f"a worker cannot see {error.filename}; every worker needs the file at that path"
            ) from error
        except (CancelledError, CommClosedError) as error:
            raise InputError(f"the connection to the scheduler at {scheduler} was lost") from error
        except KilledWorker as error:
            raise InputError("workers died again and again on the same rows; give each at least 2 GB") from error


class _Cluster(Machines):
    def __init__(self, client: Any) -> None:
        self._client = client
        self._files = SharedFiles()
        self._thorough = False

    def __reduce__(self) -> tuple[type[Machines], tuple[()]]:
        return _OwnCluster, ()

    @property
    def count(self) -> int:
        return max(len(self._client.nthreads()), 1)

    def _parts(self, total: int, fewest: int) -> Iterator[slice]:
        return spans(total, max(-(-total // (2 * self.count)), fewest))

    def _results(self, jobs: Iterable[Callable[[], Result]]) -> Iterator[Result]:
        """In order, so that float sums do not depend on which worker was quicker. Dask redoes a lost part."""
        modules = users_modules()
        tasks = [(job, self._submit(job, modules)) for job in jobs]
        while tasks:
            job, submitted = tasks.pop(0)
            try:
                result = self._awaited(*submitted)
            except UnsureError:
                self._thorough = True
                result = self._awaited(*self._submit(job, modules))
            yield result

    def _submit(self, job: Callable[[], Result], modules: set[str]) -> tuple[Any, list[object]]:
        """The future, and the objects that its result refers to by their place."""
        parcel, sent = packed_job(self._files.guarded(job, thorough=self._thorough), modules)
        with warnings.catch_warnings():
            # The texts travel with the job, so that the scheduler can give it to another worker if one is lost.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(run_packed, parcel, frozenset(modules), pure=False), sent

    def _awaited(self, future: Any, sent: list[object]) -> Any:
        """Dask itself would wait for ever for a new worker."""
        while not future.done():
            with suppress(TimeoutError):
                future.exception(timeout=POLL_SECONDS)
            if not future.done():
                self._client.wait_for_workers(1, timeout=WAIT_SECONDS)
        return unpacked(future.result(), sent)

    def run(self, work: Pass[State]) -> State:
        first = work.rows.start
        states = self._results(
            replace(work, rows=slice(first + part.start, first + part.stop), labels=np.asarray(work.labels[part])).run
            for part in self._parts(len(work.labels), FEWEST_TASK_ROWS)
        )
        total = work.start()
        for state in states:
            total.merge(state)
        return total

    def __call__(self, work: Callable[[Item], Result], items: Iterable[Item], /) -> list[Result]:
        listed = list(items)
        batches = self._results(partial(thread_map, work, listed[part]) for part in self._parts(len(listed), 1))
        return [result for batch in batches for result in batch]

    def delegate(self, job: Callable[[Progress], Result], progress: Progress) -> Result:
        return next(self._results([partial(job, silent)]))


class _OwnCluster(Machines):
    """The cluster as a job on one of its workers sees it. While the job waits, its thread is free for other tasks."""

    @property
    def count(self) -> int:
        from distributed import get_client

        return _Cluster(get_client()).count

    def __call__(self, work: Callable[[Item], Result], items: Iterable[Item], /) -> list[Result]:
        from distributed import worker_client

        if not is_top_thread():
            return thread_map(work, items)
        with worker_client() as client:
            return _Cluster(client)(work, items)

    def delegate(self, job: Callable[[Progress], Result], progress: Progress) -> Result:
        return job(progress)
