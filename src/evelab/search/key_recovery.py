"""From the round keys that CPA finds to the cipher key, of any length."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.targets import Target, TargetLike, as_target
from evelab.core.arrays import ByteArray, FloatArray, evenly_spaced
from evelab.search.cpa import Cpa, at_order, attack
from evelab.traces.dataset import TraceSet

TRIED_KEYS = 1 << 15
FEW_KEYS = 256
MOST_BLANK_BYTES = 2
TELLING_BYTES = 3
"""So many found bytes of the next round key tell the key's length."""

Attack = Callable[[ByteArray, Target], Cpa]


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
    chosen, run = as_target(target), partial(attack, at_order(data.traces, order))
    return with_key(run(data.public(chosen), chosen, curve_step=1 if curves else None), data, None, run)


def with_key(result: Cpa, data: TraceSet, key_length: int | None, run: Attack) -> Cpa:
    """Complete an attack on an outer round key. It never looks at `data.key`.

    Args:
        key_length: if it is known.
        run: attacks other blocks on the same traces.
    """
    target = result.target
    algorithm = Algorithm(key_length or Algorithm.block_bytes, target.decrypts)
    result = replace(result, algorithm=algorithm, length_assumed=key_length is None)
    if len(result.bytes) < algorithm.block_bytes:
        return result
    if algorithm.key_length == algorithm.block_bytes:
        result = _from_one_round(result, data)
        if result.confirmed or key_length or not all(result.found) or target.is_custom:
            return result
    elif not any(result.found) or target.is_custom:
        return result
    inner, blocks = algorithm.next_round(target, data.public(target)[:, : algorithm.block_bytes], result.guesses)
    following = run(np.ascontiguousarray(blocks), inner)
    lengths = [key_length] if key_length else algorithm.key_lengths[1:]
    longer = [_from_two_rounds(result, following, replace(algorithm, key_length=length), data) for length in lengths]
    if key_length or any(option.confirmed for option in longer):
        return max(longer, key=lambda option: bool(option.confirmed))
    return _by_schedule([result, *longer], following)


def _by_schedule(options: list[Cpa], following: Cpa) -> Cpa:
    """Without a pair of texts: the shortest key whose schedule gives what was found of the next round key."""
    found = np.array(following.found)
    for option in options:
        assert option.best_key is not None
        if (option.algorithm.next_subkey(option.target, option.best_key) == following.guesses)[found].all():
            break
    checked = found.copy()
    checked[_needed(option)] &= option is options[-1]
    if option is options[0] or checked.sum() >= TELLING_BYTES:
        return replace(option, length_assumed=bool(checked.sum() < TELLING_BYTES))
    return replace(options[-1], key=None, length_assumed=True)


def _needed(result: Cpa) -> slice:
    """The bytes of the next round key that belong to the cipher key."""
    whole, count = result.algorithm.block_bytes, result.algorithm.key_length - result.algorithm.block_bytes
    return slice(whole - count, whole) if result.target.ends_schedule else slice(count)


def _from_one_round(result: Cpa, data: TraceSet) -> Cpa:
    # Where guesses tie, the first are tried first, and a key of zeros would be "recovered" from nothing.
    if sum(not np.ptp(byte.scores) for byte in result.bytes) > MOST_BLANK_BYTES:
        return result
    hopeful = any(result.found) or len(data) < 1000
    subkeys = best_keys(np.array([byte.scores for byte in result.bytes]), _tries(data, hopeful))
    keys = result.algorithm.key_from(result.target, [subkeys])
    confirmed, index = _confirmation(result.algorithm, keys, data)
    result = _settled(result, subkeys[index]) if confirmed else result
    complete = all(result.found) and confirmed is not False
    return replace(
        result,
        key=keys[index] if complete else None,
        confirmed=confirmed,
        best_key=keys[index],
        length_assumed=result.length_assumed and not confirmed,
    )


def _from_two_rounds(outer: Cpa, following: Cpa, algorithm: Algorithm, data: TraceSet) -> Cpa:
    result = replace(outer, algorithm=algorithm, length_assumed=False)
    needed = _needed(result)
    parts = best_keys(np.array([byte.scores for byte in following.bytes[needed]]), _tries(data, any(following.found)))
    subkeys = np.tile(following.guesses, (len(parts), 1))
    subkeys[:, needed] = parts
    keys = algorithm.key_from(outer.target, [outer.guesses, subkeys])
    confirmed, index = _confirmation(algorithm, keys, data)
    if confirmed:
        result, following = (
            _settled(result, outer.guesses),
            _settled(following, algorithm.next_subkey(outer.target, keys[index])),
        )
    complete = all(result.found) and all(following.found[needed]) and confirmed is not False
    return replace(
        result, key=keys[index] if complete else None, confirmed=confirmed, best_key=keys[index], next_round=following
    )


def _has_pairs(data: TraceSet) -> bool:
    if data.plaintext is None or data.ciphertext is None:
        return False
    return {data.plaintext.shape[1], data.ciphertext.shape[1]} == {Algorithm.block_bytes}


def _tries(data: TraceSet, hopeful: bool) -> int:
    return (TRIED_KEYS if hopeful else FEW_KEYS) if _has_pairs(data) else 1


def _confirmation(algorithm: Algorithm, keys: ByteArray, data: TraceSet) -> tuple[bool | None, int]:
    """Whether a key turns an input into its output, and which; else the first."""
    if data.plaintext is None or data.ciphertext is None or not _has_pairs(data):
        return None, 0
    # Two more rows, in case the first was garbled.
    for row, tried in zip(evenly_spaced(len(data), 3)[::-1], (len(keys), FEW_KEYS, FEW_KEYS), strict=False):
        fits = np.flatnonzero((algorithm.run(data.plaintext[row], keys[:tried]) == data.ciphertext[row]).all(axis=1))
        if len(fits):
            return True, int(fits[0])
    return False, 0


def _settled(result: Cpa, subkey: ByteArray) -> Cpa:
    settled = [
        replace(
            byte,
            found=True,
            best_guess=int(guess),
            sample=byte.sample if guess == byte.best_guess else int(byte.history[-1].samples[guess]),
        )
        for byte, guess in zip(result.bytes, subkey, strict=True)
    ]
    return replace(result, bytes=settled)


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
