"""Whether predictions depend on the key, and not only on the plaintext or on time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from scipy import special

from evelab.algorithms.targets import Hypotheses
from evelab.core.arrays import Array, FloatArray, distinct_rows, spans
from evelab.core.bits import BIT_PAIRS, BYTE_BITS, SIGNS, VALUES, WEIGHT_CLASSES
from evelab.core.chances import SMALLEST_P
from evelab.core.whitening import orthonormal
from evelab.evidence.tails import sum_tail
from evelab.statistics.trends import follows_time, slow_waves

FEWEST_FREE_TRACES = 16
ENOUGH_TRACES = 100
"""With fewer, finding nothing says nothing."""
NONLINEAR_TRACES = 200
LARGEST_GAP = 100.0
CLEAR_LEAD = 3
FOLLOWS_FROM_PUBLIC = "the secret follows from the public byte's bits, so their leaks cannot be told apart"
ONE_CLASS = "the target has the same value under every guess"
NONLINEAR_FUNCTIONS = len(VALUES) - 1 - BYTE_BITS
_NONLINEAR = np.column_stack([BIT_PAIRS, WEIGHT_CLASSES])


@dataclass(frozen=True)
class Support:
    """What the predictions say for one guess. No p-value here is corrected for other tests."""

    guess: int
    p_value: float
    margin: float
    """Its lead over the best other guess, in standard deviations of the other guesses' scores.

    For a narrow secret that is known to leak, the unit is three standard errors of that lead.
    """


def untestable(hypotheses: Hypotheses) -> str | None:
    """Why no test on these traces could tell the key from the public input, if that is so."""
    keyed = (hypotheses.public ^ hypotheses.offset).astype(np.uint8)
    distinct, bits = len(np.unique(keyed)), hypotheses.public_bits(slice(1)).shape[1]
    if distinct == 1 and len(hypotheses) > 1:
        return "the public byte is the same in every trace"
    if len(hypotheses) < FEWEST_FREE_TRACES + 10:
        return f"there are only {len(hypotheses)} traces to test on"
    if distinct < min(FEWEST_FREE_TRACES, 2**bits):
        return f"the public byte takes only {distinct} values"
    changes = np.append(
        True, (hypotheses.inputs[1:] != hypotheses.inputs[:-1]).any(axis=1) | (np.diff(hypotheses.offset) != 0)
    )
    if follows_time(keyed[changes]):
        return "the inputs come in order, so a drift would look like a leak; capture them in random order"
    return None


class KeyTest:
    """Tests of any guess against one set of predictions.

    The log-probabilities are centred and capped. Traces with the same input are averaged. Then all that
    the public byte's bits, their pairs and slow drift explain is regressed out. A guess must score higher
    than random secrets would, and stand out from the other guesses. Guesses are numbered by their class.
    """

    def __init__(
        self, log_proba: FloatArray, hypotheses: Hypotheses, *, known_leak: bool = False, keeps_public: bool = False
    ) -> None:
        """
        Args:
            known_leak: the search has shown that the secret leaks, so a guess need not stand out.
            keeps_public: take nothing public out, as where the secret is the public byte XOR the key.
        """
        self._known_leak = known_leak
        self._classes, self._taken = hypotheses.classes, hypotheses.prior > 0
        terms, drift = bounded(log_proba, self._taken), slow_waves(len(log_proba), min(8, len(log_proba) // 50))
        if (repeats := _repeats(hypotheses)) is not None:
            firsts, average = repeats
            terms, drift, hypotheses = average @ terms, average @ drift, hypotheses.take(firsts)
        self._hypotheses, self._terms = hypotheses, terms
        self._bases = _nested_bases(hypotheses, drift, with_public=not keeps_public)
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
        totals = np.zeros(len(self._classes))
        for rows in self._hypotheses.batches():
            totals += np.take_along_axis(self._terms[rows], self._values(rows), axis=1).sum(axis=0, dtype=float)
        return totals

    def _values(self, rows: slice) -> Array:
        values = self._hypotheses.values(rows)
        return values if len(self._classes) == values.shape[1] else values[:, self._classes]

    def _secret(self, guess: int) -> Array:
        return self._hypotheses.secret(int(self._classes[guess]))

    def testable_share(self, guess: int) -> float:
        """The part of the secret's variance that the regression leaves."""
        signs = SIGNS[self._secret(guess)].astype(np.float32)
        signs -= signs.mean(axis=0)
        energy = float(np.square(signs).sum())
        return 1 - sum(float(np.square(basis.T @ signs).sum()) for basis in self._bases) / energy if energy else 0.0

    def obstacle(self, guess: int) -> str | None:
        if self.free_traces < FEWEST_FREE_TRACES:
            return f"only {len(self._terms)} of the traces have different inputs"
        return FOLLOWS_FROM_PUBLIC if self.follows_from_public_bits(guess) else None

    def follows_from_public_bits(self, guess: int) -> bool:
        return self.free_traces >= FEWEST_FREE_TRACES and self.testable_share(guess) < 0.05

    def evidence(self, guess: int) -> Support:
        others = np.delete(self.totals, guess)
        spread = float(others.std(ddof=1) if len(others) > 2 else np.ptp(self.totals))
        if self._flat or spread == 0 or self.obstacle(guess):
            return Support(guess, 1.0, 0.0)
        p_value = self._against_random_secrets(guess)
        # With uniformly random keys the secret is independent of the public byte, and the first test is exact.
        if not (self._known_leak or self._keys_are_uniform()):
            t = (self.totals[guess] - others.mean()) / (spread * (1 + 1 / len(others)) ** 0.5)
            p_value = max(p_value, float(special.stdtr(len(others) - 1, -t)) if len(others) > 2 else 1, SMALLEST_P)
        if self._known_leak and self._hypotheses.is_narrow:
            spread = CLEAR_LEAD * self._lead_error(guess)
        return Support(guess, p_value, float(self.totals[guess] - others.max()) / spread)

    def _lead_error(self, guess: int) -> float:
        """The standard error of its lead. Of few guesses, the others' spread is mostly their likeness to this one."""
        rival, rows = (
            int(np.where(np.arange(len(self.totals)) == guess, -np.inf, self.totals).argmax()),
            np.arange(len(self._terms)),
        )
        leads = self._terms[rows, self._secret(guess)] - self._terms[rows, self._secret(rival)]
        return float(leads.std(dtype=float) * len(leads) ** 0.5) or np.inf

    def _keys_are_uniform(self) -> bool:
        """And whether that makes the secret independent of the text, which it does not behind every function."""
        hypotheses = self._hypotheses
        if not is_uniform(hypotheses.offset, hypotheses.guesses):
            return False
        by_trace = np.sort(hypotheses.values(hypotheses.example_rows), axis=1)
        return bool((by_trace == by_trace[0]).all())

    def bitwise_lead(self, guess: int) -> float:
        """The guess's score by the predictions of single bits alone, in root mean squares of the other guesses'.

        Under one key a model can learn any function of the public byte. Unless it is one of the secret's bits,
        it has as much in common with them as with those of any other guess.
        """
        by_bit, totals = self._terms @ SIGNS.astype(np.float32), np.zeros(len(self._classes))
        by_bit[:, ~np.ptp(SIGNS[self._taken], axis=0).astype(bool)] = 0
        for rows in self._hypotheses.batches():
            totals += np.take_along_axis(by_bit[rows] @ SIGNS.T, self._values(rows), axis=1).sum(axis=0)
        return float(totals[guess] / (np.sqrt(np.mean(np.square(np.delete(totals, guess)))) or 1))

    def _against_random_secrets(self, guess: int) -> float:
        secret, total = self._secret(guess), float(self.totals[guess])
        # A leak through the S-box spreads evenly over the functions of the public byte. Where the pairs of
        # bits hold more than their share, the public byte itself leaks, and may reach higher degrees too.
        basis = self._bases[1]
        in_pairs = float(np.vecdot(basis, self._nonlinear_part.T[secret]).sum(dtype=float))
        excess = max(0.0, in_pairs - max(total, 0) * basis.shape[1] / (NONLINEAR_FUNCTIONS - basis.shape[1]))
        return sum_tail(self._terms, np.bincount(secret, minlength=256) / len(secret), total - excess)


