"""One unknown function for all bytes.

A cipher treats its bytes alike. So whatever a gate, a tower field or a constant mask makes of an S-box's input, it is
the same function of each, and only the true key lines up the bytes' tables of class means. No list of values is needed.

The tables are held as their Walsh transforms, in which another key only flips signs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import scipy

from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, centred, spans
from evelab.core.bits import HAMMING_WEIGHT, VALUES
from evelab.core.parallel import thread_map
from evelab.core.simd import kernel
from evelab.evidence.decoys import chance_of_agreeing
from evelab.search.features import Features, whitened
from evelab.statistics.kernels.class_sums import add_class_sums
from evelab.statistics.kernels.deviations import scaled_deviations
from evelab.statistics.kernels.transposing import transposed
from evelab.statistics.product_sums import multiplied

WALSH = scipy.linalg.hadamard(len(VALUES), np.float32)[HAMMING_WEIGHT > 1]
"""Without the single bits, whose signs under one key are those of the text's own leak."""
STRENGTHS = 2.0 ** np.arange(-14, 3)
"""Of the common function, in the noise's variance. The test averages over them."""
GATE_STRENGTHS = (2, 16)
"""The same where it is an XOR of some bits, and so a single shape."""
PROMISING_Z = 4
WINDOW_GROWTH = 4
LOOP_COLUMNS = 100_000
"""Over all strides of a loop, about so many are lined up."""
BLOCK_VALUES = 1 << 23
CACHED_PLACES = 256
ATTACKED_TRACES = 16_384


@dataclass(frozen=True, eq=False)
class Columns:
    """Features, or products of two, with the ways in which the bytes could be spread over them."""

    features: Features
    factors: IndexArray
    """(columns, order)"""
    loops: Sequence[IndexArray]
    """For each stride that a loop may have, the (bytes, places) columns that its turns would fill."""

    def values(self, rows: slice, columns: IndexArray | slice) -> Array:
        block = self.features.values[rows]
        factors = self.factors[columns]
        if factors.shape[1] == 1:
            return np.asarray(block.take(factors[:, 0], axis=1))
        products = multiplied(transposed(block), np.ascontiguousarray(factors), 0, len(block))
        return transposed(products)[:, : len(factors)]


@dataclass(frozen=True, eq=False)
class Agreement:
    chance: float
    """Corrected for all places."""
    columns: IndexArray
    """(bytes, places) that were lined up."""
    tables: FloatArray
    """(bytes, places, shapes)"""

    @cached_property
    def z(self) -> FloatArray:
        """(bytes,): how well each agrees with the others."""
        others = self.tables.sum(axis=0) - self.tables
        return np.asarray((self.tables * others).sum(axis=(1, 2)) / np.sqrt(np.square(others).sum(axis=(1, 2)) + 1e-9))

    @property
    def peak(self) -> int:
        """The place at which they agree best."""
        return int(np.square(self.tables.sum(axis=0)).sum(axis=1).argmax())


def single_columns(samples: Features, parts: int) -> Columns:
    places = np.arange(samples.count)
    # A turn need not last a whole number of samples, but on long traces only such strides can be afforded.
    steps = [step for step in (1, parts - 1) if samples.count**2 <= LOOP_COLUMNS * step]
    loops = []
    for span in range(parts - 1, samples.count, steps[0]) if steps else ():
        shifts = np.rint(np.linspace(0, span, parts)).astype(np.intp)
        loops += [order[:, None] + places[:-span] for order in (shifts, shifts[::-1])]
    return Columns(whitened(samples), places[:, None], loops)


