"""AES as an algorithm under evaluation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from evelab.algorithms.aes import cipher
from evelab.algorithms.aes.states import states_of
from evelab.algorithms.aes.targets import TARGETS, ByteTarget
from evelab.algorithms.aes.trials import fitting_keys
from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.alive import Lifetimes
from evelab.algorithms.candidates import Candidate
from evelab.algorithms.enumeration import KeySpace, Runs, best_keys
from evelab.algorithms.target import Target
from evelab.algorithms.values import computed
from evelab.algorithms.variable import added, columns
from evelab.core.arrays import Array, ByteArray, FloatArray
from evelab.core.bits import VALUES

_TEXT = columns("plaintext", cipher.BLOCK_BYTES)
_KEY = columns("key", cipher.BLOCK_BYTES)


@dataclass(frozen=True)
class Aes(Algorithm):
    key_length: int = 16

    block_bytes = cipher.BLOCK_BYTES
    key_lengths = cipher.KEY_LENGTHS
    part_name = "byte"
    usual_targets = ("first-round", "last-round", "last-round-value")
    other_targets = ("first-round-distance", "last-round-distance")
    masked_targets = ("first-round", "last-round-value")

    @property
    def name(self) -> str:
        return f"AES-{8 * self.key_length} {'decryption' if self.decrypts else 'encryption'}"

    @property
    def rounds(self) -> int:
        return cipher.round_count(self.key_length)

    @property
    def named_targets(self) -> Mapping[str, Target]:
        return TARGETS[self.decrypts]

    def run(self, inputs: ByteArray, key: ByteArray) -> ByteArray:
        return cipher.decrypt(inputs, key) if self.decrypts else cipher.encrypt(inputs, key)

    def own_candidates(self) -> Iterable[Candidate]:
        return states_of(self.key_length, decrypts=self.decrypts).candidates(self.named_targets)

    @property
    def lifetimes(self) -> Lifetimes:
        return states_of(self.key_length, decrypts=self.decrypts).lifetimes

    def needed_parts(self, target: Target) -> list[Array]:
        if not isinstance(target, ByteTarget) or (target.is_custom and self.key_length > self.block_bytes):
            return []
        needed = np.arange(2 * self.block_bytes).reshape(2, -1) < self.key_length
        return [parts[::-1] if target.ends_schedule else parts for parts in needed if parts.any()]

    def next_attack(self, target: Target, blocks: ByteArray, scores: Sequence[FloatArray]) -> tuple[Target, ByteArray]:
        assert isinstance(target, ByteTarget)
        keyed = added(_TEXT, _KEY)
        if target.ends_schedule:
            entering = cipher.substituted(cipher.unshifted(keyed), cipher.INVERSE_SBOX)
            state = list(cipher.unmixed(entering))
        else:
            entering = cipher.substituted(cipher.shifted(keyed))
            state = list(cipher.mixed(entering))
        if target.overlay is not None:
            target = target.with_overlay(target.overlay + self.block_bytes)
            state += entering
        return target, computed(state, plaintext=blocks, key=scores[0].argmax(axis=1).astype(np.uint8))

    def likely_keys(self, target: Target, scores: Sequence[FloatArray], count: int) -> ByteArray:
        assert isinstance(target, ByteTarget)
        if len(scores) < len(needed := self.needed_parts(target)):
            return self.no_keys()
        guesses = best_keys(_needed_scores(scores, needed), count)
        if not target.ends_schedule:
            return guesses
        return cipher.key_from_schedule_end(_schedule_end(guesses))

    def key_space(self, target: Target, scores: Sequence[FloatArray]) -> KeySpace | None:
        assert isinstance(target, ByteTarget)
        if len(scores) < len(needed := self.needed_parts(target)):
            return None
        terms = _terms(self.key_length, ends_schedule=target.ends_schedule)
        return KeySpace(list(_needed_scores(scores, needed)), terms, partial(self._trial, target.ends_schedule))

    def _trial(self, ends_schedule: bool, runs: Runs, given: ByteArray, output: ByteArray) -> ByteArray:
        plaintext, ciphertext = (output, given) if self.decrypts else (given, output)
        return fitting_keys(runs, plaintext, ciphertext, ends_schedule=ends_schedule)

    def subkeys_of(self, target: Target, key: ByteArray) -> list[ByteArray]:
        assert isinstance(target, ByteTarget)
        keys = cipher.round_keys(key)
        if target.ends_schedule:
            return [keys[-1], computed(cipher.unmixed(_KEY), key=keys[-2])]
        return [keys[0], keys[1]]


def _needed_scores(scores: Sequence[FloatArray], needed: Sequence[Array]) -> FloatArray:
    return np.vstack([table[parts] for table, parts in zip(scores, needed, strict=False)])


def _schedule_end(guesses: ByteArray) -> ByteArray:
    """From (keys, key length) guesses: at the last round key, and then at the one before it as it is attacked."""
    last, unmixed = np.hsplit(guesses, [cipher.BLOCK_BYTES])
    if not (width := unmixed.shape[1]):
        return last
    return np.hstack([computed(cipher.mixed(_KEY[:width]), key=unmixed), last])


@cache
def _terms(key_length: int, *, ends_schedule: bool) -> list[ByteArray]:
    alone = [VALUES[:, None] * place for place in np.eye(key_length, dtype=np.uint8)]
    return list(map(_schedule_end, alone)) if ends_schedule else alone
