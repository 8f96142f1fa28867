"""How many traces a fitted attack would need under added noise, if Eve adapts her weights to it.

A share with patterns A, in traces of covariance C and under added variances D, is known to Eve as far as
R = Aᵀ (C + D)⁻¹ A. Each eigenvalue r of R is the part of one bit's variance, or one sum of bits', that she explains.
An unmasked secret gives her Σ −log(1 − r). Of a masked one, each bit is known as far as the product over the shares
of Σ r / 8, as long as r is small. A share that is read almost exactly also gives XORs of its bits away, for which r⁶
is added to r. Eve's information is the sum over all sets of shares that give the secret.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg

from evelab.core.arrays import FloatArray, IndexArray, Rows, chunks, evenly_spaced
from evelab.core.bits import BYTE_BITS
from evelab.core.views import select_columns, select_rows
from evelab.models.shares import Share

COVARIANCE_TRACES = 50_000
RIDGE = 1e-5
MOST_EXPLAINED = 0.97
"""Of an unmasked secret, since an exact Hamming weight holds only 2.5 bits."""
UNKNOWN_INDEX = 0.25
"""Added to what Eve knows of the index of a shuffled loop: of its 4 bits' worth, a guess has a sixteenth."""
EXPONENTS = (0.4, 1.6)
"""The bounds of a forecast's exponent. The upper keeps a plan from relying on Eve's failing to learn."""


def precision_of(traces: Rows, columns: IndexArray) -> FloatArray:
    """The inverse of these columns' covariance."""
    chosen = select_columns(select_rows(traces, evenly_spaced(len(traces), COVARIANCE_TRACES)), columns)
    centre = np.asarray(chosen[:256]).mean(axis=0, dtype=float)
    products = np.zeros((len(columns), len(columns)))
    sums = np.zeros(len(columns))
    for _, block in chunks(chosen):
        centred = block - centre
        products += centred.T @ centred
        sums += centred.sum(axis=0)
    covariance = (products - np.outer(sums, sums) / len(chosen)) / len(chosen)
    variances = covariance.diagonal()
    covariance = covariance + np.diag(RIDGE * np.where(variances > 0, variances, variances.max()))
    return np.asarray(linalg.cho_solve(linalg.cho_factor(covariance), np.eye(len(columns))))


def columns_of(shares: Sequence[Share]) -> IndexArray:
    return np.unique(np.concatenate([share.samples for share in shares]))


class ShareInformation:
    """The shares of one fitted model, on the samples that it reads."""

    def __init__(self, shares: Sequence[Share], precision: FloatArray) -> None:
        """
        Args:
            precision: of the traces without added noise, on `columns_of(shares)`.
        """
        self.shares = shares
        self.columns = columns_of(shares)
        self.precision = precision
        ends = np.cumsum([share.patterns.shape[1] for share in shares])
        self._parts = [slice(end - share.patterns.shape[1], end) for share, end in zip(shares, ends, strict=True)]
        patterns = np.zeros((len(self.columns), ends[-1]))
        for share, part in zip(shares, self._parts, strict=True):
            patterns[np.searchsorted(self.columns, share.samples), part] = share.patterns
        self._filters = precision @ patterns
        self._explained = [patterns[:, part].T @ self._filters[:, part] for part in self._parts]
        numbers = sorted({number for share in shares for number in share.factor})
        self._products = [members for number in numbers for members in _products(shares, number)]

    def information(self, variances: FloatArray) -> tuple[float, FloatArray]:
        """Up to a constant; and for each sample with noise, how fast it falls with the log of that variance."""
        noisy = np.flatnonzero(variances[self.columns])
        deviations = np.sqrt(variances[self.columns[noisy]])[:, None]
        # By Woodbury's identity, only the noisy samples need a new inverse.
        system = deviations * self.precision[np.ix_(noisy, noisy)] * deviations.T + np.eye(len(noisy))
        filters = deviations * self._filters[noisy]
        solved = linalg.cho_solve(linalg.cho_factor(system), filters) if len(noisy) else filters
        explained = []
        losses = []
        for without_noise, part in zip(self._explained, self._parts, strict=True):
            parts, directions = np.linalg.eigh(without_noise - filters[:, part].T @ solved[:, part])
            explained.append(parts.clip(1e-30, 1))
            losses.append(np.square(solved[:, part] @ directions))
        known = np.array([(r + r**6).sum() for r in explained])
        known[[share.role == "index" for share in self.shares]] += UNKNOWN_INDEX
        lost = np.array([loss @ (1 + 6 * r**5) for loss, r in zip(losses, explained, strict=True)]) / known[:, None]
        information = 0.0
        falls = np.zeros(len(noisy))
        for members in self._products:
            if len(members) == 1:
                r = MOST_EXPLAINED * explained[members[0]]
                information -= np.log1p(-r).sum()
                falls += losses[members[0]] @ (MOST_EXPLAINED / (1 - r))
            else:
                product = BYTE_BITS * (known[members] / BYTE_BITS).prod()
                information += product
                falls += product * lost[members].sum(axis=0)
        slopes = np.zeros(len(variances))
        slopes[self.columns[noisy]] = falls
        return max(float(information), 1e-300), slopes


def _products(shares: Sequence[Share], factor: int) -> list[list[int]]:
    """The sets of a factor's shares that give the secret.

    Where two values of the secret have the same masks, each does with those masks, and the two do without them.
    """
    members = [index for index, share in enumerate(shares) if factor in share.factor]
    masks = [index for index in members if shares[index].role == "mask"]
    masked = [index for index in members if not shares[index].role]
    if not masks or len(masked) != 2:
        return [members]
    return [[index for index in members if index not in spared] for spared in (masked[:1], masked[1:], masks)]


@dataclass(frozen=True)
class Forecast:
    """One Eve on one key byte: traces = measured · (information then / information now) ^ exponent."""

    byte: int
    text: str
    leakage: ShareInformation
    traces: float
    information: float
    """With which she needed those traces."""
    exponent: float = 1.0
    error: float = 0.3
    """One standard error of the log of the traces, near the plan."""

    def log_traces(self, variances: FloatArray) -> tuple[float, FloatArray]:
        """And its derivative by the log of each variance."""
        information, slopes = self.leakage.information(variances)
        gain = np.log(self.information) - np.log(information)
        return float(np.log(self.traces) + self.exponent * gain), slopes * (self.exponent / information)

    def corrected(self, variances: FloatArray, traces: float, error: float) -> Self:
        """With its exponent moved towards a measurement, whose log has this standard error."""
        expected = self.log_traces(variances)[0]
        gain = (expected - np.log(self.traces)) / self.exponent
        miss = np.log(traces) - expected
        if gain < 0.2:  # so little noise says nothing about the exponent
            return self
        spread = float(np.hypot(self.error, error))
        weight = (self.error / spread) ** 2
        exponent = float(np.clip(self.exponent + weight * miss / gain, *EXPONENTS))
        return replace(self, exponent=exponent, error=self.error * error / spread)


def fewest_traces(forecasts: Sequence[Forecast], variances: FloatArray) -> float:
    return float(np.exp(min(forecast.log_traces(variances)[0] for forecast in forecasts)))
