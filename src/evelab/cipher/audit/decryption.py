"""Whether Bob gets the message back, and whether anybody could."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from evelab.cipher.audit.chosen import Sweep
from evelab.cipher.audit.source import Source, fingerprints
from evelab.core.arrays import Array, ByteArray
from evelab.core.errors import InputError

ROUND_TRIPS = 20_000


@dataclass(frozen=True)
class Collision:
    """Two messages that give the same ciphertext under the same key, so that nobody can decrypt both."""

    messages: ByteArray
    """(2, bits)"""
    key: ByteArray
    constant: bool
    """Whether all messages that were tried under that key gave this one ciphertext."""


@dataclass(frozen=True)
class RoundTrip:
    examples: int
    messages_wrong: float
    """The share of messages with any bit wrong."""
    bits_wrong: float
    """In one message."""


def find_collision(source: Source, swept: Sweep) -> Collision | None:
    """Among the swept messages under one key, or between messages that differ in one bit under many keys."""
    for key, ciphertext in zip(swept.keys, swept.ciphertexts, strict=True):
        prints = fingerprints(ciphertext)
        order = np.argsort(prints)
        pairs = np.array([order[:-1], order[1:]])[:, prints[order[:-1]] == prints[order[1:]]]
        clashes = _clashes(swept.messages[pairs], ciphertext[pairs])
        if len(clashes):
            return Collision(swept.messages[pairs[:, clashes[0]]], key, bool((ciphertext == ciphertext[0]).all()))
    first = source.messages(8192)
    keys = source.keys(8192)
    messages = np.array([first, first ^ np.eye(source.bits, dtype=np.uint8)[np.arange(len(first)) % source.bits]])
    clashes = _clashes(messages, np.array([source.encrypt(own, keys) for own in messages]))
    return Collision(messages[:, clashes[0]], keys[clashes[0]], False) if len(clashes) else None


def _clashes(messages: ByteArray, ciphertexts: Array) -> Array:
    return np.flatnonzero((messages[0] != messages[1]).any(axis=1) & (ciphertexts[0] == ciphertexts[1]).all(axis=1))


def round_trip(source: Source, swept: Sweep, decrypt: Callable[[Any, Any], Any]) -> RoundTrip:
    """Decrypt random messages under random keys, the swept ones, and some under the keys of all zeros and all ones."""
    messages = np.vstack([source.messages(ROUND_TRIPS), swept.messages])
    keys = source.keys(len(messages))
    keys[:16] = 0
    keys[16:32] = 1
    read = np.asarray(decrypt(source.encrypt(messages, keys), keys.astype(np.int64)))
    if read.shape != messages.shape:
        raise InputError(f"decrypt must return the messages' bits, of shape {messages.shape}, not {read.shape}")
    wrong = (read != messages).sum(axis=1)
    return RoundTrip(len(messages), float(np.mean(wrong > 0)), float(wrong.mean()))
