"""CPA of one bit at a time, for a device whose bits leak so unequally that their sum says little."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from evelab.algorithms.aes.targets import ByteTarget
from evelab.algorithms.targets import Target
from evelab.attacks.cpa.round_key import ByteGuess, Cpa, among_several
from evelab.core.arrays import ByteArray

MOST_BITS = 8


def has_single_bits(target: Target) -> bool:
    """A bit of the text XOR the key tells only one bit of the key, and a register's transition has no table."""
    return not target.linear and not (isinstance(target, ByteTarget) and target.overlay is not None)


def attack_bits(run: Callable[[ByteArray, Target], Cpa], blocks: ByteArray, target: Target) -> Cpa:
    """For each part, the attack on whichever of the value's lowest bits shows most."""
    width = int(target.hypotheses(blocks, None, 0).examples.max()).bit_length()
    results = [run(blocks, _of_bit(target, bit)) for bit in range(min(max(width, 1), MOST_BITS))]
    by_part = zip(*(result.bytes for result in results), strict=True)
    parts = [among_several(min(options, key=_chances), len(results)) for options in by_part]
    return replace(results[0], target=target, bytes=parts)


def _chances(part: ByteGuess) -> tuple[int, float, float]:
    """A bit that tells fewer guesses apart comes last."""
    return len(part.ties), part.p_value, part.own_chance


def _of_bit(target: Target, bit: int) -> Target:
    if isinstance(target, ByteTarget):
        table = (target.table >> bit & 1).astype(np.uint8)
        of_table = ByteTarget(target.name, table, target.field, target.variable)
        of_table.has_many_guesses = target.has_many_guesses
        return of_table
    value = _Bit(target.value, bit)
    return Target(target.name, target.parts, target.guesses, value, field=target.field, variable=target.variable)


class _Bit:
    """No closure, so that it can be sent to a cluster."""

    def __init__(self, value: Callable[[ByteArray, int, int], ByteArray], bit: int) -> None:
        self._value = value
        self._bit = bit

    def __call__(self, blocks: ByteArray, part: int, guess: int) -> ByteArray:
        values = np.asarray(self._value(blocks, part, guess)).astype(np.uint64)
        return (values >> self._bit & 1).astype(np.uint8)
