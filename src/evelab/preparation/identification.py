"""Telling the algorithm from the key's length and the texts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.catalogue import BUILT_IN, named_algorithm
from evelab.core.arrays import evenly_spaced
from evelab.traces.dataset import TraceSet

COMPARED_ROWS = 20_000
NEARLY_ALL = 0.98
"""A few texts may have been garbled on their way; they weaken no test."""


@dataclass(frozen=True)
class Identification:
    algorithm: Algorithm
    swaps_texts: bool
    """Whether the field `ciphertext` holds what went into the device."""
    matching: float | None
    """The share of the texts that fit the stated key, in the worst set; None where that cannot be checked."""
    direction_known: bool

    @property
    def key_confirmed(self) -> bool:
        return self.matching is not None and self.matching >= NEARLY_ALL

    def oriented(self, data: TraceSet) -> TraceSet:
        """The set with what went in as its `plaintext`, and without a text that was never filled in."""
        fields = data.fields
        if self.matching is None and _blank_output(data):
            del fields["ciphertext"]
        if self.swaps_texts:
            other = {"plaintext": "ciphertext", "ciphertext": "plaintext"}
            fields = {other.get(name, name): values for name, values in fields.items() if name != "labels"}
        return TraceSet(data.traces, **fields)


def identify(sets: Sequence[TraceSet], name: str | None) -> Identification:
    """
    Args:
        name: the algorithm that the user named, if any.
    """
    found = _identified(sets, named_algorithm(name), is_named=name is not None)
    if name is None and not found.matching:
        others = (_identified(sets, algorithm, is_named=False) for algorithm in list(BUILT_IN.values())[1:])
        return next((other for other in others if other.matching), found)
    return found


def _identified(sets: Sequence[TraceSet], algorithm: Algorithm, *, is_named: bool) -> Identification:
    lengths = {part.key.shape[1] for part in sets if part.key is not None}
    if len(lengths) == 1 and min(lengths) in algorithm.key_lengths:
        algorithm = replace(algorithm, key_length=min(lengths))
    stated = matching_share(sets, algorithm)
    opposite = matching_share(sets, algorithm.reversed)
    if stated is None or opposite is None:
        only_ciphertexts = sets[0].plaintext is None and sets[0].ciphertext is not None
        return Identification(algorithm, algorithm.decrypts and only_ciphertexts, None, is_named)
    if opposite <= stated:
        return Identification(algorithm, False, stated, True)
    # A file may name its texts by what they are, or by which went in.
    if not is_named:
        return Identification(algorithm.reversed, False, opposite, True)
    return Identification(algorithm, True, opposite, True)


def matching_share(sets: Sequence[TraceSet], algorithm: Algorithm) -> float | None:
    """Of the rows, those whose key turns `plaintext` into `ciphertext`."""
    shares = []
    for part in sets:
        if part.plaintext is None or part.ciphertext is None or part.key is None or _blank_output(part):
            continue
        whole_blocks = part.plaintext.shape[1] == part.ciphertext.shape[1] == algorithm.block_bytes
        if whole_blocks and part.key.shape[1] in algorithm.key_lengths:
            rows = evenly_spaced(len(part), COMPARED_ROWS)
            computed = algorithm.run(part.plaintext[rows], part.key[rows])
            shares.append(float(np.mean((computed == part.ciphertext[rows]).all(axis=1))))
    return min(shares, default=None)


def _blank_output(data: TraceSet) -> bool:
    if data.plaintext is None or data.ciphertext is None:
        return False
    return bool(not data.ciphertext.any() and np.ptp(data.plaintext, axis=0).any())
