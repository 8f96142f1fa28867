"""What is known of each trace, from which every intermediate value follows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.states import States
from evelab.core.arrays import Array, ByteArray, IndexArray
from evelab.core.bits import VALUES
from evelab.preparation.sets import row_numbers
from evelab.traces.dataset import TraceSet

RARE_KEY_SHARE = 0.01
VARYING_SHARE = 0.2
"""Where so many traces have a rare key, a text XOR the key no longer looks like the text."""


@dataclass(frozen=True)
class Population:
    """Arrays hold their bytes first and their traces last."""

    algorithm: Algorithm
    inputs: ByteArray
    outputs: ByteArray
    """Computed from the inputs; empty where only a part of the input or the key is known."""
    round_keys: Array
    """(round keys, parts, distinct keys)"""
    key_numbers: IndexArray
    masks: ByteArray

    @classmethod
    def of(cls, sets: Sequence[TraceSet], algorithm: Algorithm) -> Self:
        keys = [part.key for part in sets if part.key is not None]
        texts = [
            algorithm.inputs_of(part.plaintext, part.ciphertext, key) for part, key in zip(sets, keys, strict=True)
        ]
        whole = {key.shape[1] for key in keys} == {algorithm.key_length}
        whole &= {text.shape[1] for text in texts} == {algorithm.block_bytes}
        inputs, key = map(np.concatenate, (texts, keys)) if whole else algorithm.first_round_only(texts, keys)
        numbers = np.zeros(len(key), np.intp)
        if (key != key[0]).any():
            numbers = row_numbers(np.ascontiguousarray(key).view(np.uint8))
        distinct = key[np.unique(numbers, return_index=True)[1]]
        outputs = algorithm.run(inputs, key if len(distinct) > 1 else distinct) if whole else inputs[:, :0]
        round_keys = algorithm.round_keys(distinct) if whole else distinct.T[None]
        return cls(algorithm, inputs.T.copy(), outputs.T.copy(), round_keys, numbers, inputs.T[:0])

    def __len__(self) -> int:
        return len(self.key_numbers)

    def take(self, rows: IndexArray | slice) -> Self:
        inputs, outputs, masks = (
            np.ascontiguousarray(array[:, rows]) for array in (self.inputs, self.outputs, self.masks)
        )
        return replace(self, inputs=inputs, outputs=outputs, key_numbers=self.key_numbers[rows], masks=masks)

    @property
    def key_count(self) -> int:
        return int(self.round_keys.shape[-1])

    @property
    def known_width(self) -> int | None:
        """How many bytes of the input and the key are known, if not all."""
        return None if len(self.outputs) else len(self.inputs)

    @cached_property
    def states(self) -> States:
        return self._states_under(self.round_keys[:, :, None], self.key_numbers)

    def decoy_states(self, count: int, rng: np.random.Generator) -> States:
        """Under `count` sets of independent random round keys, which change where the true key does."""
        present, numbers = np.unique(self.key_numbers, return_inverse=True)
        shape = (*self.round_keys.shape[:2], count, len(present))
        guesses, kind = self.algorithm.guesses, self.round_keys.dtype
        if guesses == len(VALUES):
            return self._states_under(np.frombuffer(rng.bytes(int(np.prod(shape))), kind).reshape(shape), numbers)
        return self._states_under(rng.integers(0, guesses, shape, kind), numbers)

    def _states_under(self, round_keys: Array, numbers: IndexArray) -> States:
        @cache
        def round_key(round: int) -> Array:
            keys: Array = round_keys[round]
            return keys if keys.shape[-1] == 1 else keys.take(numbers, axis=-1)

        return self.algorithm.states(self.inputs[:, None], self.outputs[:, None], round_key, self.masks[:, None])

    @cached_property
    def has_rare_key(self) -> Array:
        counts = np.bincount(self.key_numbers)
        return np.asarray(counts[self.key_numbers] <= max(RARE_KEY_SHARE * len(self), 1))

    @cached_property
    def keys_vary(self) -> bool:
        return bool(self.has_rare_key.mean() >= VARYING_SHARE)

    @cached_property
    def under_commonest_key(self) -> IndexArray:
        return np.flatnonzero(self.key_numbers == np.bincount(self.key_numbers).argmax())

    @cached_property
    def varying_bytes(self) -> IndexArray:
        return np.flatnonzero(np.ptp(self.inputs, axis=1))

    @cached_property
    def inputs_are_varied(self) -> bool:
        """Whether each byte of the input is spread over a hundred values or more."""
        shares = [np.bincount(values) / len(self) for values in self.inputs]
        return all(np.square(share).sum() < 0.01 for share in shares)


class Repeats:
    """The traces that share an input. They are one observation, since they share whatever else it leaks."""

    def __init__(self, population: Population) -> None:
        keys = population.key_numbers.astype(np.uint32)[:, None].view(np.uint8)
        self.numbers = row_numbers(np.hstack([population.inputs.T, keys]))
        self.counts = np.bincount(self.numbers)
        self.firsts = np.unique(self.numbers, return_index=True)[1]
        self.exist = len(self.counts) < len(self.numbers)

    def averaged(self, values: Array) -> Array:
        """(inputs,) from (traces,)"""
        return np.asarray(np.bincount(self.numbers, values) / self.counts, np.float32) if self.exist else values

    def spread(self, weights: Array) -> Array:
        """(traces,) weights that average each input's traces, from (inputs,) weights."""
        return np.asarray((weights / self.counts)[self.numbers], np.float32) if self.exist else weights
