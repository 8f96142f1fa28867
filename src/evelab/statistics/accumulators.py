"""Tests that grow with a capture: update them with each batch, merge, save and load them, and read them at any time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from evelab.core.arguments import with_python_numbers
from evelab.core.arrays import Array, FloatArray, as_rows, chunks, require_finite, require_rows
from evelab.core.errors import InputError, reading
from evelab.core.store import Stored, read_stored, write_stored
from evelab.statistics.kernels.flat import is_small_integer
from evelab.statistics.moments import MOST_CLASSES, ClassSums, GroupMoments, PowerSums, checked_labels, refuse_samples
from evelab.statistics.pairs import Standard, product_estimate, require_pairable, standardised_products
from evelab.statistics.snr import signal_to_noise
from evelab.statistics.streaming import BATCH_BYTES
from evelab.statistics.ttest import check_order, corrected_threshold, t_between, welch

T_TESTS = "t-test accumulator"
SNR = "class-sum accumulator"
LARGEST_SAMPLE = 1e148
"""The squares of all the samples that an accumulator can hold then fit in float64."""


@with_python_numbers
class TTestAccumulator:
    """Welch's t-tests of all the batches so far. A batch costs only itself, and one that is refused changes nothing.

    Args:
        order: the highest order that is wanted, from 1 to 3.
        pairs: whether to test the products of all pairs of samples too, which takes 48 bytes a pair.

    >>> tests = TTestAccumulator().update([[3], [0]], [0, 1]).update([[5], [2]], [0, 1])
    >>> tests.counts, tests.t().tolist()
    ((2, 2), [3.0])
    """

    def __init__(self, order: int = 2, *, pairs: bool = False) -> None:
        check_order(order)
        self.order = order
        self.pairs = pairs
        self._moments = GroupMoments(2 * order)
        self._products: list[_Products | None] = [None, None]

    @property
    def counts(self) -> tuple[int, int]:
        """The traces in each group."""
        first, second = self._moments.groups
        return first.count, second.count

    def update(self, traces: Any, groups: Any) -> Self:
        """Add (traces, samples) with (traces,) of 0 and 1, or with one number for all of them."""
        matrix = as_rows(traces)
        labels = checked_labels(np.full(len(matrix), groups) if np.ndim(groups) == 0 else groups, 2, "groups")
        require_rows("groups", labels, len(matrix))
        if labels.shape[1] != 1:
            raise InputError(f"groups must hold one number a trace, not {labels.shape[1]}")
        if self.pairs:
            require_pairable(matrix.shape[1])
        batch = TTestAccumulator(self.order, pairs=self.pairs)
        for rows, block in chunks(matrix, BATCH_BYTES // 8):
            require_finite(block, rows.start)
            batch.merge(self._of_block(block, labels[rows, 0]))
        return self.merge(batch)

    def merge(self, other: "TTestAccumulator") -> Self:
        """Add the traces of another accumulator, which stays as it is."""
        if not isinstance(other, TTestAccumulator) or (other.order, other.pairs) != (self.order, self.pairs):
            raise InputError("only t-test accumulators of one order, both with pairs or both without, can be merged")
        _require_another(self, other)
        for ours in self._moments.groups:
            for theirs in other._moments.groups:
                ours.require_alike(theirs)
        self._moments.merge(other._moments)
        self._products = [
            ours.merged(theirs) if ours and theirs else ours or theirs
            for ours, theirs in zip(self._products, other._products, strict=True)
        ]
        return self

    @with_python_numbers
    def t(self, order: int = 1) -> FloatArray:
        """(samples,), as `ttest` gives it for all the traces at once."""
        self._require_order(order)
        return welch(self._moments, order)

    def t_pairs(self) -> FloatArray:
        """(samples, samples), as `ttest_pairs` gives it."""
        self._require_order(1)
        if not self.pairs:
            raise InputError("this accumulator keeps no pairs; make it with pairs=True")
        kept = filter(None, self._products)
        return t_between(*(product_estimate(part.sums[0], part.sums[1], part.count, part.unit) for part in kept))

    @with_python_numbers
    def threshold(self, order: int = 1, *, pairs: bool = False, level: float = 0.001) -> float:
        """The |t| that one look at `t(order)`, or at `t_pairs()`, passes with the chance `level` in normal noise."""
        self._require_order(1 if pairs else order)
        if not 0 < level < 1:
            raise InputError(f"the level must be between 0 and 1, not {level}")
        samples = len(self._moments.groups[0].pivot)
        tests = samples * (samples + 1) // 2 if pairs else samples
        return corrected_threshold(self.counts, 2 if pairs else order, level / tests)

    def save(self, path: str | PathLike[str], *, force: bool = False) -> None:
        """It replaces an earlier t-test accumulator, and with `force` any file."""
        tensors: dict[str, Array] = {}
        for group, (sums, products) in enumerate(zip(self._moments.groups, self._products, strict=True)):
            tensors |= _tensors_of(sums, f"group{group}")
            if products:
                tensors |= {f"group{group}.pairs.{name}": getattr(products, name) for name in ("mean", "unit", "sums")}
        settings = {"order": self.order, "pairs": self.pairs, "counts": self.counts}
        write_stored(Path(path), T_TESTS, Stored(tensors, settings), force=force)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        stored = read_stored(Path(path), T_TESTS)
        with reading(Path(path), f"a {T_TESTS}"):
            loaded = cls(stored.settings["order"], pairs=stored.settings["pairs"])
            for group, (sums, count) in enumerate(zip(loaded._moments.groups, stored.settings["counts"], strict=True)):
                _restore(sums, count, stored.tensors, f"group{group}")
                if count and loaded.pairs:
                    mean, unit, products = (
                        stored.tensors[f"group{group}.pairs.{name}"] for name in ("mean", "unit", "sums")
                    )
                    if not mean.shape == unit.shape == sums.pivot.shape or products.shape != (3, len(mean), len(mean)):
                        raise ValueError("its pairs do not fit its samples")
                    loaded._products[group] = _Products(count, mean, unit, products)
            PowerSums.require_alike(*loaded._moments.groups)
        return loaded

    def _of_block(self, block: Array, labels: Array) -> "TTestAccumulator":
        part = TTestAccumulator(self.order, pairs=self.pairs)
        for group, sums in enumerate(part._moments.update(block, labels).groups):
            if self.pairs and sums.count:
                standard = Standard.of(sums)
                products = standardised_products(block, np.flatnonzero(labels == group), standard, mixed=True)
                part._products[group] = _Products(sums.count, standard.mean, standard.unit, products)
        return part

    def _require_order(self, order: int) -> None:
        if order not in range(1, self.order + 1):
            raise InputError(f"this accumulator holds the orders up to {self.order}, not {order}")
        if min(self.counts) < 2:
            raise InputError(f"a t-test needs two traces in each group, and there are {self.counts}")


@with_python_numbers
class SnrAccumulator:
    """The signal-to-noise ratio of all the batches so far. A batch that is refused changes nothing.

    Args:
        classes: labels are whole numbers below this.

    >>> SnrAccumulator(2).update([[0], [4]], [0, 1]).update([[2], [6]], [0, 1]).snr().tolist()
    [[4.0]]
    """

    def __init__(self, classes: int = 256) -> None:
        if not 2 <= classes <= MOST_CLASSES:
            raise InputError(f"classes must be from 2 to {MOST_CLASSES:,}, not {classes}")
        self.classes = classes
        self._sums = ClassSums(classes)

    @property
    def count(self) -> int:
        return self._sums.total.count

    def update(self, traces: Any, labels: Any) -> Self:
        """Add (traces, samples) with (traces,) or (traces, variables) labels."""
        matrix = as_rows(traces)
        table = checked_labels(labels, self.classes)
        require_rows("labels", table, len(matrix))
        if not is_small_integer(matrix.dtype):  # looked at first, since the sums change in place
            for rows, block in chunks(matrix):
                if not float(np.abs(block).max()) < LARGEST_SAMPLE:
                    refuse_samples(block, rows.start)
        for rows, block in chunks(matrix, BATCH_BYTES // 8):
            self._sums.update(block, table[rows])
        return self

    def merge(self, other: "SnrAccumulator") -> Self:
        """Add the traces of another accumulator, which stays as it is."""
        if not isinstance(other, SnrAccumulator) or other.classes != self.classes:
            raise InputError("only SNR accumulators with as many classes can be merged")
        _require_another(self, other)
        if self.count and other.count and len(self._sums.counts) != len(other._sums.counts):
            raise InputError("only SNR accumulators of as many variables can be merged")
        self._sums.merge(other._sums)
        return self

    def snr(self) -> FloatArray:
        """(variables, samples), as `snr` gives it for all the traces at once."""
        if not self.count:
            raise InputError("this accumulator holds no trace yet")
        return signal_to_noise(self._sums)

    def save(self, path: str | PathLike[str], *, force: bool = False) -> None:
        """It replaces an earlier SNR accumulator, and with `force` any file."""
        tensors = {**_tensors_of(self._sums.total, "total"), "counts": self._sums.counts, "sums": self._sums.sums}
        write_stored(Path(path), SNR, Stored(tensors, {"classes": self.classes, "count": self.count}), force=force)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        stored = read_stored(Path(path), SNR)
        with reading(Path(path), "an SNR accumulator"):
            loaded = cls(stored.settings["classes"])
            sums = loaded._sums
            _restore(sums.total, stored.settings["count"], stored.tensors, "total")
            sums.counts = stored.tensors["counts"].copy()
            sums.sums = stored.tensors["sums"].copy()
            shaped = sums.sums.shape == (len(sums.counts), loaded.classes, len(sums.total.pivot))
            typed = sums.counts.dtype == np.int64 and sums.sums.dtype in (np.int32, np.int64, np.float64)
            if not (shaped and typed and sums.counts.shape == sums.sums.shape[:2]):
                raise ValueError("its sums do not fit its classes and samples")
        return loaded


@dataclass(frozen=True)
class _Products:
    """ZᵀZ, (Z²)ᵀZ² and (Z²)ᵀZ of one group, with Z = (traces − mean) / unit. The last lets the mean move."""

    count: int
    mean: FloatArray
    unit: FloatArray
    sums: FloatArray

    def merged(self, other: "_Products") -> "_Products":
        count = self.count + other.count
        mean = self.mean + (other.mean - self.mean) * (other.count / count)
        return replace(self, count=count, mean=mean, sums=self._about(mean, self.unit) + other._about(mean, self.unit))

    def _about(self, mean: FloatArray, unit: FloatArray) -> FloatArray:
        """The sums of Z + d in place of Z, by the binomial theorem. Z itself sums to 0."""
        ratio = self.unit / unit
        d = (self.mean - mean) / unit
        scale = np.outer(ratio, ratio)
        both = np.outer(d, d)
        squares = self.sums[0] * scale
        fourths = self.sums[1] * scale**2
        mixed = self.sums[2] * scale * ratio[:, None]
        half = 2 * mixed * d + np.outer(squares.diagonal(), d * d)
        fourths += half + half.T + both * (4 * squares + self.count * both)
        mixed += np.outer(squares.diagonal(), d) + d[:, None] * (2 * squares + self.count * both)
        return np.array([squares + self.count * both, fourths, mixed])


def _require_another(accumulator: object, other: object) -> None:
    if accumulator is other:
        raise InputError("an accumulator cannot be merged with itself, which would count every trace twice")


def _tensors_of(sums: PowerSums, name: str) -> dict[str, Array]:
    return {f"{name}.pivot": sums.pivot, **{f"{name}.power{k}": total for k, total in enumerate(sums.sums, 1)}}


def _restore(sums: PowerSums, count: int, tensors: Mapping[str, Array], name: str) -> None:
    if not isinstance(count, int) or count < 0:
        raise ValueError("its count of traces is impossible")
    if not count:
        return
    sums.count = count
    sums.pivot = tensors[f"{name}.pivot"]
    sums.sums = [tensors[f"{name}.power{power}"] for power in range(1, sums.powers + 1)]
    if sums.pivot.ndim != 1 or any(total.shape != sums.pivot.shape for total in sums.sums):
        raise ValueError("its sums differ in length")
