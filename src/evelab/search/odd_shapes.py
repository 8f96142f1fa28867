"""Noticing a leak of a narrow value that has no ordinary shape.

Under one key, every function of a 4-bit S-box's output is one of a few public bits too. No test can tell whose it is.
But the texts leak in only a few shapes, so any other is a reason for doubt.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from evelab.algorithms.variables import Variable
from evelab.core.arrays import Array, ByteArray, FloatArray, evenly_spaced, spans
from evelab.core.bits import BITS, HAMMING_WEIGHT, WEIGHT_CLASSES
from evelab.search.candidates import chi_square_as_z, z_at
from evelab.search.features import Features
from evelab.search.population import Population
from evelab.search.public_leaks import FALSE_LEAD
from evelab.search.shape import span, without

MOST_TRACES, MOST_VALUES = 50_000, 1 << 22
TRACES_A_CLASS = 20
MOST_PUBLIC_BITS = 16
MOST_EXAMINED = 4
"""Features, for each variable."""
UNEXPLAINED_SHARE = 0.1
"""Of the variance between the value's classes."""
LEAKING_Z = 4
NARROWEST_BUS = 4
MOST_PAIRED_BITS, MOST_PAIRS = 512, 128
HEX_WEIGHTS = HAMMING_WEIGHT[np.frombuffer(b"0123456789abcdef", np.uint8)]


def odd_leaks(features: Features, population: Population, variables: Sequence[Variable]) -> dict[Variable, int]:
    """The variables that leak in such a shape, each with a sample.

    Args:
        features: a row for each of `population`, with the texts' own leaks still in.
    """
    narrow = [one for one in variables if one.public_bits and one.in_detail and not one.linear]
    if not narrow or population.keys_vary:
        return {}
    rows = population.under_commonest_key
    rows = rows[evenly_spaced(len(rows), MOST_TRACES)]
    population, features = population.take(rows), features.of_rows(rows)
    texts = np.vstack([population.inputs, population.outputs])
    threshold = z_at(2 * FALSE_LEAD / (len(narrow) * features.count))
    found = {}
    for variable in narrow:
        assert variable.public_bits is not None
        bits, value = variable.public_bits(population.states), variable.value(population.states)[0, 0]
        classes = value == np.unique(value)[:, None]
        if len(bits) > MOST_PUBLIC_BITS or len(rows) < TRACES_A_CLASS * len(classes):
            continue
        for column in _suspects(features.values, without(_basis(bits), classes), threshold):
            observed = features.values[:, column].astype(np.float32)
            if _is_odd(observed - observed.mean(), classes, bits, texts, threshold):
                found[variable] = int(features.starts[column])
                break
    return found


def _basis(*regressors: Array) -> FloatArray:
    """Orthonormal rows, with a constant."""
    return span(np.vstack([np.ones(regressors[0].shape[1]), *regressors], dtype=np.float32))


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
    whole = np.square(_basis(classes) @ observed).sum()
    for shapes in _ordinary_shapes(observed, bits, texts):
        ordinary = _basis(bits, *shapes)
        rest, others = without(ordinary, observed[None])[0], span(without(ordinary, classes))
        energy = np.square(others @ rest).sum()
        noise = max((rest @ rest - energy) / max(len(rest) - len(ordinary) - len(others), 1), 1e-6)
        clear = len(others) and chi_square_as_z(np.array(energy / noise), len(others)) > threshold
        if not clear or energy - len(others) * noise < UNEXPLAINED_SHARE * whole:
            return False
    return True


def _ordinary_shapes(observed: FloatArray, bits: Array, texts: ByteArray) -> Iterator[list[Array]]:
    """One kind at a time, since all together span nearly every function of four bits."""
    text_bits = BITS[texts].transpose(0, 2, 1)
    own = texts[[any((byte == bit).all(axis=1).any() for bit in bits) for byte in text_bits]]
    by_weight = [WEIGHT_CLASSES[byte].T for byte in own]
    signs = text_bits.reshape(-1, len(observed)).astype(np.float32) * 2 - 1
    yield [*by_weight, *(BITS[byte ^ byte >> 1].T for byte in own), _leaking_pairs(observed, signs)]
    digits = np.vstack([own & 15, own >> 4])
    yield [*by_weight, HEX_WEIGHTS[digits], digits > 9]  # the text is sent as hex
    slopes = signs @ observed / np.linalg.norm(observed)
    signs = signs[np.abs(slopes) > LEAKING_Z]
    if len(signs):
        linear = observed - without(_basis(signs), observed[None])[0]
        linear /= linear.std()
        yield [*by_weight, np.array([linear, linear**2, np.tanh(linear)])]  # a probe saturates


def _leaking_pairs(observed: FloatArray, signs: FloatArray) -> FloatArray:
    """The products that the feature follows, of the (bits, traces) on neighbouring wires or on one wire of a bus."""
    signs = signs[:MOST_PAIRED_BITS]
    apart = np.subtract.outer(*[np.arange(len(signs))] * 2)
    meet = (apart == 1) | ((apart > 0) & (apart % NARROWEST_BUS == 0))
    z = np.abs(signs * observed @ signs.T * meet).ravel() / np.linalg.norm(observed)
    strongest = np.argsort(-z)[: min(np.count_nonzero(z > LEAKING_Z), MOST_PAIRS)]
    first, second = np.divmod(strongest, len(signs))
    return np.asarray(signs[first] * signs[second])
