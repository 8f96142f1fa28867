"""The sum-product rule for XORs and for tables of two bytes. A belief is one vector of 256 logarithms to base 2.

The distribution of an XOR is the product of its terms' Walsh transforms, transformed back.
"""

import numpy as np

from evelab.algorithms.wiring import MOST_TERMS
from evelab.core.arrays import Array, ByteArray, FloatArray
from evelab.core.bits import HADAMARD
from evelab.core.simd import (
    ROUNDER,
    Vector,
    aligned_zeros,
    convert,
    helper,
    kernel,
    lane,
    load,
    maximum,
    multiply_add,
    power_of_two,
    reinterpret,
    shift_right,
    store,
    subroutine,
    swapped,
    total,
    zeros,
)

SIZE = 256
DEPTH = 60
"""Chances end so many bits below the largest, so that a product of two is still a normal float32."""
WALSH_FLOOR = 2.0**-18
"""Of the largest chance. Below that, a transform in float32 holds only its rounding."""
STAGE_SIGNS = HADAMARD[1 << np.arange(8)].astype(np.float32)
BITS = np.float32(1 / np.log(2))
OUTLIER_BITS = 40
"""No trace speaks more strongly against a value."""


@helper
def _row(rows: FloatArray, index: int) -> Vector:
    return load(rows, index * SIZE, SIZE)


@helper
def _largest(values: Vector) -> float:
    values = maximum(values, swapped(values, 128))
    values = maximum(values, swapped(values, 64))
    values = maximum(values, swapped(values, 32))
    values = maximum(values, swapped(values, 16))
    values = maximum(values, swapped(values, 8))
    values = maximum(values, swapped(values, 4))
    values = maximum(values, swapped(values, 2))
    return float(max(lane(values, 0), lane(values, 1)))


@helper
def _power(logs: Vector) -> Vector:
    """2^logs of logs up to 0, within 1e-4."""
    exponent = maximum(logs, -DEPTH)
    rounded = exponent + ROUNDER
    fraction = exponent - (rounded - ROUNDER)
    series = multiply_add(fraction, 0.05517167, 0.24261112)
    series = multiply_add(series, fraction, 0.69326099)
    return multiply_add(series, fraction, 0.99992807) * power_of_two(rounded, DEPTH)


@helper
def _logs(chances: Vector, floats: FloatArray, words: Array) -> Vector:
    """log₂ of positive numbers, within 2e-4. The arrays only give types."""
    bits = reinterpret(chances, words)
    mantissa = reinterpret(bits & 0x007FFFFF | 0x3F800000, floats)
    series = multiply_add(mantissa, -0.07915037, 0.62881572)
    series = multiply_add(series, mantissa, -2.08106020)
    series = multiply_add(series, mantissa, 4.02837276)
    return multiply_add(series, mantissa, -2.49677377 - 127) + convert(shift_right(bits, 23), floats)


@helper
def _transformed(values: Vector, signs: FloatArray) -> Vector:
    values = multiply_add(values, _row(signs, 0), swapped(values, 1))
    values = multiply_add(values, _row(signs, 1), swapped(values, 2))
    values = multiply_add(values, _row(signs, 2), swapped(values, 4))
    values = multiply_add(values, _row(signs, 3), swapped(values, 8))
    values = multiply_add(values, _row(signs, 4), swapped(values, 16))
    values = multiply_add(values, _row(signs, 5), swapped(values, 32))
    values = multiply_add(values, _row(signs, 6), swapped(values, 64))
    return multiply_add(values, _row(signs, 7), swapped(values, 128))


@subroutine
def _transform(work: FloatArray, row: int, signs: FloatArray) -> None:
    store(work, row * SIZE, _transformed(_row(work, row), signs))


@subroutine
def _from_others(beliefs: FloatArray, node: int, messages: FloatArray, edge: int, work: FloatArray, row: int) -> None:
    """Into a row of `work`: the chances of a node's values without what one edge has told it."""
    logs = _row(beliefs, node) - _row(messages, edge)
    store(work, row * SIZE, _power(logs - _largest(logs)))


@subroutine
def _tell(
    beliefs: FloatArray, node: int, messages: FloatArray, edge: int, work: FloatArray, floor: float, words: Array
) -> None:
    """Replace an edge's message by the chances in the first row of `work`."""
    chances = _row(work, 0)
    message = _logs(maximum(chances * (1 / max(_largest(chances), 1e-36)), floor), work, words)
    store(beliefs, node * SIZE, _row(beliefs, node) + message - _row(messages, edge))
    store(messages, edge * SIZE, message)


