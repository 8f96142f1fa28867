"""Long work in threads, a batch at a time."""

from collections.abc import Callable, Iterable, Iterator

from evelab.core.arrays import spans
from evelab.core.parallel import Item, Result, thread_count, thread_map
from evelab.core.progress import Progress, silent

ITEMS_A_THREAD = 4


def thread_stream(
    work: Callable[[Item], Result], items: Iterable[Item], task: str = "", progress: Progress = silent
) -> Iterator[Result]:
    """`thread_map`, which holds only a few results at a time, and tells how far it is."""
    listed = list(items)
    for batch in spans(len(listed), ITEMS_A_THREAD * thread_count()):
        progress(task, batch.start / len(listed))
        yield from thread_map(work, listed[batch])
