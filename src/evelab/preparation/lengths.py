"""Traces and sets of unequal length, within a window that all of them have."""

from dataclasses import replace

from evelab.core.errors import InputError
from evelab.preparation.windows import Window, given_ranges
from evelab.traces.dataset import Dataset


def within(window: Window | None, data: Dataset, *others: Dataset | None) -> Dataset:
    """The dataset, cut at the window's end if its traces differ in length, or differ from those of the others.

    Nothing is cut unasked, since the rest of the longer traces may be what leaks. The cut does not depend on the
    shortest trace, so that a model of one such capture fits the next.
    """
    compared = [data, *filter(None, others)]
    shortest = min(compared, key=lambda one: one.profiling.samples)
    longest = max(compared, key=lambda one: one.profiling.samples)
    samples = shortest.profiling.samples
    uneven = next((one.uneven for one in compared if one.uneven), None)
    if samples < longest.profiling.samples:
        uneven = f"{shortest.name} has {samples:,} samples, and {longest.name} has {longest.profiling.samples:,}"
    if uneven is None:
        return data
    stops = [stop for _, stop in given_ranges(window)]
    stop = None if None in stops else max(stop or 0 for stop in stops)
    if stop is None or not 0 < stop <= samples:
        raise InputError(
            f"the traces differ in length: {uneven}; if they belong together, name samples that all have, "
            f"such as --window 0:{samples}"
        )
    return replace(
        data, profiling=data.profiling.cut(stop), attack=data.attack and data.attack.cut(stop), uneven=uneven
    )