@kernel
def pass_sums(
    beliefs: FloatArray,
    messages: FloatArray,
    starts: Array,
    listens: Array,
    nodes: Array,
    tables: ByteArray,
    table_numbers: Array,
    before: ByteArray,
    after: ByteArray,
    signs: FloatArray,
) -> None:
    """In each trace: messages to the node that each relation makes, in order, and then back to its terms.

    Args:
        beliefs: a row for each node of all traces.
        messages: a row for each trace and edge.
        starts: the first edge of each relation, and the end of the last.
        nodes, before, after: (traces, edges).
        listens: for each edge, whether its node has any use for a message.
        table_numbers: for each edge; 0 is the identity.
    """
    work = aligned_zeros((2 + MOST_TERMS) * SIZE, beliefs).reshape(-1, SIZE)
    edges = nodes.shape[1]
    relations = len(starts) - 1
    for trace in range(len(nodes)):
        for step in range(2 * relations):
            is_onwards = step < relations
            relation = step if is_onwards else 2 * relations - 1 - step
            first = starts[relation]
            count = starts[relation + 1] - first
            if is_onwards and not listens[first]:
                continue
            for term in range(int(is_onwards), count):
                edge = first + term
                is_plain = not (table_numbers[edge] or before[trace, edge] or after[trace, edge])
                _from_others(beliefs, nodes[trace, edge], messages, trace * edges + edge, work, (2 + term) * is_plain)
                if not is_plain:
                    _scatter(work, 2 + term, tables[table_numbers[edge]], before[trace, edge], after[trace, edge])
                _transform(work, 2 + term, signs)
            for term in range(int(not is_onwards), 1 if is_onwards else count):
                edge = first + term
                is_plain = not (table_numbers[edge] or before[trace, edge] or after[trace, edge])
                product = zeros(work, SIZE) + 1
                for other in range(count):
                    if other != term:
                        product *= _row(work, 2 + other)
                store(work, (not is_plain) * SIZE, product)
                _transform(work, int(not is_plain), signs)
                if not is_plain:
                    _gather(work, tables[table_numbers[edge]], before[trace, edge], after[trace, edge])
                _tell(beliefs, nodes[trace, edge], messages, trace * edges + edge, work, WALSH_FLOOR, nodes)


@helper
def _scatter(work: FloatArray, row: int, table: ByteArray, before: int, after: int) -> None:
    """From the chances of a node, in the first row, to those of its view."""
    store(work, row * SIZE, zeros(work, SIZE))
    for value in range(np.uint64(SIZE)):
        work[row, table[value] ^ after] += work[0, value ^ before]


@helper
def _gather(work: FloatArray, table: ByteArray, before: int, after: int) -> None:
    """From the chances of a view, in the second row, to those of its node, in the first."""
    for value in range(np.uint64(SIZE)):
        work[0, value ^ before] = work[1, table[value] ^ after]


@kernel
def add_evidence(
    beliefs: FloatArray,
    logs: FloatArray,
    values: Array,
    nodes: Array,
    tables: ByteArray,
    table_numbers: Array,
    before: ByteArray,
    after: ByteArray,
) -> None:
    """Add the natural (all values, traces, 256) logs of some values, each with a view, to their nodes."""
    work = aligned_zeros(2 * SIZE, beliefs).reshape(-1, SIZE)
    for trace in range(len(nodes)):
        for view in range(len(values)):
            own = _row(logs, values[view] * len(nodes) + trace)
            store(work, SIZE, maximum((own - _largest(own)) * BITS, -OUTLIER_BITS))
            _gather(work, tables[table_numbers[view]], before[trace, view], after[trace, view])
            store(beliefs, nodes[trace, view] * SIZE, _row(beliefs, nodes[trace, view]) + _row(work, 0))


@kernel
def add_to_table(table: FloatArray, logs: FloatArray, first: ByteArray, second: ByteArray) -> None:
    """table[i, j] += Σ logs[trace, first[trace, i] ^ second[trace, j]]"""
    for trace in range(len(logs)):
        of_trace = logs[trace]
        of_second = second[trace]
        for row in range(SIZE):
            value = first[trace, row]
            sums = table[row]
            for column in range(np.uint64(SIZE)):
                sums[column] += of_trace[value ^ of_second[column]]


@kernel
def table_chances(logs: FloatArray, chances: FloatArray) -> None:
    """Of (tables, 256, 256) logarithms, each table scaled to a largest of 1."""
    for table in range(len(logs)):
        tops = _row(logs, table * SIZE)
        for row in range(table * SIZE, (table + 1) * SIZE):
            tops = maximum(tops, _row(logs, row))
        top = _largest(tops)
        for row in range(table * SIZE, (table + 1) * SIZE):
            store(chances, row * SIZE, _power(_row(logs, row) - top))


@kernel
def pass_tables(beliefs: FloatArray, messages: FloatArray, chances: FloatArray, nodes: Array) -> None:
    """Update each (256, 256) table of the two (tables, 2) nodes."""
    work = aligned_zeros(4 * SIZE, beliefs).reshape(-1, SIZE)
    for table in range(len(nodes)):
        _from_others(beliefs, nodes[table, 0], messages, 2 * table, work, 1)
        _from_others(beliefs, nodes[table, 1], messages, 2 * table + 1, work, 2)
        of_second = zeros(work, SIZE)
        for row in range(SIZE):
            joint = _row(chances, table * SIZE + row)
            work[0, row] = total(joint * _row(work, 2))
            of_second += joint * work[1, row]
        _tell(beliefs, nodes[table, 0], messages, 2 * table, work, 2.0**-DEPTH, nodes)
        store(work, 0, of_second)
        _tell(beliefs, nodes[table, 1], messages, 2 * table + 1, work, 2.0**-DEPTH, nodes)
