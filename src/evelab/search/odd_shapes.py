"""Noticing a leak of a narrow value that has no ordinary shape.

Under one key, every function of a 4-bit S-box's output is one of a few public bits too. No test can tell whose it is.
But the texts leak in only a few shapes, so any other is a reason for doubt.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from evelab.algorithms.candidates import Candidate
from evelab.core.arrays import Array, ByteArray, FloatArray, evenly_spaced, spans
from evelab.core.bits import BITS, WEIGHT_CLASSES
from evelab.evidence.nuisances import HEX_WEIGHTS, Nuisances, span
from evelab.evidence.tails import chi_square_as_z, z_at
from evelab.evidence.verdict import LEVEL
from evelab.preparation.executions import Executions
from evelab.search.features import Features
from evelab.search.public_leaks import text_bytes_near

MOST_TRACES = 50_000
MOST_VALUES = 1 << 22
TRACES_A_CLASS = 20
MOST_PUBLIC_BITS = 16
MOST_EXAMINED = 4
"""Features, for each variable."""
UNEXPLAINED_SHARE = 0.1
"""Of the variance between the value's classes."""
LEAKING_Z = 4
NARROWEST_BUS = 4
MOST_PAIRS = 128


def odd_leaks(features: Features, executions: Executions, candidates: Sequence[Candidate]) -> dict[Candidate, int]:
    """The candidates that leak in such a shape, each with a sample.

    Args:
        features: a row for each execution, with the texts' own leaks still in.
    """
    narrow = [one for one in candidates if one.has_few_guesses and one.in_detail and one.key_parts]
    narrow = [one for one in narrow if not executions.key_varies(one.variable)]
    if not narrow:
        return {}
    rows = executions.design.under_one_key
    rows = rows[evenly_spaced(len(rows), MOST_TRACES)]
    executions = executions.take(rows)
    features = features.of_rows(rows)
    threshold = z_at(2 * LEVEL / (len(narrow) * features.count))
    found = {}
    for candidate in narrow:
        bits = candidate.public_bits(executions.values)
        value = executions.values[candidate.variable]
        if len(bits) > MOST_PUBLIC_BITS or len(rows) < TRACES_A_CLASS * len(np.unique(value)):
            continue
        texts = executions.texts[text_bytes_near([candidate], executions)]
        classes = value == np.unique(value)[:, None]
        for column in _suspects(features.values, Nuisances(bits).removed_from(classes), threshold):
            observed = features.values[:, column].astype(np.float32)
            if _is_odd(observed - observed.mean(), classes, bits, texts, threshold):
                found[candidate] = int(features.starts[column])
                break
    return found


def _suspects(values: Array, shapes: FloatArray, threshold: float) -> list[int]:
    """The columns that follow the (shapes, traces) most clearly."""
    if not len(basis := span(shapes)):
        return []
    scores = []
    for columns in spans(values.shape[1], MOST_VALUES // len(values)):
        block = values[:, columns].astype(np.float32)
        energy = np.square(basis @ block).sum(axis=0) / np.maximum(block.var(axis=0), 1e-9)
        scores.append(chi_square_as_z(energy, len(basis)))
    z = np.concatenate(scores)
    return [column for column in np.argsort(-z)[:MOST_EXAMINED].tolist() if z[column] > threshold]


def _is_odd(observed: FloatArray, classes: Array, bits: Array, texts: ByteArray, threshold: float) -> bool:
    whole = np.square(Nuisances(classes).basis @ observed).sum()
    for shapes in _ordinary_shapes(observed, bits, texts):
        ordinary = Nuisances(bits, *shapes)
        rest = ordinary.removed_from(observed)
        others = span(ordinary.removed_from(classes))
        energy = np.square(others @ rest).sum()
        noise = max((rest @ rest - energy) / max(len(rest) - len(ordinary) - len(others), 1), 1e-6)
        clear = len(others) and chi_square_as_z(np.array(energy / noise), len(others)) > threshold
        if not clear or energy - len(others) * noise < UNEXPLAINED_SHARE * whole:
            return False
    return True


def _ordinary_shapes(observed: FloatArray, bits: Array, texts: ByteArray) -> Iterator[list[Array]]:
    """One kind at a time, since all together span nearly every function of four bits."""
    text_bits = BITS[texts].transpose(0, 2, 1)
    holders = texts[[any((byte == bit).all(axis=1).any() for bit in bits) for byte in text_bits]]
    by_weight = [WEIGHT_CLASSES[byte].T for byte in holders]
    signs = text_bits.reshape(-1, len(observed)).astype(np.float32) * 2 - 1
    yield [*by_weight, *(BITS[byte ^ byte >> 1].T for byte in holders), _leaking_pairs(observed, signs)]
    digits = np.vstack([holders & 15, holders >> 4])
    yield [*by_weight, HEX_WEIGHTS[digits], digits > 9]  # the text is sent as hex
    slopes = signs @ observed / np.linalg.norm(observed)
    signs = signs[np.abs(slopes) > LEAKING_Z]
    if len(signs):
        linear = observed - Nuisances(signs).removed_from(observed)
        linear /= linear.std()
        yield [*by_weight, np.array([linear, linear**2, np.tanh(linear)])]  # a probe saturates


def _leaking_pairs(observed: FloatArray, signs: FloatArray) -> FloatArray:
    """The products that the feature follows, of the (bits, traces) on neighbouring wires or on one wire of a bus."""
    apart = np.subtract.outer(*[np.arange(len(signs))] * 2)
    meet = (apart == 1) | ((apart > 0) & (apart % NARROWEST_BUS == 0))
    z = np.abs(signs * observed @ signs.T * meet).ravel() / np.linalg.norm(observed)
    strongest = np.argsort(-z)[: min(np.count_nonzero(z > LEAKING_Z), MOST_PAIRS)]
    first, second = np.divmod(strongest, len(signs))
    return np.asarray(signs[first] * signs[second])
