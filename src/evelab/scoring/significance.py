"""Whether predictions depend on the key, and not only on the plaintext or on time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse, special

from evelab.algorithms.targets import Hypotheses
from evelab.core.arrays import Array, FloatArray, spans
from evelab.core.bits import BIT_PAIRS, BITS, SIGNS, VALUES, WEIGHT_CLASSES
from evelab.core.whitening import orthonormal
from evelab.scoring.tail import SMALLEST_P, sum_tail

LEVEL = 0.001
"""The chance of a false `leaks` that a whole command may take."""
FEWEST_FREE_TRACES = 16
ENOUGH_TRACES = 100
"""With fewer, finding nothing says nothing."""
NONLINEAR_TRACES = 200
LARGEST_GAP = 100.0
_NONLINEAR = np.column_stack([BIT_PAIRS, WEIGHT_CLASSES])


@dataclass(frozen=True)
class Evidence:
    """What the predictions say for one guess. No p-value here is corrected for other tests."""

    guess: int
    p_value: float
    margin: float
    """Its lead over the best other guess, in standard deviations of the other guesses' scores."""


def untestable(hypotheses: Hypotheses) -> str | None:
    """Why no test on these traces could tell the key from the public input, if that is so."""
    distinct = len(np.unique(hypotheses.public ^ hypotheses.offset))
    if distinct == 1 and len(hypotheses) > 1:
        return "the public byte is the same in every trace"
    if len(hypotheses) < FEWEST_FREE_TRACES + 10:
        return f"there are only {len(hypotheses)} traces to test on"
    if distinct < FEWEST_FREE_TRACES:
        return f"the public byte takes only {distinct} values"
    if _follows_time(hypotheses.public ^ hypotheses.offset):
        return "the inputs come in order, so a drift would look like a leak; capture them in random order"
    return None


