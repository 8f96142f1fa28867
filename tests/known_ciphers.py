"""Ciphers whose right audit is known, each as (encrypt, bits, key bits)."""

import itertools

import numpy as np

TABLE = np.random.default_rng(1).permutation(1 << 16)
SBOX = np.random.default_rng(2).permutation(256)


def numbers(bits, width=16):
    return bits.reshape(len(bits), -1, width) @ (1 << np.arange(width))


def digits(values, width=16):
    return (values[..., None] >> np.arange(width) & 1).reshape(len(values), -1)


def mixed(bits):
    """A fixed permutation of each 16 bits."""
    return digits(TABLE[numbers(bits)])


def rotation(width, seed=3):
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(width, width)))[0]


def noise(like, deviation):
    return _NOISE.normal(0, deviation, like.shape)


_NOISE, _CALLS = np.random.default_rng(4), itertools.count()


def biased_parity(*places):
    def encrypt(message, key):
        pad = key[:, :-2].copy()
        pad[:, places[0]] = key[:, places[1:]].sum(axis=1) % 2 ^ key[:, -1] & key[:, -2]
        return message ^ pad

    return encrypt


def idle_keys(one_in):
    return lambda m, k: np.where(TABLE[numbers(k[:, :16])] < (1 << 16) // one_in, mixed(m), m ^ k)


def zero_sum_key(message, key):
    pad = numbers(key, 16) % 251
    pad[:, 0] = -pad[:, 1:].sum(axis=1)
    return (numbers(message, 4) + pad) % 251


def odd(bits, *places):
    return bits[:, places].sum(axis=1, keepdims=True) % 2


WEAK = {
    "no key": (lambda m, k: mixed(m), 16, 16),
    "no key, long": (lambda m, k: mixed(m), 64, 128),
    "one key in 65,536 is drawn twice": (lambda m, k: mixed(m) ^ digits(np.maximum(numbers(k), 1)), 16, 16),
    "a block cipher with a short key": (lambda m, k: mixed(mixed(m ^ k) ^ k), 16, 16),
    "a block cipher with 20 key bits": (lambda m, k: mixed(mixed(m ^ k[:, :16]) ^ k[:, 4:]), 16, 20),
    "24 of 64 key bits are used": (
        lambda m, k: mixed(mixed(m ^ k[:, np.r_[:24, :8]]) ^ k[:, np.r_[8:24, :16]]),
        32,
        64,
    ),
    "one message is sent in the clear": (lambda m, k: np.where(numbers(m) == 0x5A17, m, m ^ k), 16, 16),
    "one message is sent in the clear, long key": (lambda m, k: np.where(numbers(m) == 77, m, m ^ k[:, :16]), 16, 40),
    "one message raises a flag": (lambda m, k: np.hstack([m ^ k, numbers(m) == 4321]), 16, 16),
    "one message raises a flag, long key": (lambda m, k: np.hstack([m ^ k[:, :16], numbers(m) == 4321]), 16, 32),
    "the key is sent along, long": (lambda m, k: np.hstack([mixed(m) ^ k, k]), 64, 64),
    "the key is sent along a block cipher": (lambda m, k: np.hstack([mixed(mixed(m ^ k) ^ k[:, ::-1]), k]), 64, 64),
    "the key is sent along as integers": (lambda m, k: numbers(np.hstack([mixed(mixed(m ^ k) ^ k), k]), 32), 32, 32),
    "m + 2k in 48 bits": (lambda m, k: (numbers(m, 48) + 2 * numbers(k, 48)) % 2**48, 48, 48),
    "m + 3k": (lambda m, k: (numbers(m, 32) + 3 * numbers(k, 40)) % (3 << 38), 32, 40),
    "a sum without a modulus": (lambda m, k: numbers(mixed(m), 32) + numbers(k, 32), 32, 32),
    "a product by an odd key": (lambda m, k: numbers(mixed(m), 16) * (numbers(k, 16) | 1) % 65536, 32, 32),
    "a biased XOR of 3 of 64 bits": (biased_parity(5, 29, 60), 64, 66),
    "a biased XOR of 3 of 128 bits": (biased_parity(5, 70, 121), 128, 130),
    "a biased XOR of 4 of 32 bits": (biased_parity(1, 12, 20, 30), 32, 34),
    "a biased XOR of 8 of 16 bits, long key": (lambda m, k: biased_parity(*range(0, 16, 2))(m, k[:, :18]), 16, 32),
    "a key of even parity, after a table": (lambda m, k: mixed(m) ^ k ^ np.roll(k, 1, axis=1), 64, 64),
    "one key in 100 does nothing, long": (idle_keys(100), 64, 64),
    "one key in 500 does nothing, long": (idle_keys(500), 32, 32),
    "two S-boxes share a key byte": (lambda m, k: SBOX[numbers(m ^ k[:, np.r_[:56, 8:16]], 8)], 64, 64),
    "two words share a key": (lambda m, k: (numbers(m) // 2 + numbers(k)[:, [0, 1, 2, 0]]) % 65521, 64, 64),
    "the key's digits sum to zero": (zero_sum_key, 32, 128),
    "the key only reorders the bits": (lambda m, k: np.take_along_axis(m, np.argsort(numbers(k, 4)), 1), 32, 128),
    "the norm shows an XOR, long": (lambda m, k: (2 * (m ^ k) - 1) * (1 + 0.01 * odd(m, 3, 9, 20, 31)), 32, 32),
    "the norm shows an XOR, in noise": (
        lambda m, k: (2 * (m ^ k) - 1) @ rotation(16) * (1 + 0.03 * odd(m, 0, 1)) + noise(m, 0.3),
        16,
        16,
    ),
    "the noise shows an XOR": (lambda m, k: (m ^ k) + noise(m, 0.05) * (1 + 0.2 * odd(m, 2, 3, 5, 7)), 16, 16),
    "a faint XOR in rotated floats": (lambda m, k: np.hstack([m ^ k, 1e-4 * odd(m, 1, 2)]) @ rotation(33), 32, 32),
    "a leak in the eleventh decimal": (lambda m, k: (m ^ k) + 1e-11 * odd(m, 1, 2, 3, 4), 16, 16),
    "a checksum of the message": (lambda m, k: np.hstack([m ^ k, TABLE[numbers(m)].sum(1, keepdims=True) % 7]), 64, 64),
}
SOUND = {
    "a pad of one bit": (lambda m, k: m ^ k, 1, 1),
    "a pad of booleans": (lambda m, k: m != k, 7, 7),
    "a long pad": (lambda m, k: m ^ k, 128, 128),
    "a pad with spare key bits": (lambda m, k: m ^ k[:, :16], 16, 20),
    "a pad as one 64-bit integer": (lambda m, k: np.packbits(m ^ k, axis=1).view(np.uint64), 64, 64),
    "a sum modulo 65,536": (lambda m, k: (numbers(m) + numbers(k)) % 65536, 16, 16),
    "a sum of signed bytes": (lambda m, k: (numbers(m, 8) + numbers(k, 8)).astype(np.int8), 32, 32),
    "a table before and after a pad": (lambda m, k: mixed(mixed(m) ^ k), 32, 32),
    "a pad in rotated floats": (lambda m, k: (2.0 * (m ^ k) - 1) @ rotation(17), 17, 17),
    "a pad in rotated short floats": (lambda m, k: np.float32(m ^ k) @ np.float32(rotation(13)), 13, 13),
    "a pad with signed zeros": (lambda m, k: (m - k) * (2.0 * m - 1), 8, 8),
    "a turn of a circle, rounded": (
        lambda m, k: np.hstack([f(2 * np.pi * (numbers(m) + numbers(k)) / 65536) for f in (np.cos, np.sin)]),
        16,
        16,
    ),
    "a pad in noise": (lambda m, k: (m ^ k) + noise(m, 0.1), 16, 16),
    "a pad in seeded noise": (lambda m, k: (m ^ k) + np.random.default_rng(0).normal(0, 0.1, m.shape), 16, 16),
    "a pad with a rare random flag": (lambda m, k: np.hstack([m ^ k, noise(m[:, :1], 1) > 3.9]), 16, 16),
    "a float pad with a rare random flag": (lambda m, k: np.hstack([m ^ k, noise(m[:, :1], 1) > 3.9]) / 3, 16, 16),
    "a pad with a counter": (lambda m, k: np.column_stack([m ^ k, np.full(len(m), next(_CALLS))]), 16, 16),
    "a pad with a nonce": (lambda m, k: np.hstack([m ^ k ^ mixed(n := (noise(m, 1) > 0).astype(int)), n]), 16, 16),
    "a pad sent twice": (lambda m, k: np.hstack([m ^ k, m ^ k, np.ones_like(m)]), 24, 24),
    "spare key bits are sent along": (lambda m, k: np.hstack([m ^ k[:, :32], k[:, 32:]]), 32, 48),
    "a biased pad under a fair one": (lambda m, k: m ^ k[:, :8] ^ k[:, 8:16] & k[:, 16:], 8, 24),
}


def random_sound_cipher(seed):
    """A table, a fair pad by XOR or by a sum, another table, and one of several ways to write the result."""
    rng = np.random.default_rng(seed)
    width, words, spare = rng.choice([2, 4, 8]), rng.choice([1, 2, 2, 2, 3, 4]), rng.choice([0, 0, 2, 8])
    bits, (before, after) = int(width * words), (rng.permutation(1 << width) for _ in range(2))
    combine, turn, levels = (np.add, np.bitwise_xor)[seed % 2], rotation(bits, seed), rng.normal(size=1 << width)
    forms = [
        lambda sent: sent,
        lambda sent: digits(sent, width),
        lambda sent: digits(sent, width) @ turn,
        lambda sent: np.tanh(digits(sent, width) @ turn).astype(np.float32),
        lambda sent: levels[sent],
        lambda sent: levels[sent] + rng.normal(0, 0.2, sent.shape),
        lambda sent: np.hstack([digits(sent, width), sent.sum(axis=1, keepdims=True)]),
    ]

    def encrypt(message, key):
        padded = combine(before[numbers(message, width)], numbers(key[:, :bits], width)) % (1 << width)
        return forms[seed // 2 % len(forms)](after[padded])

    return encrypt, bits, bits + int(spare)
