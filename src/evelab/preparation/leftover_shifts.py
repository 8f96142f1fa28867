"""Telling whether prepared traces are still misaligned. No labels are used.

Noise adds energy to a trace, but a shift only moves it: what a shifted stretch loses along the mean pattern, it gains
beside that pattern. Tones and bounded leaks trade energy too, so a trade counts only where shifts are known to exist,
where they explain held-out samples, or where the pattern fades. Shifts that leave no mean pattern show between pairs.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from evelab.core.arrays import Array, FloatArray, evenly_spaced
from evelab.core.parallel import thread_map
from evelab.core.views import select_rows
from evelab.preparation.alignment import SMALLEST_GAIN
from evelab.preparation.design import Design
from evelab.preparation.elastic import Elastic
from evelab.preparation.framing import Framing
from evelab.preparation.misalignment import find_alignment
from evelab.traces.dataset import TraceSet

FEWEST_EXAMPLES = 100
SHORTEST_TRACE = 32
LENGTHS = (16, 32, 128, 512)
MOST_STRETCHES = 48
TESTED_STRETCHES = 6
"""Of each length, on held-out samples."""
SHORTEST_REACH = 64
PATTERN_MARGIN = 10
"""A mean is a pattern only if it varies so many times as much as that of noise would."""
TRADE_Z = 4
SURE_Z = 5
SMALLEST_MATCH = 0.05
"""In correlation. Shifts that explain less are no reason to doubt."""
LEFT_SHARE = 0.04
"""Of the variance before alignment, what timing may still cause after it."""
MOST_SLIPPING = 0.25
"""The share of the shortest stretches across which a warping may slip by a sample."""


def stays_misaligned(data: TraceSet, framing: Framing, unpadded: tuple[int, int] | None) -> bool:
    """
    Args:
        unpadded: where padding varies in length, the captured samples that it never reaches.
    """
    if framing.steps.spectrum or framing.is_known_aligned:
        return False
    # Traces of one input resemble each other, wherever they lie.
    rows = Design.of([data]).repeats.firsts
    if len(rows) < FEWEST_EXAMPLES:
        return False
    count = int(np.clip(2_000_000 // framing.length, 200, 2000))
    traces = select_rows(data.traces, rows[evenly_spaced(len(rows), count)])
    if unpadded is not None and unpadded[1] - unpadded[0] >= SHORTEST_TRACE:
        body = np.asarray(framing.narrowed(*unpadded).filtered(traces), float)
        if find_alignment(body, framing.most_shift) is None:
            return still_shifted(body, None)
    if framing.alignment is None:
        return still_shifted(np.asarray(framing.joined(traces)), None)
    before = np.asarray(replace(framing, alignment=None).joined(traces), float)
    if isinstance(framing.alignment, Elastic) and _slips_often(framing.alignment, before[:FEWEST_EXAMPLES]):
        return True
    after = np.asarray(framing.joined(traces), float)
    was_shifted = after.var(axis=0).sum() < (1 - SMALLEST_GAIN) * before.var(axis=0).sum()
    return still_shifted(after, before if was_shifted else None)


def _slips_often(alignment: Elastic, examples: FloatArray) -> bool:
    """So restless a clock is followed only roughly, and a warping hides its own errors, since it matches noise too."""
    if alignment.keeps_cycles:
        return False
    shifts = alignment.shifts(examples)[:, :: LENGTHS[0] // alignment.cell or 1]
    return bool(np.count_nonzero(np.abs(np.diff(shifts)) >= 1) > MOST_SLIPPING * shifts.size)


def still_shifted(examples: Array, before: FloatArray | None) -> bool:
    """Of (traces, samples) of any type, and the same before they were aligned, if they were."""
    if examples.shape[1] < SHORTEST_TRACE:
        return False
    samples = examples.shape[1]
    for length in dict.fromkeys(min(length, samples - 2) for length in LENGTHS):
        trades = [_Trade.of(examples, stretch) for stretch in _stretches(samples, length, MOST_STRETCHES)]
        clear = sorted((trade for trade in trades if trade.z > TRADE_Z), key=lambda trade: -trade.z)
        if any(_shifts_explain(examples, trade) for trade in clear[:TESTED_STRETCHES]):
            return True
        if before is None and clear and _fades(examples):
            return True
        if before is not None:
            left = sum(thread_map(lambda one: _Trade.of(examples, one.stretch, tones=1).energy, clear))
            if left > LEFT_SHARE * sum(before[:, trade.stretch].var(axis=0).sum() for trade in trades):
                return True
    return before is None and _pairs_match_when_shifted(examples)


def _fades(examples: Array) -> bool:
    """Whether most of the pattern after the trigger turns into variance later, as under a clock that wanders."""
    early = examples[:, : LENGTHS[0]].astype(float)
    late = examples[:, examples.shape[1] // 2 :].astype(float)
    lost = early.mean(axis=0).var() - late.mean(axis=0).var()
    gained = late.var(axis=0).mean() - early.var(axis=0).mean()
    is_much = lost > max(early.mean(axis=0).var() / 2, SMALLEST_GAIN * late.var(axis=0).mean())
    return bool(is_much and gained > lost / 4)


def _stretches(samples: int, length: int, most: int) -> Iterator[slice]:
    """They overlap by half, and leave a sample at either end."""
    count = int(np.clip(2 * samples // length - 1, 1, most))
    for start in np.unique(np.linspace(1, samples - length - 1, count).astype(int)).tolist():
        yield slice(start, start + length)


@dataclass(frozen=True)
class _Trade:
    stretch: slice
    misfit: FloatArray
    """For each trace, its energy beside the pattern less that along it."""
    z: float
    energy: float
    """The deviation of what is traded; 0 unless the trade is clear."""

    @classmethod
    def of(cls, examples: Array, stretch: slice, tones: int = 0) -> "_Trade":
        """The pattern includes its shifts by one sample, which do little harm.

        Args:
            tones: for each, the two strongest directions beside the pattern are left out.
        """
        mean = examples[:, stretch.start - 1 : stretch.stop + 1].mean(axis=0, dtype=float)
        within = examples[:, stretch].astype(float)
        basis = np.linalg.qr(np.column_stack([np.ones(len(mean) - 2), mean[1:-1], mean[:-2], mean[2:]]))[0]
        parts = within @ basis
        rest = within - parts @ basis.T
        if tones:
            rest -= _strongest(rest, 2 * tones)
        energies = np.array([np.square(parts[:, 1:]).sum(axis=1), np.square(rest).sum(axis=1)])
        by_chance = within.var(axis=0).mean() / len(examples)
        if mean.var() < PATTERN_MARGIN * by_chance or not np.ptp(energies, axis=1).all():
            return cls(stretch, energies[1], 0, 0)
        z = float(-np.corrcoef(_ranks(energies))[0, 1] * len(examples) ** 0.5)
        capped = np.clip(energies, *np.quantile(energies, [0.02, 0.98], axis=1, keepdims=True))
        energy = max(-np.cov(capped)[0, 1], 0) ** 0.5 if z > TRADE_Z else 0
        return cls(stretch, energies[1] - energies[0], z, energy)


def _strongest(matrix: FloatArray, directions: int) -> FloatArray:
    """The part of it in so many directions, found on its shorter side."""
    if len(matrix) < matrix.shape[1]:
        return _strongest(matrix.T, directions).T
    basis = np.linalg.eigh(matrix.T @ matrix)[1][:, -directions:]
    return np.asarray(matrix @ basis @ basis.T)


def _ranks(values: FloatArray) -> Array:
    return np.argsort(np.argsort(values, axis=-1), axis=-1)


def _is_sure(gains: FloatArray) -> bool:
    return bool(gains.mean() > max(SMALLEST_MATCH, SURE_Z * gains.std() / len(gains) ** 0.5))


def _around(stretch: slice) -> slice:
    reach = max(stretch.stop - stretch.start, SHORTEST_REACH)
    return slice(max(stretch.start - reach, 0), stretch.stop + reach)


def _halves(length: int) -> tuple[Array, Array]:
    """In four blocks, since neighbouring samples share their noise."""
    odd = np.arange(length) * 4 // length % 2 == 1
    return odd, ~odd


def _unit(rows: FloatArray) -> FloatArray:
    rows = rows - rows.mean(axis=-1, keepdims=True)
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-30))


def _shifts_explain(examples: Array, trade: _Trade) -> bool:
    """Whether the traces that fit worst are shifts of the mean of those that fit best."""
    order = np.argsort(trade.misfit)
    around = _around(trade.stretch)
    worst = examples[order[len(order) // 2 :], trade.stretch].astype(float)
    best = examples[order[: len(order) // 4], around].mean(axis=0, dtype=float)
    patterns = sliding_window_view(best, worst.shape[1])
    halves = np.array([_unit(worst[:, half]) @ _unit(patterns[:, half]).T for half in _halves(worst.shape[1])])
    unshifted = trade.stretch.start - around.start
    shifted = _held_out(halves)
    # Traces that were chosen for their misfit match worse than chance where they lie.
    return _is_sure(shifted) and _is_sure(shifted - _held_out(halves[..., unshifted - 1 : unshifted + 2]))


def _held_out(halves: FloatArray) -> FloatArray:
    """From (2, traces, shifts) correlations: each half's at the shift that is best for the other."""
    return np.asarray(np.take_along_axis(halves[::-1], halves.argmax(axis=2)[..., None], axis=2).mean(axis=(0, 2)))


