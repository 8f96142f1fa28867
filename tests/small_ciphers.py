"""Simulated devices that run DES or PRESENT. Their ciphers work on lists of bits, and share only DES's S-boxes and
the places of its key bits with evelab."""

import numpy as np
from devices import INPUTS, NOISES, ODD_LEAKS, ORDINARY_LEAKS, Rig

import evelab
from evelab.algorithms import des

INITIAL = np.arange(64).reshape(8, 8)[::-1].T[[1, 3, 5, 7, 0, 2, 4, 6]].ravel()
EXPANSION = (4 * np.arange(8)[:, None] + np.arange(-1, 5)).ravel() % 32
P = np.array(list(bytes.fromhex("100714151d0c1c11010f171a05121f0a0208180e201b0309130d1e06160b0419"))) - 1
PRESENT_SBOX = np.array([12, 5, 6, 11, 9, 0, 10, 13, 3, 14, 15, 8, 4, 7, 1, 2], np.uint8)


def numbers(bits, width):
    """(traces, pieces) of so many bits each."""
    return (bits.reshape(len(bits), -1, width) @ (1 << np.arange(width))[::-1]).astype(np.uint8)


def nibbles(blocks):
    return numbers(np.unpackbits(blocks, axis=1), 4)


PRESENT = evelab.Target(
    "PRESENT",
    parts=16,
    guesses=16,
    value=lambda blocks, part, guess: PRESENT_SBOX[blocks[:, part // 2] >> 4 * (1 - part % 2) & 15 ^ guess],
    subkey=lambda keys, part: keys[:, part // 2] >> 4 * (1 - part % 2) & 15,
)


class DesRig(Rig):
    def __init__(self, seed, traces=2000, samples=40, noise=1.0, key_length=8, decrypts=False):
        super().__init__(seed, traces, samples, noise, key_length)
        self.plaintext, self.decrypts = self.bytes(8), decrypts

    def run(self):
        """For each round the bits of both halves before it, its S-boxes' inputs and outputs, and the new half."""
        keys = np.split(np.unpackbits(np.atleast_2d(self.key), axis=1), self.key.shape[-1] // 8, axis=1)
        stages = keys if len(keys) != 2 else [*keys, keys[0]]
        state, rounds = np.unpackbits(self.plaintext, axis=1)[:, INITIAL], []
        for stage, key in enumerate(stages[::-1] if self.decrypts else stages):
            left, right = np.split(state, 2, axis=1)
            for places in des.KEY_PLACES[:: -1 if self.decrypts != (stage == 1) else 1]:
                before = numbers(right[:, EXPANSION] ^ key[:, places - 1], 6)
                after = des.SBOXES[np.arange(8), before]
                new = left ^ np.unpackbits(after[:, :, None], axis=2)[:, :, 4:].reshape(-1, 32)[:, P]
                rounds.append({"left": left, "right": right, "before": before, "after": after, "new": new})
                left, right = right, new
            state = np.hstack([right, left])
        return rounds, np.packbits(state[:, np.argsort(INITIAL)], axis=1)

    def at(self, round):
        return self.run()[0][round - 1]

    @property
    def ciphertext(self):
        return self.run()[1]

    def clock(self, rounds):
        """Hardware: one sample a round, of the bits that change in both registers."""
        for sample, state in enumerate(self.run()[0][round - 1] for round in rounds):
            changes = (state["left"] ^ state["right"]).sum(axis=1) + (state["right"] ^ state["new"]).sum(axis=1)
            self.add(sample, changes.astype(float))


class PresentRig(Rig):
    def __init__(self, seed, traces=2000, samples=40, noise=1.0):
        super().__init__(seed, traces, samples, noise, key_length=10)
        self.plaintext = self.bytes(8)

    @property
    def keyed(self):
        return nibbles(self.plaintext ^ self.key[..., :8])

    @property
    def substituted(self):
        return PRESENT_SBOX[self.keyed]

    @property
    def ciphertext(self):
        """Any strong cipher's output looks the same to an attack on the first round."""
        return des.encrypt(self.plaintext, self.key[..., 2:])


class _Widened:
    """A rig with 8-byte texts, as the public leaks of the 16-byte devices see it: each text twice."""

    def __init__(self, rig):
        vars(self).update(vars(rig), plaintext=np.tile(rig.plaintext, 2), ciphertext=np.tile(rig.ciphertext, 2))
        self.key = np.tile(np.atleast_2d(rig.key)[0, :8], 2)

    add, leak, leak_shares, bytes = Rig.add, Rig.leak, Rig.leak_shares, Rig.bytes


def leak_public(rig, leak, gain):
    (ORDINARY_LEAKS | ODD_LEAKS)[leak](_Widened(rig), gain)


def clean_small_device(kind, seed):
    """As `devices.clean_device`, for a DesRig or a PresentRig."""
    rng = np.random.default_rng([seed, 1])
    rig, leaks = kind(seed, int(rng.integers(1600, 4000)), 32), ORDINARY_LEAKS | ODD_LEAKS
    inputs, leak, noise = (str(rng.choice(list(kinds))) for kinds in (INPUTS, leaks, NOISES))
    if leak == "another key's S-box" and "keys" in inputs:  # that would depend on the key
        inputs = "random"
    INPUTS[inputs](rig)
    leak_public(rig, leak, gain := float(np.exp(rng.uniform(np.log(0.1), np.log(5)))))
    rig.show_texts()
    NOISES[noise](rig)
    control = kind(seed + 1, 600, 16)
    control.key = rig.key[-1] if rig.key.ndim == 2 else rig.key
    control.leak(0, control.substituted if kind is PresentRig else control.at(1)["after"])
    return f"{leak} × {gain:.1f}; {inputs}; {noise}", leak in ORDINARY_LEAKS, rig.dataset(), control.dataset()
