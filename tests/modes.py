"""Captures of a cipher in a mode of operation, built block by block."""

import numpy as np

import evelab
from evelab.algorithms import aes, des

CIPHERS = {"aes": (aes, 16, 16), "aes256": (aes, 16, 32), "des": (des.cipher, 8, 8), "3des": (des.cipher, 8, 24)}


class Messages:
    """`inputs` and `outputs` are the block cipher's own. The messages are made in step with each other."""

    def __init__(self, mode, cipher="aes", messages=1, blocks=60, *, same_vector=False, little_endian=False, seed=0):
        self.rng = np.random.default_rng(seed)
        module, width, key_length = CIPHERS[cipher]
        self.key = self.rng.integers(0, 256, key_length, np.uint8)
        message = self.rng.integers(0, 256, (blocks, messages, width), np.uint8)
        state = self.rng.integers(0, 256, (1 if same_vector else messages, width), np.uint8).repeat(
            messages if same_vector else 1, axis=0
        )
        steps = []
        for index, block in enumerate(message):
            if mode == "CTR":
                counter = np.array([index + 200], "<u4" if little_endian else ">u4").view(np.uint8)
                state = state.copy()
                state[:, slice(4) if little_endian else slice(-4, None)] = counter
            entering = {"ECB": block, "CBC": block ^ state}.get(mode, state)
            leaving = module.encrypt(entering, self.key)
            sent = leaving if mode in ("ECB", "CBC") else leaving ^ block
            state = {"OFB": leaving, "CTR": state}.get(mode, sent)
            steps.append((block, sent, entering, leaving))
        in_rows = np.transpose(steps, (1, 2, 0, 3)).reshape(4, -1, width)
        self.message, self.cryptogram, self.inputs, self.outputs = in_rows

    def recorded(self, *leaks, **changes):
        """With noise, in which each column of each leak adds its weight to one sample."""
        traces = self.rng.normal(size=(len(self.message), 40))
        if leaks:
            weights = np.bitwise_count(np.hstack(leaks))
            traces[:, : weights.shape[1]] += weights - 4.0
        fields = {"plaintext": self.message, "ciphertext": self.cryptogram, "key": self.key} | changes
        return evelab.TraceSet(traces.astype(np.float32), **fields)

    @property
    def first_round(self):
        return aes.SBOX[self.inputs ^ self.key[:16]]

    @property
    def last_round(self):
        return aes.INVERSE_SBOX[self.outputs ^ aes.round_keys(self.key)[-1]]


def swapped(table):
    return table[..., np.arange(table.shape[-1]) ^ 3]


def words_reversed(table):
    return swapped(table)[..., ::-1]


def backwards(table):
    return table[..., ::-1]


def usual(table):
    return table
