"""From the scores of a round key's parts to the key that a pair of texts confirms."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.target import Target
from evelab.attacks.key_search import SEARCH_BITS, search_keys, worthwhile_keys
from evelab.core.arrays import ByteArray, FloatArray, evenly_spaced
from evelab.core.progress import Progress, silent
from evelab.preparation.conventions import Convention, has_pairs, proven_key
from evelab.traces.dataset import TraceSet

FEW_KEYS = 256
"""These are tried on three rows, in case one was garbled, and under every mode of operation."""
FEWEST_UNASKED_KEYS = 1 << 15
MOST_UNASKED_KEYS = 1 << 30
HOPELESS_BITS = 8


@dataclass(frozen=True)
class FoundKey:
    best_key: ByteArray | None = None
    """None where the scores leave too much of the key open."""
    confirmed: bool | None = None
    """None where the texts can neither confirm nor refute it."""
    tried: int = 0
    convention: Convention = field(default_factory=Convention)

    @property
    def key(self) -> ByteArray | None:
        return self.best_key if self.confirmed else None

    @property
    def leaks(self) -> bool:
        return bool(self.confirmed)


def find_key(
    algorithm: Algorithm,
    target: Target,
    scores: Sequence[FloatArray],
    data: TraceSet,
    count: int | None,
    progress: Progress = silent,
    *,
    tries_modes: bool = True,
    input_is_counter: bool = False,
) -> FoundKey:
    """It never looks at `data.key`.

    Args:
        scores: the (parts, guesses) log-likelihoods of each attack that the key takes.
        count: how many keys to try. None tries as many as are worth it, which takes a few seconds at most.
        input_is_counter: whether the ciphertexts are the key stream of an unknown counter, which gives no pair.
    """
    if not algorithm.needed_parts(target) or _is_hopeless(algorithm, target, scores, count or 0):
        return FoundKey()
    if count == 0 or not has_pairs(data, algorithm):
        return FoundKey(next(iter(algorithm.likely_keys(target, scores, 1)), None))
    keys = algorithm.likely_keys(target, scores, min(count or FEW_KEYS, FEW_KEYS))[:count]
    if not len(keys):
        return FoundKey()
    if input_is_counter:
        stream = TraceSet(data.traces, np.zeros_like(data.fields["plaintext"]), ciphertext=data.ciphertext)
        proof = proven_key(stream, keys, algorithm)
        return FoundKey(keys[proof[0]], True, proof[0] + 1) if proof else FoundKey(keys[0], None, len(keys))
    texts = [data.fields[name][evenly_spaced(len(data), 3)[::-1]] for name in ("plaintext", "ciphertext")]
    for fits in (algorithm.run(texts[0][:, None], keys) == texts[1][:, None]).all(axis=2):
        if fits.any():
            return FoundKey(keys[fits.argmax()], True, int(fits.argmax()) + 1)
    if tries_modes and (proof := proven_key(data, keys, algorithm)):
        return FoundKey(keys[proof[0]], True, proof[0] + 1, proof[1])
    if (space := algorithm.key_space(target, scores)) is not None:
        count = max(worthwhile_keys(space, MOST_UNASKED_KEYS), FEWEST_UNASKED_KEYS) if count is None else count
        if count > len(keys):
            key, tried = search_keys(algorithm, space, texts[0][0], texts[1][0], count, progress)
            return FoundKey(keys[0] if key is None else key, key is not None, tried)
    return FoundKey(keys[0], False, len(keys))


def _is_hopeless(algorithm: Algorithm, target: Target, scores: Sequence[FloatArray], count: int) -> bool:
    """Where all guesses tie, the first are tried first, and a key of zeros would be "recovered" from nothing."""
    needed = algorithm.needed_parts(target)
    blank = sum(
        np.count_nonzero(np.ptp(table[parts], axis=1) == 0) for table, parts in zip(scores, needed, strict=False)
    )
    return bool(blank * np.log2(target.guesses) > max(count.bit_length() - 1, SEARCH_BITS) + HOPELESS_BITS)