def is_uniform(values: Array, count: int) -> bool:
    """Whether numbers below a count look uniformly random, in their values and in each bit."""
    counts = np.bincount(values, minlength=count)
    deviations, bits = counts - counts.mean(), (count - 1).bit_length()
    signs = 2.0 * (np.arange(count)[:, None] >> np.arange(bits) & 1) - 1
    by_value, by_bit = np.square(deviations).sum() / counts.mean(), np.square(deviations @ signs).sum() / len(values)
    return bool(min(special.chdtrc(count - 1, by_value), special.chdtrc(bits, by_bit)) > 1e-3)


def bounded(log_proba: FloatArray, taken: Array) -> FloatArray:
    """Centred rows, none with a range far beyond the usual, so that one wild row decides nothing.

    Values that the secret does not take get zeros.
    """
    if not taken.all():
        terms = np.zeros(log_proba.shape, np.float32)
        terms[:, taken] = bounded(log_proba[:, taken], taken[taken])
        return terms
    terms = np.subtract(log_proba, log_proba.max(axis=1, keepdims=True), dtype=np.float32)
    ranges = np.minimum(-terms.min(axis=1), LARGEST_GAP)
    np.maximum(terms, -LARGEST_GAP, out=terms)
    if ranges.any():
        cap = np.quantile(ranges[ranges > 0], 0.99, method="lower")
        terms /= np.maximum(ranges, cap)[:, None]
    terms -= terms.mean(axis=1, keepdims=True)
    return np.asarray(terms)


def _repeats(hypotheses: Hypotheses) -> "tuple[Array, scipy.sparse.csr_array] | None":
    """The first trace of each distinct input, and the matrix that averages each input's traces."""
    inputs = np.hstack([hypotheses.inputs, np.ascontiguousarray(hypotheses.offset[:, None]).view(np.uint8)])
    firsts, group, counts = distinct_rows(inputs)
    if len(firsts) == len(inputs):
        return None
    return firsts, scipy.sparse.csr_array(((1 / counts[group]).astype(np.float32), (group, np.arange(len(inputs)))))


def _nested_bases(hypotheses: Hypotheses, drift: FloatArray, *, with_public: bool) -> tuple[FloatArray, FloatArray]:
    """Orthonormal columns for the drift and the public bits, and for what their pairs and weight add."""
    public = hypotheses.public * with_public
    first = orthonormal(
        np.column_stack([np.ones(len(public)), drift, (2.0 * hypotheses.public_bits() - 1) * with_public])
    )
    enough = len(public) >= NONLINEAR_TRACES and len(np.unique(public)) > len(VALUES) // 3
    second = _NONLINEAR[public] if enough else np.zeros((len(public), 1))
    return first.astype(np.float32), orthonormal(second - first @ (first.T @ second)).astype(np.float32)
