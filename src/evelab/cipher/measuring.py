"""How many bits Bob and Eve get wrong, on fresh examples."""

from dataclasses import dataclass

import numpy as np

from evelab.arrays import FloatArray
from evelab.cipher.ciphers import as_signs, random_bits
from evelab.cipher.players import Eve
from evelab.cipher.run import Run


@dataclass(frozen=True)
class Errors:
    """Bits wrong in one message."""

    soft: float
    """Σ |output − message| / 2, which the recipes optimise."""
    soft_error: float
    hard: float
    """After rounding each output to a bit."""


def measure(run: Run, eve: Eve | None, examples: int, rng: np.random.Generator) -> tuple[Errors, Errors | None]:
    cipher = run.cipher()
    message, key = (as_signs(random_bits(rng, examples, bits)) for bits in (cipher.bits, cipher.key_bits))
    ciphertext = cipher.encrypt_signs(message, key)

    def errors(estimate: FloatArray) -> Errors:
        soft = np.maximum(cipher.bits - np.einsum("ij,ij->i", estimate, message), 0) / 2
        hard = np.count_nonzero((estimate > 0) != (message > 0)) / examples
        return Errors(float(soft.mean(dtype=float)), float(soft.std() / examples**0.5), float(hard))

    return errors(cipher.estimate(ciphertext, key)), None if eve is None else errors(eve(ciphertext))