def paired_columns(bounded: Features, parts: int, most: int) -> Columns:
    """About `most` products, those of the nearest features first. In a loop, both factors move on, or one of them."""
    count = bounded.count
    lags = count if count * (count + 1) <= 2 * most else max(most // count, 1)
    factors = np.array([(first, first + lag) for lag in range(lags) for first in range(count - lag)])
    numbers = np.full((count, count), -1)
    numbers[*factors.T] = numbers[*factors.T[::-1]] = np.arange(len(factors))
    loops = []
    for stride in range(1, (count - 1) // (parts - 1) + 1) if lags == count else ():
        moving = stride * np.arange(parts)[:, None] + np.arange(count - stride * (parts - 1))
        first, second = factors[factors[:, 1] < moving.shape[1]].T
        loops.append(numbers[moving[:, first], moving[:, second]])
        loops.append(numbers[moving[:, None], np.arange(count)[:, None]].reshape(parts, -1))
    return Columns(bounded, factors, loops)


class Lineup:
    """
    Args:
        keyed, texts: (bytes, traces) of the S-boxes' inputs, and of the text that they follow from.
    """

    def __init__(self, columns: Columns, keyed: ByteArray, texts: ByteArray) -> None:
        self._columns = columns
        self._keyed = keyed
        self._texts = texts

    def best(self) -> Agreement:
        """All bytes at once, as in hardware and bitsliced code; in a loop; or each where it leaks most."""
        tables, energies = self._tables
        together = np.tile(np.arange(tables.shape[1]), (len(tables), 1))
        kinds = [[together], self._columns.loops, [energies.argmax(axis=1)[:, None]]]
        agreements = [self._best_of(lineups, len(kinds)) for lineups in kinds if lineups]
        return min(agreements, key=lambda agreement: agreement.chance)

    @cached_property
    def _tables(self) -> tuple[FloatArray, FloatArray]:
        return _tables(self._columns, self._keyed, np.arange(len(self._columns.factors)))

    def _best_of(self, lineups: Sequence[IndexArray], kinds: int) -> Agreement:
        """The best window of each width is tested, since one loud gate says less of the key than many faint ones."""
        tables, _ = self._tables
        windows = [one for of_lineup in thread_map(partial(_best_windows, tables), lineups) for one in of_lineup]
        by_width = {window.growth: window for window in sorted(windows, key=lambda window: window.z)}

        def tested(window: _Window) -> tuple[float, IndexArray]:
            return _chance(_lined_up(tables, window.columns)) if window.z > PROMISING_Z else 1.0, window.columns

        chance, columns = min(thread_map(tested, by_width.values()), key=lambda option: option[0])
        chance *= kinds * sum(window.rivals for window in windows)
        if chance < 1:
            # A leak of the text that is alike in all bytes agrees under a regular key too, but never better.
            used, places = np.unique(columns, return_inverse=True)
            chance /= _chance(_lined_up(_tables(self._columns, self._texts, used)[0], places))
        return Agreement(min(chance, 1.0), columns, _lined_up(tables, columns))

    def guess_scores(self, agreement: Agreement, byte: int) -> FloatArray:
        """(some traces, guesses), the right guess first: an attack on one byte with the others' tables as template."""
        others = agreement.tables.sum(axis=0) - agreement.tables[byte]
        rows = slice(min(BLOCK_VALUES // len(others), ATTACKED_TRACES))
        observed = centred(self._columns.values(rows, agreement.columns[byte]).T).T
        by_value = observed @ (others @ WALSH)
        return np.take_along_axis(by_value, self._keyed[byte, rows, None] ^ VALUES, axis=1)


def _lined_up(tables: FloatArray, columns: IndexArray) -> FloatArray:
    return np.array([table[places] for table, places in zip(tables, columns, strict=True)])


def _tables(columns: Columns, labels: ByteArray, chosen: IndexArray) -> tuple[FloatArray, FloatArray]:
    """(bytes, columns, shapes) with a mean square of 1, so that no loud byte rules; and how loud each one was."""
    traces = labels.shape[1]
    sums = np.zeros((len(labels), len(VALUES), len(chosen)), np.int32)
    squares = np.zeros(len(chosen))
    for rows in spans(traces, BLOCK_VALUES // len(chosen)):
        block = columns.values(rows, chosen)
        add_class_sums(block, labels[:, rows].T, sums)
        squares += np.einsum("ij,ij->j", block[::4], block[::4], dtype=np.float32)
    tables = np.empty((len(labels), len(chosen), len(WALSH)), np.float32)
    mean = sums[0].sum(axis=0) / traces

    def fill(byte: int) -> FloatArray:
        counts = np.bincount(labels[byte], minlength=len(VALUES)).astype(np.float32)
        deviations = np.empty(sums.shape[1:], np.float32)
        scaled_deviations(sums[byte], counts, mean, np.ones(len(mean)), 0, deviations)
        table = np.matmul(deviations.T, WALSH.T / np.sqrt(np.maximum(counts, 1))[:, None], out=tables[byte])
        energy = np.vecdot(table, table) / len(WALSH)
        table /= np.sqrt(energy + 1e-9)[:, None]
        return np.asarray(energy)

    return tables, np.array(thread_map(fill, range(len(labels)))) / (squares + 1)


def _agreement(tables: FloatArray, lineup: IndexArray) -> FloatArray:
    """(places,): the sum of the products of all pairs of the bytes' tables."""
    total = np.zeros((lineup.shape[1], len(WALSH)), np.float32)
    _add_lined_up(tables, np.ascontiguousarray(lineup), total)
    energy = np.vecdot(total, total)
    return np.asarray(np.where(energy > 0, energy - len(tables) * len(WALSH), 0))


@kernel
def _add_lined_up(tables: FloatArray, lineup: IndexArray, totals: FloatArray) -> None:
    for place in range(lineup.shape[1]):
        total = totals[place]
        for byte in range(len(tables)):
            table = tables[byte, lineup[byte, place]]
            for shape in range(len(total)):
                total[shape] += table[shape]


class _Window(NamedTuple):
    z: float
    columns: IndexArray
    growth: int
    """How often its width has grown."""
    rivals: int
    """How many of that width were tried."""


def _best_windows(tables: FloatArray, lineup: IndexArray) -> list[_Window]:
    """One for each width."""
    places = lineup.shape[1]
    pairs = len(tables) * (len(tables) - 1)
    running = np.concatenate([[0], np.cumsum(_agreement(tables, lineup))])
    windows = []
    for step, width in enumerate(_widths(places)):
        starts = np.append(np.arange(0, places - width, max(width // 2, 1)), places - width)
        scores = (running[starts + width] - running[starts]) / (2 * pairs * len(WALSH) * width) ** 0.5
        start = starts[scores.argmax()]
        windows.append(_Window(float(scores.max()), lineup[:, start : start + width], step, len(starts)))
    return windows


def _widths(places: int) -> Iterator[int]:
    width = 1
    while width < places:
        yield width
        width *= WINDOW_GROWTH
    yield places


def _chance(tables: FloatArray) -> float:
    """Of (bytes, places, shapes). Each byte is scored, under every guess, against the sum of those before it."""
    plain = np.zeros((len(tables) - 1, len(WALSH)))
    gated = np.zeros((len(GATE_STRENGTHS), *plain.shape))
    for places in spans(tables.shape[1], CACHED_PLACES):
        earlier = tables[0, places].copy()
        for index, table in enumerate(tables[1:, places]):
            products = table * earlier
            plain[index] += products.sum(axis=0)
            for sums, strength in zip(gated, GATE_STRENGTHS, strict=True):
                sums[index] += (products / _one_over_gate_chance(earlier, index + 1, strength)).sum(axis=0)
            earlier += table
    counts = np.arange(2, len(tables) + 1)[:, None]
    scores = plain @ WALSH
    models = [scores * strength / (1 + strength * counts) for strength in STRENGTHS]
    for scores, strength in zip(gated @ WALSH, GATE_STRENGTHS, strict=True):
        models.append(scores * strength / (1 + strength * counts))
    return chance_of_agreeing(np.array(models))


def _one_over_gate_chance(earlier: FloatArray, count: int, strength: float) -> FloatArray:
    """Of each shape being the common function, given the sum of so many bytes' tables."""
    spread = 1 + strength * count
    exponent = np.maximum(np.square(earlier) * (-strength / spread / 2), -50)  # an underflow is slow
    return np.asarray(1 + spread**0.5 * len(WALSH) * np.exp(exponent))
