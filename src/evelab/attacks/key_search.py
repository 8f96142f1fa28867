"""Trying keys on a pair of texts, the likeliest first."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.catalogue import named_algorithm
from evelab.algorithms.enumeration import KeyOrder, KeySpace, costs_of
from evelab.core.arguments import with_python_numbers
from evelab.core.arrays import ByteArray, FloatArray, as_bytes
from evelab.core.errors import InputError
from evelab.core.parallel import thread_count
from evelab.core.progress import Progress, silent

SEARCH_BITS = 32
MOST_SEARCH_BITS = 56
"""Years of work for a large machine."""
DOUBT = 0.5
"""Scores are multiplied by this before they count as chances, since an attack is often too sure."""
LEAST_CHANCE = 0.1
LOST_CHANCE = 0.001


class KeySearch(NamedTuple):
    key: ByteArray | None
    tried: int


@with_python_numbers
def enumerate_keys(
    scores: Any,
    plaintext: Any,
    ciphertext: Any,
    search_bits: int = SEARCH_BITS,
    *,
    algorithm: str | None = None,
    target: str = "first-round",
    progress: Progress = silent,
) -> bytes | None:
    """The key that turns the plaintext into the ciphertext, if it is among the likeliest 2^search_bits.

    Args:
        scores: (parts, guesses) log-likelihoods of the attacked round key: (16, 256) for AES-128, and (8, 64) for DES.
            AES-192 and AES-256 take 24 and 32 rows; the further ones are of the next round key.
        plaintext, ciphertext: one block each, of what went in and of what came out.
        algorithm: by default AES, or DES if the blocks have 8 bytes.
        target: `first-round` or `last-round`: the end of the cipher that the scores are of.

    >>> plaintext = bytes.fromhex("3243f6a8885a308d313198a2e0370734")
    >>> ciphertext = bytes.fromhex("3925841d02dc09fbdc118597196a0b32")
    >>> scores = 10 * np.eye(256)[list(bytes.fromhex("2b7e151628aed2a6abf7158809cf4f3c"))]
    >>> scores[:2] = 0
    >>> enumerate_keys(scores, plaintext, ciphertext).hex()
    '2b7e151628aed2a6abf7158809cf4f3c'
    """
    check_search_bits(search_bits)
    given = _block(plaintext, "plaintext")
    output = _block(ciphertext, "ciphertext")
    named = named_algorithm(algorithm or ("des" if len(given) == named_algorithm("des").block_bytes else None))
    if not len(given) == len(output) == named.block_bytes:
        raise InputError(f"{named.name} has blocks of {named.block_bytes} bytes, not {len(given)} and {len(output)}")
    table = _checked_scores(scores)
    chosen = named.target(target)
    for variant in (replace(named, key_length=length) for length in named.key_lengths):
        chain = _as_chain(table, variant.needed_parts(chosen)) if table.shape[1] == named.guesses else []
        if chain and (space := variant.key_space(chosen, chain)):
            key = search_keys(variant, space, given, output, 1 << search_bits, progress).key
            return None if key is None else key.tobytes()
    raise InputError(
        f"scores of shape {table.shape} are of no key of {named.name}, whose round keys have {named.parts} parts "
        f"with {named.guesses} guesses each"
    )


def check_search_bits(search_bits: int) -> None:
    if not isinstance(search_bits, int) or not 0 <= search_bits <= MOST_SEARCH_BITS:
        raise InputError(
            f"the search must be of a whole number of bits from 0 to {MOST_SEARCH_BITS}, not {search_bits}"
        )


def _block(text: Any, name: str) -> ByteArray:
    block = np.frombuffer(text, np.uint8) if isinstance(text, bytes | bytearray) else as_bytes(text, name)
    if block.size != max(block.shape, default=0):
        raise InputError(f"the {name} must be one block, not an array of shape {block.shape}")
    return block.ravel()


def _checked_scores(scores: Any) -> FloatArray:
    table = np.asarray(scores)
    if table.ndim != 2 or not table.size or table.dtype.kind not in "biuf":
        raise InputError(f"scores must be numbers of shape (parts, guesses), not {table.dtype} of shape {table.shape}")
    if not np.isfinite(table.max(axis=1)).all():
        raise InputError("each part needs a finite best score, and no score may be NaN")
    return table.astype(float)


def _as_chain(table: FloatArray, needed: Sequence[Any]) -> list[FloatArray]:
    """The rows as the needed parts of one round key after another; empty unless they fill some of those exactly."""
    chain = []
    for parts in needed:
        rows, table = np.split(table, [np.count_nonzero(parts)])
        if len(rows) < np.count_nonzero(parts):
            break
        chain.append(np.zeros((len(parts), rows.shape[1])))
        chain[-1][parts] = rows
        if not len(table):
            return chain
    return []


def worthwhile_keys(space: KeySpace, most: int) -> int:
    """How many to try unasked: those that hold nearly all of the chance, if there is a fair one."""
    log_chances = [special.log_softmax(DOUBT * row) for row in space.scores]
    best = sum(row.max() for row in log_chances)
    if best + np.log(most) < np.log(LEAST_CHANCE):
        return 0
    costs = costs_of(log_chances, most)
    counts = np.minimum(np.cumsum(costs.counts), most)
    chances = np.cumsum(np.diff(counts, prepend=0) * np.exp(best - costs.unit * np.arange(len(counts))))
    if chances[-1] < LEAST_CHANCE:
        return 0
    return int(counts[np.searchsorted(chances, chances[-1] - LOST_CHANCE)])


def search_keys(
    algorithm: Algorithm, space: KeySpace, given: ByteArray, output: ByteArray, count: int, progress: Progress = silent
) -> KeySearch:
    """Among the likeliest `count` keys, the one that turns a block into another."""
    tried = 0
    for size, candidates in _trials(space, given, output, count):
        tried += size
        if len(candidates) and (fits := (algorithm.run(given, candidates) == output).all(axis=1)).any():
            return KeySearch(candidates[fits.argmax()], tried)
        progress("Trying keys", tried / count)
    return KeySearch(None, tried)


def _trials(space: KeySpace, given: ByteArray, output: ByteArray, count: int) -> Iterator[tuple[int, ByteArray]]:
    """Each batch's size and the keys that may fit, in order. Only a few batches are under way, so it stops at once."""
    threads = thread_count()
    under_way: deque[tuple[int, Future[ByteArray]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for runs in KeyOrder(space, count).batches():
            under_way.append((runs.size, pool.submit(space.trial, runs, given, output)))
            while under_way and (len(under_way) > 2 * threads or under_way[0][1].done()):
                size, batch = under_way.popleft()
                yield size, batch.result()
        for size, batch in under_way:
            yield size, batch.result()
