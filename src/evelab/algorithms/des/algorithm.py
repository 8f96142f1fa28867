"""DES and triple DES as algorithms under evaluation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.alive import Lifetimes
from evelab.algorithms.candidates import Candidate
from evelab.algorithms.des import cipher
from evelab.algorithms.des.states import states_of
from evelab.algorithms.des.targets import TARGETS, DesTarget
from evelab.algorithms.des.trials import fitting_keys
from evelab.algorithms.enumeration import KeySpace, Runs, best_keys
from evelab.algorithms.target import Target
from evelab.algorithms.values import computed
from evelab.algorithms.variable import columns
from evelab.core.arrays import Array, ByteArray, FloatArray

STAGE_ATTACKS = 2
"""One round key leaves 8 bits of a stage's key open, and the next holds them all."""
TRIES_A_ROUND_KEY = 64
"""Of a count of keys to try, so many pay for a round key's 256."""
PARITY = 1


@dataclass(frozen=True)
class Des(Algorithm):
    key_length: int = 8
    stage: int = 0
    """From 0: the one whose first round is attacked from the input."""

    block_bytes = cipher.BLOCK_BYTES
    key_lengths = cipher.KEY_LENGTHS
    part_name = "S-box"
    usual_targets = ("first-round", "first-round-distance", "last-round", "last-round-value")
    other_targets = ("first-round-half", "last-round-half")
    masked_targets = ("first-round", "last-round-value")

    @property
    def name(self) -> str:
        cipher = {8: "DES", 16: "two-key triple DES", 24: "triple DES"}[self.key_length]
        return f"{cipher} {'decryption' if self.decrypts else 'encryption'}"

    @property
    def rounds(self) -> int:
        return cipher.STAGE_ROUNDS * (1 if self.key_length == cipher.BLOCK_BYTES else 3)

    @property
    def named_targets(self) -> Mapping[str, Target]:
        return TARGETS[self.decrypts]

    def round_of(self, target: Target) -> int | None:
        stage = target.stage if isinstance(target, DesTarget) else 0
        return 1 + stage * cipher.STAGE_ROUNDS if target.field == "plaintext" else self.rounds

    def aimed_at(self, target: Target) -> Algorithm:
        return replace(self, stage=_des_target(target).stage)

    def run(self, inputs: ByteArray, key: ByteArray) -> ByteArray:
        return cipher.decrypt(inputs, key) if self.decrypts else cipher.encrypt(inputs, key)

    def own_candidates(self) -> Iterable[Candidate]:
        attacked = {
            (self.round_of(target) or 1, target.kind): target
            for target in TARGETS[self.decrypts].values()
            if target.field == "ciphertext" or target.stage == self.stage
        }
        return states_of(self.key_length, decrypts=self.decrypts).candidates(attacked)

    @property
    def lifetimes(self) -> Lifetimes:
        return states_of(self.key_length, decrypts=self.decrypts).lifetimes

    def variants(self, *, length_known: bool, direction_known: bool) -> list[Self]:
        """An attack on an outer round is the same in both directions."""
        lengths = super().variants(length_known=length_known, direction_known=direction_known)
        return [one for length in lengths for one in ([length] if direction_known else [length, length.reversed])]

    def needed_parts(self, target: Target) -> list[Array]:
        if not isinstance(target, DesTarget) or target.stage:
            return []
        return [np.ones(cipher.BOXES, bool)] * (STAGE_ATTACKS * self.key_length // cipher.BLOCK_BYTES)

    def next_attack(self, target: Target, blocks: ByteArray, scores: Sequence[FloatArray]) -> tuple[Target, ByteArray]:
        for stage, key in enumerate(self._settled_stages(target, scores)):
            keys = cipher.key_schedule(cipher.BLOCK_BYTES, decrypts=_decrypts(target, stage))
            blocks = computed(cipher.text_after(keys), plaintext=blocks, key=key)
        if len(scores) % STAGE_ATTACKS:
            round_key = scores[-1].argmax(axis=1).astype(np.uint8)
            return target, computed(cipher.text_after([columns("key", cipher.BOXES)]), plaintext=blocks, key=round_key)
        return _des_target(target).after_stage(computed(keys[-1], key=key)), blocks

    def _settled_stages(self, target: Target, scores: Sequence[FloatArray]) -> list[ByteArray]:
        stages = range(len(scores) // STAGE_ATTACKS)
        return [_stage_keys(target, stage, scores[STAGE_ATTACKS * stage :], 1)[0] for stage in stages]

    def likely_keys(self, target: Target, scores: Sequence[FloatArray], count: int) -> ByteArray:
        last = self.key_length // cipher.BLOCK_BYTES - 1
        earlier = scores[: STAGE_ATTACKS * last]
        last_stage = scores[STAGE_ATTACKS * last :]
        if not last_stage or (len(last_stage) < STAGE_ATTACKS and count < 256):
            return self.no_keys()
        tried = _stage_keys(target, last, last_stage, max(count // TRIES_A_ROUND_KEY, 1))
        return _joined(target, self._settled_stages(target, earlier), tried)

    def key_space(self, target: Target, scores: Sequence[FloatArray]) -> KeySpace | None:
        """Of the last stage that has a key of its own: one round key, and the eight bits that it leaves open."""
        last = self.key_length // cipher.BLOCK_BYTES - 1
        if len(scores) <= STAGE_ATTACKS * last:
            return None
        round = _attacked_rounds(target, last)[0]
        guesses = np.arange(self.guesses, dtype=np.uint8)[:, None]
        terms = [cipher.keys_with(guesses * place, round)[:, 0] for place in np.eye(cipher.BOXES, dtype=np.uint8)]
        terms.append(cipher.keys_with(np.zeros(cipher.BOXES, np.uint8), round))
        settled = self._settled_stages(target, scores[: STAGE_ATTACKS * last])
        by_part = [*scores[STAGE_ATTACKS * last], np.zeros(len(terms[-1]))]
        return KeySpace(by_part, terms, partial(_trial, target, settled))

    def subkeys_of(self, target: Target, key: ByteArray) -> list[ByteArray]:
        keys = cipher.key_schedule(key.shape[-1], decrypts=_des_target(target).backwards)
        return [
            computed(parts, key=key) for round, parts in enumerate(keys) if round % cipher.STAGE_ROUNDS < STAGE_ATTACKS
        ]

    def same_key(self, first: ByteArray, second: ByteArray) -> bool:
        return np.array_equal(first | PARITY, second | PARITY)


def _des_target(target: Target) -> DesTarget:
    assert isinstance(target, DesTarget)
    return target


def _decrypts(target: Target, stage: int) -> bool:
    """Whether a stage, counted and run inwards from the target's text, is a decryption."""
    return _des_target(target).backwards != (stage == 1)


def _attacked_rounds(target: Target, stage: int) -> tuple[int, int]:
    return (cipher.STAGE_ROUNDS, cipher.STAGE_ROUNDS - 1) if _decrypts(target, stage) else (1, 2)


def _joined(target: Target, settled: Sequence[ByteArray], tried: ByteArray) -> ByteArray:
    """Cipher keys, from the earlier stages' keys and (keys, 8) of the last."""
    keys = np.broadcast_arrays(*settled, tried)
    return np.hstack(keys[::-1] if _des_target(target).backwards and len(keys) == 3 else keys)


def _trial(target: Target, settled: Sequence[ByteArray], runs: Runs, given: ByteArray, output: ByteArray) -> ByteArray:
    """The stages whose keys are settled are taken off the texts, which leaves a single DES."""
    near, far = (given, output) if target.field == "plaintext" else (output, given)
    for stage, key in enumerate(settled):
        near = Des(decrypts=_decrypts(target, stage)).run(near, key)
    if len(settled) == 1:  # the third stage has the first one's key
        far = Des(decrypts=not _decrypts(target, 0)).run(far, settled[0])
    plaintext, ciphertext = (far, near) if _decrypts(target, len(settled)) else (near, far)
    return _joined(target, settled, cipher.with_parity(fitting_keys(runs, plaintext, ciphertext)))


def _stage_keys(target: Target, stage: int, scores: Sequence[FloatArray], round_keys: int) -> ByteArray:
    """(keys, 8) for so many of the likeliest first round keys; the second round's scores order those of the best."""
    first, second = _attacked_rounds(target, stage)
    keys = cipher.keys_with(best_keys(scores[0], round_keys), first)
    if len(scores) > 1:
        totals = np.take_along_axis(scores[1], cipher.subkeys(keys[0], second).T, axis=1).sum(axis=0)
        keys[0] = keys[0, np.argsort(-totals, kind="stable")]
    return keys.reshape(-1, cipher.BLOCK_BYTES)