class KeyTest:
    """Tests of any guess against one set of predictions.

    The log-probabilities are centred and capped. Traces with the same input are averaged. Then all that
    the public byte's bits, their pairs and slow drift explain is regressed out. A guess must score higher
    than random secrets would, and stand out from the 255 other guesses.
    """

    def __init__(self, log_proba: FloatArray, hypotheses: Hypotheses) -> None:
        terms, drift = _bounded(log_proba), _slow_waves(len(log_proba), min(8, len(log_proba) // 50))
        if (repeats := _repeats(hypotheses)) is not None:
            firsts, average = repeats
            terms, drift, hypotheses = average @ terms, average @ drift, hypotheses.take(firsts)
        self._hypotheses, self._terms = hypotheses, terms
        self._bases = _nested_bases(hypotheses, drift)
        self._nonlinear_part = self._bases[1].T @ terms
        basis = np.hstack(self._bases)
        explained = basis.T @ terms
        self._flat = not terms.any()
        for rows in spans(len(terms), 2048):
            terms[rows] -= basis[rows] @ explained
        self.free_traces = len(terms) - basis.shape[1]

    @cached_property
    def totals(self) -> FloatArray:
        """The score of each guess."""
        totals = np.zeros(256)
        for rows in spans(len(self._terms), 2048):
            totals += np.take_along_axis(self._terms[rows], self._hypotheses.values(rows), axis=1).sum(
                axis=0, dtype=float
            )
        return totals

    def testable_share(self, guess: int) -> float:
        """The part of the secret's variance that the regression leaves."""
        signs = SIGNS[self._hypotheses.secret(guess)].astype(np.float32)
        signs -= signs.mean(axis=0)
        energy = float(np.square(signs).sum())
        return 1 - sum(float(np.square(basis.T @ signs).sum()) for basis in self._bases) / energy if energy else 0.0

    def obstacle(self, guess: int) -> str | None:
        if self.free_traces < FEWEST_FREE_TRACES:
            return f"only {len(self._terms)} of the traces have different inputs"
        if self.testable_share(guess) < 0.05:
            return "the secret follows from the public byte's bits, so their leaks cannot be told apart"
        return None

    def evidence(self, guess: int) -> Evidence:
        others = np.delete(self.totals, guess)
        spread = float(others.std(ddof=1))
        if self._flat or spread == 0 or self.obstacle(guess):
            return Evidence(guess, 1.0, 0.0)
        p_value = self._against_random_secrets(guess)
        # With uniformly random keys the secret is independent of the public byte, and the first test is exact.
        if not is_uniform(self._hypotheses.offset):
            t = (self.totals[guess] - others.mean()) / (spread * (1 + 1 / 255) ** 0.5)
            p_value = max(p_value, float(special.stdtr(254, -t)), SMALLEST_P)
        return Evidence(guess, p_value, float(self.totals[guess] - others.max()) / spread)

    def weakest_leak(self, guess: int, level: float) -> float:
        """Bits a trace that this test finds 9 times in 10, by the normal approximation."""
        z = -special.ndtri(level) + special.ndtri(0.9)
        return float(z**2 / (2 * np.log(2) * len(self._terms) * max(self.testable_share(guess), 1e-6)))

    def _against_random_secrets(self, guess: int) -> float:
        secret, total = self._hypotheses.secret(guess), float(self.totals[guess])
        # A leak through the S-box spreads evenly over the functions of the public byte. Where the pairs of
        # bits hold more than their share, the public byte itself leaks, and may reach higher degrees too.
        basis = self._bases[1]
        in_pairs = float(np.vecdot(basis, self._nonlinear_part.T[secret]).sum(dtype=float))
        excess = max(0.0, in_pairs - max(total, 0) * basis.shape[1] / (247 - basis.shape[1]))
        return sum_tail(self._terms, np.bincount(secret, minlength=256) / len(secret), total - excess)


def is_uniform(values: Array) -> bool:
    """Whether bytes look uniformly random, in their values and in each bit."""
    counts = np.bincount(values, minlength=256)
    by_value = np.square(counts - counts.mean()).sum() / counts.mean()
    by_bit = np.square(counts @ SIGNS).sum() / len(values)
    return bool(min(special.chdtrc(255, by_value), special.chdtrc(8, by_bit)) > 1e-3)


def _bounded(log_proba: FloatArray) -> FloatArray:
    """Centred rows, none with a range far beyond the usual, so that one wild row decides nothing."""
    terms: FloatArray = np.subtract(log_proba, log_proba.max(axis=1, keepdims=True), dtype=np.float32)
    ranges = np.minimum(-terms.min(axis=1), LARGEST_GAP)
    np.maximum(terms, -LARGEST_GAP, out=terms)
    if ranges.any():
        cap = np.quantile(ranges[ranges > 0], 0.99, method="lower")
        terms /= np.maximum(ranges, cap)[:, None]
    terms -= terms.mean(axis=1, keepdims=True)
    return terms


def _slow_waves(traces: int, count: int) -> FloatArray:
    return np.asarray(np.cos(np.pi * np.outer((np.arange(traces) + 0.5) / traces, np.arange(1, count + 1))))


def _follows_time(values: Array) -> bool:
    """Whether the value of a byte tells when it was measured."""
    traces = len(values)
    waves = _slow_waves(traces, 4)
    counts = np.bincount(values, minlength=256)
    classes = np.count_nonzero(counts)
    by_class = np.array([np.bincount(values, wave, 256) for wave in waves.T]) ** 2 / np.maximum(counts, 1)
    centred = BITS[values, 3:] - BITS[values, 3:].mean(axis=0)
    by_bits = np.square(np.linalg.qr(centred)[0].T @ waves).sum(axis=0)
    for explained, freedom in ((by_class.sum(axis=1), classes - 1), (by_bits, 5)):
        share, rest = min(explained.max() / (traces / 2), 1.0), traces - 1 - freedom
        if (
            rest > 0
            and 1 - (1 - share) * (traces - 1) / rest > 0.25
            and special.betainc(rest / 2, freedom / 2, 1 - share) < 1e-6
        ):
            return True
    return False


def _repeats(hypotheses: Hypotheses) -> tuple[Array, sparse.csr_array] | None:
    """The first trace of each distinct input, and the matrix that averages each input's traces."""
    inputs = np.ascontiguousarray(np.column_stack([hypotheses.inputs, hypotheses.offset]))
    _, firsts, group, counts = np.unique(
        inputs.view(f"V{inputs.shape[1]}")[:, 0], return_index=True, return_inverse=True, return_counts=True
    )
    if len(firsts) == len(inputs):
        return None
    return firsts, sparse.csr_array(((1 / counts[group]).astype(np.float32), (group, np.arange(len(inputs)))))


def _nested_bases(hypotheses: Hypotheses, drift: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Orthonormal columns for the drift and the public bits, and for what their pairs and weight add."""
    public, overlay = hypotheses.public, hypotheses.overlay
    linear = [np.ones(len(public)), drift, SIGNS[public]]
    if overlay.any():
        linear += [SIGNS[overlay], SIGNS[overlay ^ public]]
    first = orthonormal(np.column_stack(linear))
    enough = len(public) >= NONLINEAR_TRACES and len(np.unique(public)) > len(VALUES) // 3
    second = _NONLINEAR[public] if enough else np.zeros((len(public), 1))
    return first.astype(np.float32), orthonormal(second - first @ (first.T @ second)).astype(np.float32)
