"""From the round keys that CPA finds to the cipher key, of any length."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.catalogue import named_algorithm
from evelab.algorithms.targets import TARGETS, Target, TargetLike
from evelab.attacks.confirmation import FEW_KEYS, FEWEST_UNASKED_KEYS, find_key
from evelab.attacks.cpa.refutation import fitting_byte_order, without_refuted
from evelab.attacks.cpa.round_key import FITTING_CHANCE, Cpa, at_order, attack
from evelab.core.arrays import ByteArray, FloatArray
from evelab.traces.dataset import TraceSet

NAMING_BLOCKS = 256
MOST_BLANK_PARTS = 2
NOISE_CHANCE = 0.0001
TELLING_PARTS = 3
"""So many found parts of a later round key tell the key's length."""

Attack = Callable[[ByteArray, Target], Cpa]


def cpa(
    traces: Any,
    plaintext: Any = None,
    ciphertext: Any = None,
    *,
    algorithm: str | None = None,
    target: TargetLike = "first-round",
    order: int = 1,
    curves: bool = False,
) -> Cpa:
    """Correlate each sample with the Hamming weight of the target under each guess at each part of the key.

        r(guess, sample) = cov(HW(target(text, guess)), trace[sample]) / (the product of their deviations)

    Args:
        traces: (traces, samples), an array or anything that can be sliced like one.
        plaintext, ciphertext: (traces, bytes). With both, the whole key is checked.
        algorithm: by default AES, decrypting if the target's name ends in `-decrypt`.
        order: 2 correlates the centred products of all pairs of samples.
        curves: keep the correlation at every sample, and not only its peak.

    >>> import evelab
    >>> data = evelab.simulate(evelab.Device(profiling=200, attack=0, samples=40, shares=1, noise=0.3)).profiling
    >>> result = cpa(data.traces, data.plaintext)
    >>> result.peaks.shape, bool(result.guesses[2] == data.fixed_key[2])
    ((16, 256), True)
    """
    data = TraceSet(traces, plaintext=plaintext, ciphertext=ciphertext)
    named = named_algorithm(algorithm)
    if algorithm is None and isinstance(target, str) and TARGETS.get(target) in named.reversed.named_targets.values():
        named = named.reversed
    chosen = named.target(target)
    run = partial(attack, at_order(data.traces, order))
    variants = named.variants(length_known=False, direction_known=False)

    def attacked(texts: TraceSet) -> Cpa:
        return with_key(run(texts.public(chosen), chosen, curve_step=1 if curves else None), texts, variants, run)

    result = attacked(data)
    return fitting_byte_order(result, data, attacked) or without_refuted(result)


def with_key(result: Cpa, data: TraceSet, variants: Sequence[Algorithm], run: Attack) -> Cpa:
    """Complete an attack on an outer round key. It never looks at `data.key`.

    Args:
        variants: what the device may run, the shortest key first.
        run: attacks other blocks on the same traces.
    """
    several = len({algorithm.key_length for algorithm in variants}) > 1
    result = replace(result, algorithm=variants[0], length_assumed=several)
    variants = [algorithm for algorithm in variants if algorithm.needed_parts(result.target)]
    if not variants or len(result.bytes) < result.target.parts:
        return result
    chains = _Chains(result, data, run, patient=not several)
    # What needs no further attack is tried first, in every variant.
    for length in range(1, len(variants[-1].needed_parts(result.target)) + 1):
        options = [chains.outcome(algorithm, length) for algorithm in variants]
        for option in options:
            if option.confirmed:
                return option
    return _by_schedule(options, chains, several)


class _Chains:
    """The attacks that follow the first one. Variants that need the same attack share it.

    Args:
        patient: go on to the next round where only some parts of one were found.
    """

    def __init__(self, first: Cpa, data: TraceSet, run: Attack, *, patient: bool) -> None:
        self._first = first
        self._data = data
        self._run = run
        self._patient = patient
        self._attacks: dict[bytes, Cpa] = {}
        self._outcomes: dict[tuple[Algorithm, int], Cpa] = {}

    def of(self, algorithm: Algorithm, length: int) -> list[Cpa]:
        """So many attacks, unless the key needs fewer or one fails."""
        target = algorithm.target(self._first.target)  # of this variant's direction
        chain = [replace(self._first, target=target)]
        while len(chain) < min(length, len(algorithm.needed_parts(target))):
            if not (any if self._patient or not target.has_many_guesses else all)(chain[-1].found):
                break
            inner, blocks = algorithm.next_attack(target, self._data.public(target), _scores(chain))
            if (name := blocks[:NAMING_BLOCKS].tobytes()) not in self._attacks:
                self._attacks[name] = self._run(np.ascontiguousarray(blocks), inner)
            chain.append(self._attacks[name])
        return chain

    def outcome(self, algorithm: Algorithm, length: int) -> Cpa:
        chain = self.of(algorithm, length)
        if (algorithm, len(chain)) not in self._outcomes:
            self._outcomes[algorithm, len(chain)] = _outcome(algorithm, chain, self._data)
        return self._outcomes[algorithm, len(chain)]


