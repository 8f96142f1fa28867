"""Finding which of many labelled values leak, and in which samples."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, Rows, evenly_spaced, spans
from evelab.core.parallel import Mapper, thread_map
from evelab.core.progress import Progress, silent
from evelab.core.views import select_rows
from evelab.models.templates.filters import FilterBank
from evelab.models.templates.regression import RUNGS, feature_whitener
from evelab.search.explain import NEAR
from evelab.search.features import Features, joined_features, read_features, without_common_noise
from evelab.search.scan import BATCH_VARIABLES, Scan, between_classes
from evelab.search.stages import Stage

OVERVIEW_VALUES = 64_000_000
FEWEST_TRACES = 5000
MOST_WHOLE = 1400
"""Up to so many features, their whole covariance is used."""
LEAST_GAIN = 0.015
"""Of what a value's own samples show. For less, a template on all samples adds more noise than signal."""


@dataclass(frozen=True)
class Leak:
    labels: ByteArray
    """(traces,): the value in each of the screen's traces."""
    scores: FloatArray
    """About −log of the chance of so strong a dependence: for each feature, then for each filter of them."""

    @property
    def score(self) -> float:
        return float(self.scores.max())


class Screen:
    """The scan as a model needs it: with filters beside the features, and a threshold that misses little.

    Args:
        rows: those of the traces that the features are of.
    """

    def __init__(self, features: Features, rows: IndexArray) -> None:
        self.rows = rows
        self.features = features
        self.scan = Scan(features)
        self.traces, self.count = features.values.shape

    @classmethod
    def of(
        cls, traces: Rows, singles: Iterable[IndexArray] = (), mapper: Mapper = thread_map, progress: Progress = silent
    ) -> Self:
        """Of a large capture, evenly spaced traces and sums of neighbouring samples, with the `singles` apart."""
        rows = evenly_spaced(len(traces), max(OVERVIEW_VALUES // traces.shape[1], FEWEST_TRACES))
        width = -(-len(rows) * traces.shape[1] // OVERVIEW_VALUES)
        apart = np.unique(np.concatenate([rows[:0], *singles]))
        features = read_features(select_rows(traces, rows), width, singles=apart, mapper=mapper, progress=progress)
        # Filters see through common noise. Without them, the features come first without it, and then as they are.
        if not _fits_covariance(len(rows), traces.shape[1]) and (cleared := without_common_noise(features)):
            features = joined_features([cleared, features])
        return cls(features, rows)

    @property
    def affordable(self) -> int:
        """How many values one scan may try."""
        return int(Stage.MODEL_SHARES.work / (self.traces * (self.count + 200)))

    @property
    def affordable_by_class(self) -> int:
        return int(self.affordable / (10 + 60_000 / self.traces))

    @cached_property
    def bank(self) -> FilterBank | None:
        """Filters find leaks that hide in coloured noise, or that are spread over many samples."""
        if not _fits_covariance(self.traces, self.count):
            return None
        blocks = (self.scan.standardised(rows, slice(None)) for rows in spans(self.traces, 4096))
        return FilterBank(np.sum([block.T @ block for block in blocks], axis=0, dtype=float) / self.traces, self.traces)

    @cached_property
    def _whitener(self) -> FloatArray:
        assert self.bank is not None
        return self.bank.regularised_whitener().astype(np.float32)

    def leaks(self, labels: ByteArray, tried: int, *, by_class: bool) -> list[Leak | None]:
        """Of (values, traces) labels among so many tried: by their weight, or by their bits and classes too."""
        scores = self._class_scores(labels) if by_class else self.linear_scores(np.bitwise_count(labels))
        threshold = np.log(scores.shape[1] * max(tried, 30))
        return [
            Leak(values.copy(), of_value.copy()) if of_value.max() > threshold else None
            for values, of_value in zip(labels, scores, strict=True)
        ]

    def linear_scores(self, weights: ByteArray) -> FloatArray:
        """(values, scores) from (values, traces) small whole numbers."""
        correlations = self.scan.by_weight(weights)[:, None] / np.float32(self.traces**0.5)
        return self._in_threads(lambda rows: self._scores(correlations[rows]), len(weights))

    def _class_scores(self, labels: ByteArray) -> FloatArray:
        reduced = np.array(self.scan.by_class(labels, self._by_bits_and_classes))

        def scores_of(rows: slice) -> FloatArray:
            by_bits = reduced[rows, :-1]
            scores = np.maximum(self._scores(by_bits[:, :1]), self._scores(by_bits))
            scores[:, : self.count] = np.maximum(scores[:, : self.count], reduced[rows, -1])
            return scores

        return self._in_threads(scores_of, len(labels))

    def _in_threads(self, scores_of: Callable[[slice], FloatArray], values: int) -> FloatArray:
        _ = self.bank and (self._whitener, self.bank.single_filters)  # before threads could each compute them
        return np.vstack(thread_map(scores_of, spans(values, BATCH_VARIABLES)))

    def _by_bits_and_classes(self, _: int, counts: Array, sums: FloatArray) -> FloatArray:
        """The correlations with eight orthonormal regressors, the weight first, and the score of the classes."""
        reduced = np.zeros((RUNGS["bits"] + 1, sums.shape[1]), np.float32)
        regressors = feature_whitener(counts.astype(float), RUNGS["bits"]).astype(np.float32)
        reduced[: regressors.shape[1]] = regressors.T @ sums / self.traces
        reduced[-1] = self._score(between_classes(counts, sums) / self.traces, int(np.count_nonzero(counts)) - 1)
        return reduced

    def _scores(self, cross: FloatArray) -> FloatArray:
        """From (values, regressors, features) correlations with regressors that are orthonormal."""
        values, size, _ = cross.shape
        scores = self._score(np.square(cross).sum(axis=1), size)
        if self.bank is None:
            return scores
        flat = cross.reshape(-1, self.count)
        filtered = np.square(flat @ self.bank.single_filters).reshape(values, size, -1).sum(axis=1)
        together = self.traces * np.square(flat @ self._whitener).reshape(values, -1).sum(axis=1, keepdims=True)
        return np.hstack([scores, self._score(filtered, size), _chernoff(together, size * self.count)])

    def _score(self, explained: FloatArray, freedom: int) -> FloatArray:
        if not 0 < 4 * freedom <= self.traces:
            return np.zeros_like(explained)
        return _chernoff(-(self.traces - freedom / 2 - 2) * np.log1p(-np.minimum(explained, 1 - 1e-6)), freedom)

    def without_echoes(self, leaks: Sequence[Leak]) -> list[Leak | None]:
        """A value seems to leak wherever one that it is correlated with does, such as the other side of its S-box."""
        if not leaks:
            return []
        scores = np.array([leak.scores for leak in leaks])
        strongest = scores.argmax(axis=0)
        loudest = scores.max(axis=0)
        floor = np.log(scores.shape[1] * 30)
        bits = [_unit_bits(leak.labels) for leak in leaks]
        kept: list[Leak | None] = []
        for index, leak in enumerate(leaks):
            remaining = leak.scores.copy()
            for other in set(strongest[(remaining > floor) & (4 * remaining < loudest)].tolist()) - {index}:
                shared = np.linalg.norm(bits[other] @ bits[index].T, 2) ** 2
                remaining[remaining < 4 * min(shared, 1 / 16) * scores[other]] = 0
            kept.append(Leak(leak.labels, remaining) if remaining.max() > floor else None)
        return kept

    def bursts(self, leak: Leak) -> IndexArray:
        """The features that show a leak, the best first; none if only filters do."""
        scores = leak.scores[: self.count]
        shown = np.flatnonzero(scores > np.log(self.count * 10))
        return shown[np.argsort(-scores[shown], kind="stable")]

    def samples_around(self, features: IndexArray, most: int) -> IndexArray:
        """Those of the first features, with their neighbours."""
        starts = self.features.starts
        stops = self.features.stops
        samples = int(self.features.stops.max())
        taken = np.zeros(samples, bool)
        count = 0
        for feature in features:
            near = taken[max(starts[feature] - NEAR, 0) : stops[feature] + NEAR]
            if count and count + np.count_nonzero(~near) > most:
                continue
            count += int(np.count_nonzero(~near))
            near[:] = True
        return np.flatnonzero(taken)

    def gains_from_all(self, leak: Leak, samples: IndexArray) -> bool:
        """Whether all samples together show clearly more of a value than these do."""
        if self.bank is None or len(samples) == self.count:
            return False
        if not len(samples):
            return True
        cross = self.scan.by_class(leak.labels[None], self._by_bits_and_classes)[0][:-1].T
        whole = np.square(self._whitener.T @ cross).sum(axis=0)
        near = cross[samples]
        noise = self.bank.covariance[np.ix_(samples, samples)] + np.eye(len(samples)) * 0.5 * self.count / self.traces
        local = (near * np.linalg.solve(noise, near)).sum(axis=0)
        others = self.count - len(samples)
        # Where the samples explain most of a value, what little more they explain is worth more.
        gains = (whole - local) / np.maximum(1 - local, 0.02)
        worth = -np.log1p(-np.minimum(local, 0.98)).sum()
        chance = others / self.traces
        return any(
            gains[:size].sum() - size * chance > max(4 * (2 * size / others) ** 0.5 * chance, LEAST_GAIN * worth)
            for size in (1, len(gains))
        )


def leaking_values(traces: Rows, labels: ByteArray) -> list[int]:
    """Which of (values, traces) labels leak anywhere."""
    screen = Screen.of(traces)
    leaks = screen.leaks(labels[:, screen.rows], len(labels), by_class=True)
    return [index for index, leak in enumerate(leaks) if leak]


def _fits_covariance(traces: int, features: int) -> bool:
    return features <= min(MOST_WHOLE, traces / 4)


def _chernoff(chi_square: FloatArray, freedom: int) -> FloatArray:
    ratio = np.maximum(chi_square / freedom, 1)
    return np.asarray(freedom / 2 * (ratio - 1 - np.log(ratio)), np.float32)


def _unit_bits(labels: ByteArray) -> FloatArray:
    """(at most 8, traces) orthonormal rows that span the labels' centred bits."""
    counts = np.bincount(labels, minlength=256)
    white = feature_whitener(counts, RUNGS["bits"])
    white -= counts @ white / len(labels)
    return np.asarray((white.T / len(labels) ** 0.5).astype(np.float32)[:, labels])
