"""Correlation power analysis of AES-128, with a test of each byte and of the whole key."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from evelab.algorithms import aes
from evelab.algorithms.targets import Target, TargetLike, as_target
from evelab.core.arrays import ByteArray, FloatArray, IndexArray, Rows, as_rows, evenly_spaced
from evelab.core.errors import InputError
from evelab.core.progress import Progress, silent
from evelab.statistics.peaks import Peaks, sweep
from evelab.statistics.products import CentredProducts
from evelab.statistics.streaming import Runner, locally, stages
from evelab.traces.dataset import TraceSet

FOUND_LEVEL = 0.0001
"""The part of the 0.1% that `evaluate` spends on each CPA that it runs, so that both commands agree."""
TRIED_KEYS = 1 << 15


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
    """The cipher key, if every byte is found and no plaintext and ciphertext contradict it."""
    confirmed: bool | None = None
    """Whether the best key encrypts a plaintext to its ciphertext; None where there is no such pair."""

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


def cpa(
    traces: Any,
    plaintext: Any = None,
    ciphertext: Any = None,
    *,
    target: TargetLike = "first-round",
    order: int = 1,
    curves: bool = False,
) -> Cpa:
    """Correlate each sample with the Hamming weight of the target under each guess at each key byte.

    Args:
        traces: (traces, samples), an array or anything that can be sliced like one.
        plaintext, ciphertext: (traces, 16). With both, the whole key is checked.
        order: 2 correlates the centred products of all pairs of samples.
        curves: keep the correlation at every sample, and not only its peak.
    """
    data = TraceSet(traces, plaintext=plaintext, ciphertext=ciphertext)
    return attack(data.with_traces(at_order(data.traces, order)), as_target(target), curve_step=1 if curves else None)


def at_order(traces: Rows, order: int) -> Rows:
    if order not in (1, 2):
        raise InputError(f"the order of CPA must be 1 or 2, not {order}")
    return traces if order == 1 else CentredProducts(as_rows(traces))


def attack(
    data: TraceSet,
    target: Target,
    key_bytes: Sequence[int] | None = None,
    *,
    stage_count: int = 1,
    curve_step: int | None = None,
    runner: Runner = locally,
    progress: Progress = silent,
) -> Cpa:
    """CPA that never looks at `data.key`."""
    blocks = data.public(target)
    chosen = list(range(min(blocks.shape[1], 16)) if key_bytes is None else key_bytes)
    for byte in chosen:
        target.hypotheses(blocks[:1], None, byte)
    if len(data) < 3:
        raise InputError(f"CPA needs at least 3 traces, not {len(data)}")
    peaks = sweep(data.traces, blocks, target, chosen, stages(len(data), stage_count), curve_step, runner, progress)
    guesses = [_judged(byte, list(history), data.samples) for byte, *history in zip(chosen, *peaks, strict=True)]
    result = Cpa(target, guesses, data.samples)
    return _with_key(result, data) if chosen == list(range(16)) else result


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
        apart = 2 * special.stdtr(254, -abs(fisher[best] - others.mean()) / others.std(ddof=1))
        p_value = float(np.clip(max(chance, apart) * 256 * 16, 1e-300, 1))
    if p_value <= FOUND_LEVEL and scores[best] - np.delete(scores, best).max() >= np.log(1000):
        return ByteGuess(byte, best, True, p_value, peaks.best_sample, scores, history)
    best = int(peaks.plain.argmax())
    return ByteGuess(
        byte, best, False, p_value, int(peaks.samples[best]), log_likelihood(peaks.plain, peaks.traces), history
    )


def _with_key(result: Cpa, data: TraceSet) -> Cpa:
    def cipher_keys(round_keys: ByteArray) -> ByteArray:
        return round_keys if result.target.field == "plaintext" else aes.cipher_key(round_keys)

    if (
        data.plaintext is None
        or data.ciphertext is None
        or not data.plaintext.shape[1] == data.ciphertext.shape[1] == 16
    ):
        return replace(result, key=cipher_keys(result.guesses) if all(result.found) else None)
    candidates = best_keys(
        np.array([byte.scores for byte in result.bytes]), TRIED_KEYS if any(result.found) or len(data) < 1000 else 256
    )
    keys = cipher_keys(candidates)
    for row, tried in zip(evenly_spaced(len(data), 3)[::-1], (len(keys), 256, 256), strict=False):
        fits = np.flatnonzero((aes.encrypt(data.plaintext[row], keys[:tried]) == data.ciphertext[row]).all(axis=1))
        if len(fits):
            settled = [
                replace(
                    byte,
                    found=True,
                    best_guess=int(guess),
                    sample=byte.sample if guess == byte.best_guess else int(byte.history[-1].samples[guess]),
                )
                for byte, guess in zip(result.bytes, candidates[fits[0]], strict=True)
            ]
            return replace(result, bytes=settled, key=keys[fits[0]], confirmed=True)
    return replace(result, confirmed=False)


def best_keys(scores: FloatArray, count: int) -> ByteArray:
    """The `count` keys with the highest total of (bytes, 256) scores, best first."""
    keys, totals = np.zeros((1, 0), np.uint8), np.zeros(1)
    for row in scores:
        order = np.argsort(-row, kind="stable")
        # The pair of the i-th best prefix and the j-th best byte is beaten by i·j − 1 others.
        reach = np.minimum(count // np.arange(1, 257), len(totals))
        values, prefixes = np.repeat(order, reach), np.concatenate([np.arange(length) for length in reach])
        sums = totals[prefixes] + row[values]
        kept = np.argsort(-sums, kind="stable")[:count]
        keys, totals = np.column_stack([keys[prefixes[kept]], values[kept].astype(np.uint8)]), sums[kept]
    return keys
