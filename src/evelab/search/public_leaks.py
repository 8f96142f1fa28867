"""How the texts themselves leak: taking the usual part out, and noticing a part that could involve the key."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from evelab.algorithms.candidates import Candidate
from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, spans
from evelab.core.bits import BYTE_BITS, SIGNS, VALUES
from evelab.evidence.nuisances import ORDINARY, on_classes
from evelab.evidence.tails import chi_square_as_z, z_at
from evelab.evidence.verdict import LEVEL
from evelab.preparation.design import Repeats
from evelab.preparation.executions import Executions
from evelab.search.features import UNIT, Features, requantised
from evelab.search.scan import Scan, between_classes

UNEXPLAINED_SHARE = 0.2
"""Of a leak's variance. A table such as the S-box leaves three quarters unexplained, and a saturating probe little."""
KNOTS = np.linspace(-1.75, 1.75, 8)
MOST_EXAMINED = 24
TRACES_A_REGRESSOR = 4
MOST_TEXT_BYTES = 64


@dataclass(frozen=True)
class PublicLeak:
    """Of one byte of a text."""

    linear_z: FloatArray
    """For each feature, how clearly the bits leak there; 0 where that is not significant."""
    nonlinear: bool
    unexplained_at: int | None
    """The sample of a leak that has no ordinary shape, if there is one."""


def text_bytes_near(candidates: Sequence[Candidate], executions: Executions) -> list[int]:
    """The rows of `Executions.texts` to look at: all or, of a long text, those around the candidates' own."""
    count = len(executions.texts)
    if count <= MOST_TEXT_BYTES:
        return list(range(count))
    used = {int(place) // BYTE_BITS for one in candidates if one.tried for place in one.tried.bit_places}
    return [byte for byte in range(count) if used & {byte - 1, byte, byte + 1}]


def public_leaks(scan: Scan, texts: ByteArray) -> list[PublicLeak]:
    """For each of the (bytes, traces)."""
    threshold = z_at(2 * LEVEL / (max(len(texts), 1) * scan.count))
    energies = scan.by_class(texts, lambda _, counts, sums: _energies(counts, sums))
    return [_public_leak(scan, text, parts, threshold) for text, parts in zip(texts, energies, strict=True)]


def _energies(counts: Array, sums: FloatArray) -> FloatArray:
    """(3, features): of the class means' linear part, of their ordinary part, and of the whole."""
    parts = [np.square(on_classes(shapes, counts).T @ sums).sum(axis=0) for shapes in (SIGNS, ORDINARY)]
    return np.array([*parts, between_classes(counts, sums)])


def _public_leak(scan: Scan, text: ByteArray, energies: FloatArray, threshold: float) -> PublicLeak:
    counts = np.bincount(text, minlength=len(VALUES))
    linear, ordinary, whole = energies
    traces = len(text)
    classes = int(np.count_nonzero(counts))
    linear_size, ordinary_size = (on_classes(shapes, counts).shape[1] for shapes in (SIGNS, ORDINARY))
    linear_z = chi_square_as_z(linear, max(linear_size - 1, 1))
    linear_z[linear_z < threshold] = 0
    if classes <= linear_size or traces < 1.5 * classes:
        return PublicLeak(linear_z, False, None)
    noise = np.maximum((traces - whole) / (traces - classes), 1e-3)
    long_tails = scan.excess_kurtosis * classes / traces / 2

    def is_clear(energy: FloatArray, freedom: int, columns: int | slice = slice(None)) -> Array:
        """Allowing for the noise being an estimate, and for long tails in small classes."""
        spread = 1 + 2 * freedom / (traces - classes) + long_tails[columns]
        return np.asarray(
            chi_square_as_z(np.maximum(energy, 0) / noise[columns], max(freedom, 1)) > threshold * spread**0.5
        )

    suspects = np.flatnonzero(
        is_clear(whole - linear, classes - linear_size) | is_clear(ordinary - linear, ordinary_size - linear_size)
    )
    widths = scan.features.stops - scan.features.starts
    # A sum of ordinary leaks need not look ordinary, so sums are examined only where single samples show nothing.
    suspects = suspects[widths[suspects] == widths[suspects].min(initial=widths.max())]
    excess = whole - classes * noise
    beyond_ordinary = (whole - ordinary) / noise - (classes - ordinary_size)
    odd = suspects[(beyond_ordinary * noise > UNEXPLAINED_SHARE * excess)[suspects]]
    for column in odd[np.argsort(-beyond_ordinary[odd])][:MOST_EXAMINED].tolist():
        sums = np.bincount(text, scan.standardised(slice(None), slice(column, column + 1))[:, 0], len(VALUES))
        basis = on_classes(np.hstack([ORDINARY, _curves(counts, sums)]), counts)
        rest = whole[column] - np.square(basis.T @ sums).sum()
        freedom = classes - basis.shape[1]
        if rest - freedom * noise[column] > UNEXPLAINED_SHARE * excess[column] and is_clear(rest, freedom, column):
            return PublicLeak(linear_z, True, int(scan.features.starts[column]))
    return PublicLeak(linear_z, bool(len(suspects)), None)


def _curves(counts: Array, sums: FloatArray) -> FloatArray:
    """Bent functions of the leak's own linear part, as a probe or an amplifier that saturates makes them."""
    index = SIGNS @ (SIGNS.T @ sums)
    index = (index - np.average(index, weights=counts)) / (index.std() or 1)
    return np.asarray(np.maximum(index[:, None] - KNOTS, 0))


def without_linear_part(
    features: Features, texts: ByteArray, leaks: Sequence[PublicLeak], repeats: Repeats
) -> Features:
    """The features less their regression on the bits of the (bytes, traces) that leak. The values change in place.

    Each input weighs the same, lest the fit take the place of all that a fixed one leaks.
    """
    strength = np.array([leak.linear_z.max() for leak in leaks])
    chosen = np.argsort(-strength)[: min(np.count_nonzero(strength), len(repeats.counts) // (8 * TRACES_A_REGRESSOR))]
    if not len(chosen):
        return features
    columns = np.flatnonzero(np.any([leaks[byte].linear_z for byte in chosen], axis=0))
    texts = texts[chosen].T
    values = features.values.take(columns, axis=1)
    signs = SIGNS.astype(np.float32)

    def design(rows: IndexArray | slice) -> FloatArray:
        return np.pad(signs[texts[rows]].reshape(-1, 8 * len(chosen)), ((0, 0), (0, 1)), constant_values=1)

    weights = repeats.spread(np.ones(len(repeats.counts)))
    gram = np.zeros((8 * len(chosen) + 1,) * 2)
    cross = np.zeros((8 * len(chosen) + 1, len(columns)))
    for rows in spans(len(values), min(8192, (1 << 24) // len(columns))):
        regressors = design(rows)
        weighted = regressors * weights[rows, None] if repeats.exist else regressors
        gram += weighted.T @ regressors
        cross += weighted.T @ values[rows].astype(np.float32)
    slopes = (np.linalg.pinv(gram, 1e-9, hermitian=True) @ cross).astype(np.float32)
    residual, deviation = requantised(
        len(values), len(columns) + len(gram), lambda rows: values[rows] - design(rows) @ slopes
    )
    features.values[:, columns] = residual
    deviations = features.deviation.copy()
    deviations[columns] *= deviation / UNIT
    return replace(features, deviation=deviations)
