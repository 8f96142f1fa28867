"""Correlation power analysis of one round key, with a test of each byte."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.targets import Target
from evelab.core.arrays import ByteArray, FloatArray, IndexArray, Rows, as_rows
from evelab.core.errors import InputError
from evelab.core.progress import Progress, silent
from evelab.statistics.peaks import Peaks, sweep
from evelab.statistics.products import CentredProducts
from evelab.statistics.streaming import Runner, locally, stages

FOUND_LEVEL = 0.0001
"""For each attack, so that the ten that `cpa` may try stay within 0.1%."""


@dataclass(frozen=True)
class ByteGuess:
    byte: int
    best_guess: int
    found: bool
    p_value: float
    """Corrected for all guesses, samples and bytes."""
    sample: int
    """Where the best guess peaks."""
    scores: FloatArray
    """(256,) log-likelihood ratios against no leak, from which the best guess is taken."""
    history: list[Peaks]
    """The peaks after each stage; the last holds all traces."""


@dataclass(frozen=True)
class Cpa:
    target: Target
    bytes: list[ByteGuess]
    samples: int
    key: ByteArray | None = None
    """The cipher key, if every byte of it is found and no plaintext and ciphertext contradict it."""
    confirmed: bool | None = None
    """Whether the best key encrypts a plaintext to its ciphertext; None where there is no such pair."""
    best_key: ByteArray | None = None
    """The likeliest cipher key, found or not, if the attacked rounds give all its bytes."""
    algorithm: Algorithm = field(default_factory=Algorithm)
    length_assumed: bool = False
    """Whether nothing told the key's length."""
    next_round: "Cpa | None" = None
    """The attack on the next round key, which a longer key needs."""

    @property
    def guesses(self) -> ByteArray:
        """The best guess at each byte of the attacked round key."""
        return np.array([byte.best_guess for byte in self.bytes], np.uint8)

    @property
    def found(self) -> list[bool]:
        return [byte.found for byte in self.bytes]

    @property
    def peaks(self) -> FloatArray:
        """(bytes, 256): the largest magnitude of each guess's correlation."""
        return np.array([byte.history[-1].plain for byte in self.bytes])

    @property
    def peak_samples(self) -> IndexArray:
        return np.array([byte.history[-1].samples for byte in self.bytes])

    @property
    def curves(self) -> FloatArray | None:
        """(bytes, 256, samples) correlations, if they were asked for."""
        curves = [byte.history[-1].curves for byte in self.bytes]
        return None if curves[0] is None else np.array(curves)


def at_order(traces: Rows, order: int) -> Rows:
    if order not in (1, 2):
        raise InputError(f"the order of CPA must be 1 or 2, not {order}")
    return traces if order == 1 else CentredProducts(as_rows(traces))


def attack(
    traces: Rows,
    blocks: ByteArray,
    target: Target,
    key_bytes: Sequence[int] | None = None,
    *,
    stage_count: int = 1,
    curve_step: int | None = None,
    runner: Runner = locally,
    progress: Progress = silent,
) -> Cpa:
    """CPA of the round key that meets the (traces, bytes) public blocks."""
    chosen = list(range(min(blocks.shape[1], Algorithm.block_bytes)) if key_bytes is None else key_bytes)
    for byte in chosen:
        target.hypotheses(blocks[:1], None, byte)
    if len(traces) < 3:
        raise InputError(f"CPA needs at least 3 traces, not {len(traces)}")
    peaks = sweep(traces, blocks, target, chosen, stages(len(traces), stage_count), curve_step, runner, progress)
    guesses = [_judged(byte, list(history), traces.shape[1]) for byte, *history in zip(chosen, *peaks, strict=True)]
    return Cpa(target, guesses, traces.shape[1])


def log_likelihood(correlation: FloatArray, traces: int) -> FloatArray:
    return np.asarray(-traces / 2 * np.log1p(-(np.minimum(correlation, 1 - 1e-7) ** 2)))


def _judged(byte: int, history: list[Peaks], samples: int) -> ByteGuess:
    """Found: significant with the public bits regressed out, apart from the other guesses, and ahead of them."""
    peaks = history[-1]
    freedom, best = peaks.traces - 2 - peaks.public_freedom, int(peaks.partial.argmax())
    scores, p_value = log_likelihood(peaks.partial, max(freedom, 0)), 1.0
    fisher = np.arctanh(np.clip(peaks.at_best, -1 + 1e-7, 1 - 1e-7))
    others = np.delete(fisher, best)
    if freedom > 0 and others.std() > 0:
        chance = special.betainc(freedom / 2, 0.5, 1 - min(peaks.partial[best], 1 - 1e-7) ** 2) * samples
        apart = 2 * special.stdtr(len(others) - 1, -abs(fisher[best] - others.mean()) / others.std(ddof=1))
        p_value = float(np.clip(max(chance, apart) * len(fisher) * Algorithm.block_bytes, 1e-300, 1))
    if p_value <= FOUND_LEVEL and scores[best] - np.delete(scores, best).max() >= np.log(1000):
        return ByteGuess(byte, best, True, p_value, peaks.best_sample, scores, history)
    best = int(peaks.plain.argmax())
    return ByteGuess(
        byte, best, False, p_value, int(peaks.samples[best]), log_likelihood(peaks.plain, peaks.traces), history
    )
