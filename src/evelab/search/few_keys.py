"""A handful of keys in random order. They are too few for decoys, but any difference between them is a leak."""

import numpy as np

from evelab.core.arrays import ByteArray
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.findings import Finding
from evelab.evidence.verdict import LEVEL, Evidence
from evelab.preparation.design import Repeats
from evelab.preparation.executions import Executions
from evelab.search.class_differences import (
    ClassScan,
    Difference,
    chances_between,
    in_random_order,
    large_classes,
    variances,
)
from evelab.search.judging import corrected
from evelab.search.reading import Reading

TURNS_RATIO = 20
"""Fisher's F, which is 1 for keys in random order."""


def between_keys(reading: Reading, traces: Executions, level: float, *, thorough: bool) -> Evidence | None:
    """None where the capture has no two keys that could be compared. Keys with few inputs form one class together."""
    rows = traces.design.repeats.firsts
    keys = traces.design.key_numbers[rows]
    numbers = np.where(large_classes(keys), keys + 1, 0)
    is_compared = large_classes(numbers)
    if len(np.unique(numbers[is_compared])) < 2:
        return None
    scan = ClassScan(rows[is_compared], numbers[is_compared], level)
    if not in_random_order(scan.classes) or _texts_differ(traces.texts[:, scan.rows].T, scan.classes):
        return None
    differences = scan.in_means(reading.features)
    if not differences:
        differences = scan.beyond_means(
            reading.samples, np.zeros(reading.features.stops.max(), bool), thorough=thorough
        )
    if not differences:
        return Evidence()
    clearest = min(differences, key=lambda one: one.chance)
    if _take_turns(scan.classes):
        reason = (
            f"the traces differ between the keys near sample {clearest.bursts[0][0]}, but the keys take fixed turns, "
            "and so may something in the set-up; capture them in random order"
        )
        return Evidence(doubts=(Doubt(Cause.DRIFT, reason),))
    method = f"{clearest.method}, which differs between {len(scan.classes.counts)} classes of keys in random order"
    return Evidence((unlisted_finding(clearest, "the key", method, corrected(clearest.chance, level)),))


def unlisted_finding(difference: Difference, variable: str, method: str, p_value: float) -> Finding:
    peaks = tuple((first + last) // 2 for first, last in difference.bursts)
    return Finding(variable, None, difference.order, peaks, difference.bursts, p_value, difference.z, method)


def _take_turns(classes: Repeats) -> bool:
    """Whether a trace's class tells that of the next."""
    following = classes.numbers[1:, None] == np.arange(len(classes.counts))
    between, within = variances(following, Repeats(classes.numbers[:-1]))
    return bool(between.sum() > TURNS_RATIO * within.sum())


def _texts_differ(texts: ByteArray, classes: Repeats) -> bool:
    """Their leak would then tell the keys apart too."""
    shapes = np.hstack([np.unpackbits(texts, axis=1), np.square(np.bitwise_count(texts) - 4.0), texts == 0])
    return bool(chances_between(shapes, classes).min() * shapes.shape[1] <= LEVEL)
