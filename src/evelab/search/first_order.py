"""The sweep over single features, from the sums of each variable's classes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evelab.algorithms.variables import Variable
from evelab.core.arrays import Array, ByteArray, FloatArray, spans
from evelab.core.bits import VALUES
from evelab.core.parallel import thread_map
from evelab.search.candidates import Candidate, chi_square_as_z
from evelab.search.features import Features
from evelab.search.hypotheses import ANY_FUNCTION, WEIGHT, Hypothesis, Leakage, leakages_of
from evelab.search.population import Population
from evelab.statistics.kernels.class_sums import add_class_sums
from evelab.statistics.kernels.deviations import scaled_deviations
from evelab.statistics.moments import PowerSums

BATCH_VARIABLES = 32
TILE_SUMS = 1 << 18
"""Of one variable, so many stay in the cache."""
STRETCHES = 4
"""A hypothesis is followed up in so many parts of the trace, lest a public leak in one hide a weaker one."""
FEWEST_FOR_ANY_FUNCTION = 1000


@dataclass(frozen=True)
class ClassSummer:
    """Sums of standardised features by class."""

    features: Features

    @cached_property
    def _moments(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        sums = PowerSums(4).update(self.features.values)
        _, _, variance, _, fourth = sums.central()
        scale = np.divide(1, np.sqrt(np.abs(variance)), out=np.zeros_like(variance), where=variance > 1e-9)
        return sums.mean(), scale, np.maximum(fourth * scale**4 - 3, 0)

    @property
    def excess_kurtosis(self) -> FloatArray:
        return self._moments[2]

    def standardised(self, column: int) -> FloatArray:
        mean, scale, _ = self._moments
        return np.asarray((self.features.values[:, column] - mean[column]) * scale[column])

    def reduced(
        self, labels: ByteArray, classes: int, reduce: Callable[[int, Array, FloatArray], FloatArray]
    ) -> list[FloatArray]:
        """For each of the (variables, traces): `reduce` of its index, class counts and (classes, columns) sums.

        It is called on some columns at a time, and its results are joined along their last axis.
        """
        mean, scale, _ = self._moments
        counts = np.array([np.bincount(row, minlength=classes) for row in labels], np.float32)
        results = []
        for columns in spans(self.features.count, TILE_SUMS // classes):
            whole = np.zeros((*counts.shape, columns.stop - columns.start), np.int32)
            add_class_sums(self.features.values[:, columns], labels.T, whole)

            def of_variable(index: int, columns: slice = columns, whole: Array = whole) -> FloatArray:
                sums = np.empty(whole.shape[1:], np.float32)
                scaled_deviations(whole[index], counts[index], mean[columns], scale[columns], 0, sums)
                return reduce(index, counts[index], sums)

            indices = range(len(labels))
            results.append(
                thread_map(of_variable, indices) if whole[0].size > 1 << 16 else list(map(of_variable, indices))
            )
        return [np.concatenate(parts, axis=-1) for parts in zip(*results, strict=True)]


def between_classes(counts: Array, sums: FloatArray) -> FloatArray:
    """The χ² of each feature's class means."""
    return np.asarray((1 / np.maximum(counts, 1)) @ np.square(sums))


def sweep(summer: ClassSummer, population: Population, variables: Sequence[Variable], floor: float) -> list[Candidate]:
    """Each hypothesis's best feature, and its best in other parts of the trace where the z-score passes `floor`."""
    batches = []
    for in_detail in (True, False):
        chosen = [variable for variable in variables if variable.in_detail == in_detail]
        batches += [chosen[part] for part in spans(len(chosen), BATCH_VARIABLES)]
    return [candidate for batch in batches for candidate in _sweep_batch(summer, population, batch, floor)]


def _sweep_batch(
    summer: ClassSummer, population: Population, batch: Sequence[Variable], floor: float
) -> Iterator[Candidate]:
    """Variables that leak only by their weight need only its few classes."""
    in_detail, leakages = batch[0].in_detail, [leakages_of(variable, population) for variable in batch]
    labels = np.array(
        [
            Hypothesis(variable, ANY_FUNCTION if in_detail else WEIGHT).predict(population.states)[0]
            for variable in batch
        ]
    )
    scores = summer.reduced(
        labels,
        len(VALUES) if in_detail else int(labels.max()) + 1,
        lambda index, counts, sums: _z_scores(leakages[index] if in_detail else None, counts, sums),
    )
    for variable, ways, z in zip(batch, leakages, scores, strict=True):
        yield from _peaks(summer.features, variable, ways, z, floor)


def _z_scores(leakages: Sequence[Leakage] | None, counts: Array, sums: FloatArray) -> FloatArray:
    """Without leakages, the classes are weights."""
    tables = np.array([np.arange(len(counts))] if leakages is None else [way.table for way in leakages], np.float32)
    tables -= (tables @ counts)[:, None] / counts.sum()
    tables /= np.sqrt(np.maximum(np.square(tables) @ counts, 1e-3))[:, None]
    scores = np.abs(tables @ sums)
    if leakages is not None and leakages[-1] is ANY_FUNCTION:
        freedom = int(np.count_nonzero(counts)) - 1
        enough = freedom > 0 and counts.sum() >= FEWEST_FOR_ANY_FUNCTION
        scores[-1] = np.maximum(chi_square_as_z(between_classes(counts, sums), freedom), 0) if enough else 0
    return np.asarray(scores)


def _peaks(
    features: Features, variable: Variable, leakages: Sequence[Leakage], z: FloatArray, floor: float
) -> Iterator[Candidate]:
    for leakage, row, best in zip(leakages, z, z.argmax(axis=1).tolist(), strict=True):
        columns = {best}
        if row[best] > floor:
            peaks = (part.start + int(row[part].argmax()) for part in spans(len(row), -(-len(row) // STRETCHES)))
            columns |= {column for column in peaks if row[column] > floor}
        hypothesis = Hypothesis(variable, leakage)
        yield from (Candidate(hypothesis, features, (column,), float(row[column])) for column in sorted(columns))
