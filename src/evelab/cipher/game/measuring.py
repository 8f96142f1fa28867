"""How many bits Bob and Eve get wrong, on fresh examples."""

from dataclasses import dataclass

import numpy as np

from evelab.cipher.game.ciphers import Eve, as_signs, random_bits
from evelab.cipher.game.run import Run
from evelab.core.arrays import FloatArray, spans
from evelab.core.parallel import thread_map

CHUNK_EXAMPLES = 8192
"""So many stay in the cache from Alice to Eve."""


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
    messages, keys = (random_bits(rng, examples, bits) for bits in (cipher.bits, cipher.key_bits))

    def wrong(rows: slice) -> FloatArray:
        """(Bob and Eve, soft and hard, rows)"""
        message = as_signs(messages[rows])
        key = as_signs(keys[rows])
        ciphertext = cipher.encrypt_signs(message, key)
        estimates = [cipher.estimate(ciphertext, key), *([] if eve is None else [eve(ciphertext)])]
        rounded = (as_signs(estimate > 0) for estimate in estimates)
        agreement = [
            [np.einsum("ij,ij->i", guess, message) for guess in pair] for pair in zip(estimates, rounded, strict=True)
        ]
        return np.asarray(np.maximum(cipher.bits - np.array(agreement), 0) / 2)

    found = [
        Errors(float(soft.mean(dtype=float)), float(soft.std() / examples**0.5), float(hard.mean(dtype=float)))
        for soft, hard in np.concatenate(thread_map(wrong, spans(examples, CHUNK_EXAMPLES)), axis=2)
    ]
    return found[0], None if eve is None else found[1]