def _pairs_match_when_shifted(examples: Array) -> bool:
    """Noise of any colour matches as well with its sign turned, and a pattern does not."""
    samples = examples.shape[1]
    pairs = len(examples) // 2

    def gains_in(stretch: slice) -> FloatArray:
        around = _around(stretch)
        rest = examples[:, around] - examples[:, around].mean(axis=0, dtype=float)
        rest /= np.maximum(rest.std(axis=0), 1e-30)
        inside = slice(stretch.start - around.start, stretch.stop - around.start)
        halves = _correlations(rest[:pairs, inside], rest[pairs : 2 * pairs])
        unshifted = np.abs(halves[..., inside.start].mean(axis=0))
        return np.asarray(np.maximum(_held_out(halves), unshifted) - np.maximum(_held_out(-halves), unshifted))

    gains = thread_map(gains_in, _stretches(samples, min(LENGTHS[-1], samples // 2), TESTED_STRETCHES))
    return _is_sure(np.mean(gains, axis=0))


def _correlations(stretches: FloatArray, surroundings: FloatArray) -> FloatArray:
    """(2, pairs, shifts): of each half of a stretch with another trace."""
    length = stretches.shape[1]
    size = scipy.fft.next_fast_len(surroundings.shape[1], real=True)
    spectra = scipy.fft.rfft(np.array([surroundings, np.square(surroundings)]), size)

    def summed(spectrum: Array, weights: Array) -> Array:
        sums = scipy.fft.irfft(spectrum * scipy.fft.rfft(weights, size).conj(), size)
        return np.asarray(sums[..., : surroundings.shape[1] - length + 1])

    halves = []
    for half in _halves(length):
        weights = np.zeros_like(stretches)
        weights[:, half] = _unit(stretches[:, half])
        sums, squares = summed(spectra, half.astype(float))
        halves.append(summed(spectra[0], weights) / np.sqrt(np.maximum(squares - sums**2 / half.sum(), 1e-6)))
    return np.array(halves)
