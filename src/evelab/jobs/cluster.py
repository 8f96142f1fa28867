"""Running passes on a Dask cluster, each worker reading its own rows from the shared file."""

import pickle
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
from evelab.core.parallel import Item, Mapper, Result, thread_map
from evelab.jobs.shared_files import SharedFiles, UnsureError
from evelab.jobs.shipping import packed, run_packed, users_modules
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
            yield cluster.run, cluster.map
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


class _Cluster:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._files = SharedFiles()
        self._thorough = False

    def _parts(self, total: int, fewest: int) -> Iterator[slice]:
        return spans(total, max(-(-total // (2 * max(len(self._client.nthreads()), 1))), fewest))

    def _results(self, jobs: Iterable[Callable[[], Result]]) -> Iterator[Result]:
        """In order, so that float sums do not depend on which worker was quicker. Dask redoes a lost part."""
        modules = users_modules()
        tasks = [(job, self._submit(job, modules)) for job in jobs]
        while tasks:
            job, future = tasks.pop(0)
            try:
                result = self._awaited(future)
            except UnsureError:
                self._thorough = True
                result = self._awaited(self._submit(job, modules))
            yield result

    def _submit(self, job: Callable[[], Result], modules: set[str]) -> Any:
        guarded = self._files.guarded(job, thorough=self._thorough)
        return self._client.submit(partial(run_packed, packed(guarded, modules), modules), pure=False)

    def _awaited(self, future: Any) -> Any:
        """Dask itself would wait for ever for a new worker."""
        while not future.done():
            with suppress(TimeoutError):
                future.exception(timeout=POLL_SECONDS)
            if not future.done():
                self._client.wait_for_workers(1, timeout=WAIT_SECONDS)
        return pickle.loads(future.result())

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

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        listed = list(items)
        batches = self._results(partial(thread_map, work, listed[part]) for part in self._parts(len(listed), 1))
        return [result for batch in batches for result in batch]
