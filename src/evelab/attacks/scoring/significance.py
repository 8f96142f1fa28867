"""Whether predictions depend on the key, and not only on the plaintext or on time."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from evelab.algorithms.targets import Hypotheses
from evelab.core.arrays import Array, FloatArray, spans
from evelab.core.bits import BYTE_BITS, SIGNS, VALUES
from evelab.core.chances import SMALLEST_P
from evelab.evidence.decoys import chance_among_many
from evelab.evidence.nuisances import ORDINARY, Nuisances, span
from evelab.evidence.tails import sum_tail
from evelab.preparation.design import Repeats, has_random_keys
from evelab.statistics.trends import slow_waves

FEWEST_FREE_TRACES = 16
LARGEST_GAP = 100.0
LEAD_ERRORS = 3
FOLLOWS_FROM_PUBLIC = "the secret follows from the public byte's bits, so their leaks cannot be told apart"
NONLINEAR_FUNCTIONS = len(VALUES) - 1 - BYTE_BITS


class Removed(Enum):
    """What is regressed out of the predictions. Each holds those before it."""

    DRIFT = auto()
    PUBLIC_BITS = auto()
    ORDINARY_SHAPES = auto()


@dataclass(frozen=True)
class Support:
    """What the predictions say for one guess. No p-value here is corrected for other tests."""

    guess: int
    p_value: float
    margin: float
    """Its lead over the best other guess, in standard deviations of the other guesses' scores.

    For a narrow secret that is known to leak, the unit is three standard errors of that lead.
    """


class KeyTest:
    """Tests of any guess against one set of predictions.

    The log-probabilities are centred and capped. Traces with the same input are averaged. Then the
    nuisances are regressed out. A guess must score higher than random secrets would, and stand out from the
    other guesses. Guesses are numbered by their class.
    """

    def __init__(
        self,
        log_proba: FloatArray,
        hypotheses: Hypotheses,
        repeats: Repeats,
        removed: Removed = Removed.ORDINARY_SHAPES,
        *,
        known_leak: bool = False,
    ) -> None:
        """
        Args:
            known_leak: the search has shown that the secret leaks, so a guess need not stand out.
        """
        self._known_leak = known_leak
        self._is_narrow = hypotheses.is_narrow
        self._classes = hypotheses.classes
        self._taken = hypotheses.prior > 0
        self._hypotheses = hypotheses.take(repeats.firsts) if repeats.exist else hypotheses
        self._terms = repeats.averaged(bounded(log_proba, self._taken))
        self._flat = not self._terms.any()
        drift = repeats.averaged(slow_waves(len(log_proba), min(8, len(log_proba) // 50))).T
        bits = [] if removed is Removed.DRIFT else [2.0 * self._hypotheses.public_bits().T - 1]
        linear = Nuisances(drift, *bits)
        self._nonlinear = linear.basis[:0]
        public = self._hypotheses.public
        has_room = len(np.unique(public)) > 2 * ORDINARY.shape[1] and len(public) >= 4 * ORDINARY.shape[1]
        if has_room and removed is Removed.ORDINARY_SHAPES:
            self._nonlinear = span(linear.removed_from(ORDINARY[public].T))
        self._nonlinear_part = self._nonlinear @ self._terms
        self._basis = np.vstack([linear.basis, self._nonlinear])
        explained = self._basis @ self._terms
        for rows in spans(len(self._terms), 2048):
            self._terms[rows] -= self._basis[:, rows].T @ explained
        self.free_traces = len(self._terms) - len(self._basis)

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
        return 1 - float(np.square(self._basis @ signs).sum()) / energy if energy else 0.0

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
            lead = max(self.totals[guess] - others.mean(), 0) / (1 + 1 / len(others)) ** 0.5
            among_decoys = chance_among_many(lead, others - others.mean(), noise=0) / 2 if len(others) > 2 else 1
            p_value = max(p_value, among_decoys, SMALLEST_P)
        if self._known_leak and self._is_narrow:
            spread = LEAD_ERRORS * self._lead_error(guess)
        return Support(guess, p_value, float(self.totals[guess] - others.max()) / spread)

    def _lead_error(self, guess: int) -> float:
        """The standard error of its lead. Of few guesses, the others' spread is mostly their likeness to this one."""
        rival = int(np.where(np.arange(len(self.totals)) == guess, -np.inf, self.totals).argmax())
        rows = np.arange(len(self._terms))
        leads = self._terms[rows, self._secret(guess)] - self._terms[rows, self._secret(rival)]
        return float(leads.std(dtype=float) * len(leads) ** 0.5) or np.inf

    def _keys_are_uniform(self) -> bool:
        """And whether that makes the secret independent of the text, which it does not behind every function."""
        hypotheses = self._hypotheses
        if not has_random_keys(hypotheses):
            return False
        by_trace = np.sort(hypotheses.secrets_of(hypotheses.examples), axis=1)
        return bool((by_trace == by_trace[0]).all())

    def bitwise_lead(self, guess: int) -> float:
        """The guess's score by the predictions of single bits alone, in root mean squares of the other guesses'.

        Under one key a model can learn any function of the public byte. Unless it is one of the secret's bits,
        it has as much in common with them as with those of any other guess.
        """
        by_bit = self._terms @ SIGNS.astype(np.float32)
        totals = np.zeros(len(self._classes))
        by_bit[:, ~np.ptp(SIGNS[self._taken], axis=0).astype(bool)] = 0
        for rows in self._hypotheses.batches():
            totals += np.take_along_axis(by_bit[rows] @ SIGNS.T, self._values(rows), axis=1).sum(axis=0)
        return float(totals[guess] / (np.sqrt(np.mean(np.square(np.delete(totals, guess)))) or 1))

    def _against_random_secrets(self, guess: int) -> float:
        secret = self._secret(guess)
        total = float(self.totals[guess])
        total -= self._excess_of_public(secret, total)
        return sum_tail(self._terms, np.bincount(secret, minlength=256) / len(secret), total)

    def _excess_of_public(self, secret: Array, total: float) -> float:
        """A leak through the S-box spreads evenly over the functions of the public byte.

        Where the ordinary shapes hold more than their share, the public byte itself leaks, and may reach others too.
        """
        shapes = len(self._nonlinear)
        ordinary = float(np.vecdot(self._nonlinear.T, self._nonlinear_part.T[secret]).sum(dtype=float))
        return max(0.0, ordinary - max(total, 0) * shapes / (NONLINEAR_FUNCTIONS - shapes))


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
