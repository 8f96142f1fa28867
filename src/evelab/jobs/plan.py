"""The inputs of a capture that can be tested for any dependence: half are random, and half repeat."""

from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.catalogue import named_algorithm
from evelab.algorithms.des.algorithm import Des
from evelab.core.arguments import with_python_numbers
from evelab.core.arrays import ByteArray, as_bytes, distinct_rows
from evelab.core.errors import InputError, require_at_least
from evelab.traces.dataset import FEWEST_KEY_BYTES, MOST_FIELD_BYTES, parse_key
from evelab.traces.plan_files import write_plan

FIXED_INPUTS = 16
"""Of each kind."""
FEWEST_TRACES = 1200
MOST_BYTES = 1 << 30
"""Of texts and keys together."""
FEWEST_BLOCK_BYTES = 4
DEFAULT_KEY_BYTES = 16


@dataclass(frozen=True, eq=False)
class Plan:
    """The inputs to capture, one row for each trace, in this order."""

    plaintext: ByteArray = field(repr=False)
    """(traces, bytes): what goes into the device, also where that decrypts."""
    key: ByteArray = field(repr=False)
    """(traces, bytes)"""
    fixed_inputs: int
    """How many inputs repeat."""
    varies_key: bool
    algorithm: str | None
    """Its name; None where only its lengths are known."""

    def save(self, path: str | PathLike[str], *, force: bool = False) -> None:
        """As .npz or .csv. It replaces an earlier plan, and with `force` any file."""
        write_plan(Path(path), self.plaintext, self.key, force=force)


@with_python_numbers
def plan(
    traces: int,
    key: Any = None,
    *,
    algorithm: str | None = None,
    key_bytes: int | None = None,
    block_bytes: int | None = None,
    seed: int | None = None,
) -> Plan:
    """The inputs of a capture that `evaluate` can test for any dependence, and not only for the values that it lists.

    Half of the rows are random and occur once. The others are drawn from a few fixed inputs, and all are shuffled.

    Args:
        traces: at least 1,200.
        key: the device's one key, as hex text, bytes or an array; there are then 16 fixed texts. Without it the plan
            varies the key, which can prove a leak: 16 fixed inputs share a plaintext, and 16 a ciphertext.
        algorithm: `aes` (the default), `des`, either with `-decrypt`, or `MODULE:NAME`.
        key_bytes: the length of the keys that the plan makes. By default the algorithm's shortest.
        block_bytes: the length of a text of any other cipher. Where the key varies, 32 inputs share a plaintext.
        seed: by default, the inputs are fresh each time.

    Returns:
        A `Plan`, with the arrays `plaintext` and `key`, and `save(path, force=False)`.

    >>> inputs = plan(2000, algorithm="des")
    >>> inputs.plaintext.shape, inputs.key.shape, inputs.fixed_inputs
    ((2000, 8), (2000, 8), 32)
    """
    if seed is not None:
        require_at_least("seed", seed, 0)
    stated = _stated_key(key, key_bytes)
    key_bytes = key_bytes if stated is None else len(stated)
    cipher = _cipher(algorithm, key_bytes, block_bytes)
    if cipher is None:
        text_bytes = _checked("a block", block_bytes, FEWEST_BLOCK_BYTES)
        key_bytes = _checked("a key", DEFAULT_KEY_BYTES if key_bytes is None else key_bytes, FEWEST_KEY_BYTES)
    else:
        text_bytes = cipher.block_bytes
        key_bytes = cipher.key_length
    most = MOST_BYTES // (text_bytes + key_bytes)
    if not isinstance(traces, int | np.integer) or not FEWEST_TRACES <= traces <= most:
        raise InputError(f"a plan takes {FEWEST_TRACES:,} to {most:,} traces, not {traces:,}")
    rng = np.random.default_rng(seed)
    fixed = FIXED_INPUTS if stated is not None else 2 * FIXED_INPUTS
    once = traces - traces // 2
    texts = _distinct_random(rng, fixed + once, text_bytes)
    rows = rng.permutation(np.concatenate([rng.integers(0, fixed, traces // 2), fixed + np.arange(once)]))
    name = None if cipher is None else cipher.name
    if stated is not None:
        return Plan(texts[rows], np.tile(stated, (traces, 1)), fixed, False, name)
    keys = _distinct_random(rng, fixed + once, key_bytes)
    if isinstance(cipher, Des):
        keys ^= ~np.bitwise_count(keys) & 1  # the lowest bit makes each byte's parity odd
    output = texts[1].copy()
    texts[:fixed] = texts[0]
    if cipher is not None:
        texts[FIXED_INPUTS:fixed] = cipher.reversed.run(np.tile(output, (FIXED_INPUTS, 1)), keys[FIXED_INPUTS:fixed])
    return Plan(texts[rows], keys[rows], fixed, True, name)


def _stated_key(key: Any, key_bytes: int | None) -> ByteArray | None:
    if key is None:
        return None
    if isinstance(key, str):
        key = parse_key(key)
    stated = as_bytes(np.frombuffer(key, np.uint8) if isinstance(key, bytes) else key, "the key")
    if stated.ndim != 1:
        raise InputError(f"the key must be one row of bytes, not of shape {stated.shape}")
    if key_bytes not in (None, len(stated)):
        raise InputError(f"the key has {len(stated)} bytes, not {key_bytes}; leave --key-bytes out")
    return stated


def _cipher(name: str | None, key_bytes: int | None, block_bytes: int | None) -> Algorithm | None:
    """None where it cannot be run."""
    if name is None and block_bytes is not None:
        return None
    cipher = named_algorithm(name)
    if cipher.is_custom:
        if block_bytes is None:
            raise InputError(f"{name} does not tell the length of its block; give it with --block-bytes")
        return None
    if block_bytes not in (None, cipher.block_bytes):
        raise InputError(f"a block of {name} has {cipher.block_bytes} bytes; for another cipher, leave --algorithm out")
    if key_bytes is not None and key_bytes not in cipher.key_lengths:
        raise InputError(
            f"a key of {name or 'aes'} has {' or '.join(map(str, cipher.key_lengths))} bytes, not {key_bytes}; "
            "for another cipher, give --algorithm or --block-bytes"
        )
    return replace(cipher, key_length=key_bytes or cipher.key_length)


def _checked(what: str, length: int | None, fewest: int) -> int:
    if length is None or not fewest <= length <= MOST_FIELD_BYTES:
        raise InputError(f"{what} must have {fewest} to {MOST_FIELD_BYTES:,} bytes, not {length}")
    return length


def _distinct_random(rng: np.random.Generator, count: int, width: int) -> ByteArray:
    table = rng.integers(0, 256, (count, width), np.uint8)
    while len(firsts := distinct_rows(table)[0]) < count:  # only short blocks meet by chance
        again = np.setdiff1d(np.arange(count), firsts)
        table[again] = rng.integers(0, 256, (len(again), width), np.uint8)
    return table