def _scores(chain: Sequence[Cpa]) -> list[FloatArray]:
    """With each best guess ahead of those that tie with it."""
    tables = [np.array([part.scores for part in result.bytes], float) for result in chain]
    for table, result in zip(tables, chain, strict=True):
        table[np.arange(len(table)), result.guesses] = table.max(axis=1) + 1e-6
    return tables


def _outcome(algorithm: Algorithm, chain: Sequence[Cpa], data: TraceSet) -> Cpa:
    first, *later = chain
    result = replace(first, algorithm=algorithm, later_rounds=later)
    target = first.target
    # Where guesses tie, the first are tried first, and a key of zeros would be "recovered" from nothing.
    if sum(not np.ptp(part.scores) for part in first.bytes) > MOST_BLANK_PARTS:
        return result
    hopeful = any(chain[-1].found) or (not later and len(data) < 1000 and not _is_noise(first))
    count = None if hopeful else FEW_KEYS
    search = find_key(algorithm, target, _scores(chain), data, count, tries_modes=hopeful or any(first.found))
    if (key := search.best_key) is None:
        return result
    if search.confirmed:
        first, *later = map(_settled, chain, algorithm.subkeys_of(target, key))
        result = replace(first, algorithm=algorithm, later_rounds=later, length_assumed=False)
        return replace(result, key=key, best_key=key, confirmed=True, convention=search.convention)
    if len(chain) < len(needed := algorithm.needed_parts(target)):
        return replace(result, confirmed=search.confirmed)
    found = all(np.array(link.found)[parts].all() for link, parts in zip(chain, needed, strict=True))
    complete = found and search.confirmed is None and _agrees(algorithm, key, chain, needed)
    return replace(result, key=key if complete else None, confirmed=search.confirmed, best_key=key)


def _is_noise(result: Cpa) -> bool:
    """Whether no part stands out, and the keys that a search would try hold next to none of the chance."""
    if not result.target.has_many_guesses or any(part.noise_chance <= FITTING_CHANCE for part in result.bytes):
        return False
    best = np.prod([special.softmax(part.scores).max() for part in result.bytes])
    return bool(best * FEWEST_UNASKED_KEYS < NOISE_CHANCE)


def _agrees(algorithm: Algorithm, key: ByteArray, chain: Sequence[Cpa], parts: Sequence[Any]) -> bool:
    """Whether the key's schedule gives the best guesses at those parts of each attack."""
    subkeys = algorithm.subkeys_of(chain[0].target, key)
    return all(
        index < len(subkeys) and subkeys[index][part.byte] in (part.best_guess, *part.ties)
        for index, (link, chosen) in enumerate(zip(chain, parts, strict=True))
        for part, is_chosen in zip(link.bytes, chosen, strict=True)
        if is_chosen
    )


def _by_schedule(options: Sequence[Cpa], chains: _Chains, several: bool) -> Cpa:
    """Without a pair of texts that fits: the shortest key whose schedule gives all that the attacks found."""
    for option in options:
        target = option.target
        longest = [other for other in options if other.algorithm.decrypts == option.algorithm.decrypts][-1]
        chain = chains.of(longest.algorithm, len(longest.algorithm.needed_parts(target)))
        found = [np.array(link.found) for link in chain]
        if option.best_key is None or not _agrees(option.algorithm, option.best_key, chain, found):
            continue
        needed = option.algorithm.needed_parts(target)
        spare = sum(parts.sum() for parts in found)
        if option is not longest:
            spare -= sum((parts & wanted).sum() for parts, wanted in zip(found, needed, strict=False))
        else:
            spare = found[-1].sum()
        if spare >= TELLING_PARTS or option.algorithm.key_length == options[0].algorithm.key_length:
            return replace(option, length_assumed=several and bool(spare < TELLING_PARTS))
        break
    furthest = max(options[::-1], key=lambda option: sum(sum(link.found) for link in option.later_rounds))
    return replace(furthest if furthest.later_rounds else options[0], key=None)


def _settled(result: Cpa, subkey: ByteArray) -> Cpa:
    settled = [
        replace(
            part,
            found=True,
            best_guess=int(guess),
            sample=part.sample if guess == part.best_guess else int(part.history[-1].samples[guess]),
        )
        for part, guess in zip(result.bytes, subkey, strict=True)
    ]
    return replace(result, bytes=settled)
