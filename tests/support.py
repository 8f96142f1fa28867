"""Small devices for tests, written apart from the simulator."""

import numpy as np

import evelab
from evelab.algorithms.aes import SBOX, encrypt
from evelab.core.bits import HAMMING_WEIGHT
from evelab.preparation.design import Design
from evelab.preparation.executions import Executions

KEY = np.frombuffer(bytes.fromhex("2b7e151628aed2a6abf7158809cf4f3c"), np.uint8)


def random_bytes(rng, *shape):
    return rng.integers(0, 256, shape, np.uint8)


def leaking(rng, *values, noise=1.0, samples=24):
    """Noise, with the Hamming weight of each value added at samples 3, 6, 9 and so on."""
    traces = rng.normal(0, noise, (len(values[0]), samples))
    for place, value in enumerate(values, 1):
        traces[:, 3 * place] += HAMMING_WEIGHT[value]
    return traces


def capture(rng, count, leak, key=KEY, plaintext=None, **options):
    """`leak` is given byte 0's plaintext, secret and mask, and returns the values that leak."""
    plaintext = random_bytes(rng, count, 16) if plaintext is None else plaintext
    masks = random_bytes(rng, count, 3)
    values = leak(plaintext[:, 0], SBOX[plaintext[:, 0] ^ key[..., 0]], masks[:, 1])
    return evelab.TraceSet(leaking(rng, *values, **options), plaintext, key, encrypt(plaintext, key), masks)


def masked(plaintext, secret, mask):
    return plaintext, mask, secret ^ mask


def unmasked(plaintext, secret, mask):
    return plaintext, secret


def only_plaintext(plaintext, secret, mask):
    return (plaintext,)


def dataset(rng, leak, profiling=4000, attack=2000, **options):
    return evelab.Dataset(capture(rng, profiling, leak, **options), capture(rng, attack, leak, **options))


def without(data, *names):
    return evelab.TraceSet(data.traces, **{name: values for name, values in data.fields.items() if name not in names})


def small_device(**options):
    return evelab.simulate(evelab.Device(**{"profiling": 6000, "attack": 2000, "samples": 100, "noise": 0.5} | options))


def executions_of(algorithm, inputs, key):
    data = evelab.TraceSet(np.zeros((len(inputs), 1)), inputs, key)
    return Executions.of([data], algorithm, Design.of([data]))


def values_by_name(algorithm, inputs, key):
    """A function that gives the (traces, parts) of a state, from its kind and round."""
    executions = executions_of(algorithm, inputs, key)

    def state(kind, round):
        parts = [one for one in executions.candidates() if (one.kind, one.round) == (kind, round) and not one.is_word]
        return np.column_stack([executions.values[part.variable] for part in parts])

    return state


def searched(data):
    """The search's result. The t-tests of one bit take an eighth of the time of all."""
    return evelab.run_leakage(data, bit=0).search
