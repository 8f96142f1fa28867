"""Correlation power analysis of one round key, with a test of each of its parts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.catalogue import named_algorithm
from evelab.algorithms.targets import Hypotheses, Target
from evelab.attacks.cpa.by_products import GuessModel
from evelab.attacks.cpa.peaks import Peaks, sweep
from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, Rows, as_rows, evenly_spaced
from evelab.core.chances import SMALLEST_P
from evelab.core.errors import InputError
from evelab.core.progress import Progress, silent
from evelab.evidence.decoys import SAME, chance_among_few, chance_among_many, unit_rows
from evelab.evidence.tails import fisher
from evelab.preparation.conventions import Convention
from evelab.statistics.products import CentredProducts
from evelab.statistics.streaming import Runner, locally, stages

FOUND_LEVEL = 0.0001
"""For each attack, so that the ten that `cpa` may try stay within 0.1%."""
GATE_LEVEL = FOUND_LEVEL / 30
"""For each further attempt, so that the thirty that may follow count as one attack."""
LEAD_NATS = np.log(1000)
FITTING_CHANCE = 0.1
"""Where the parts together show the target's shape, each needs to fit only so well."""
MOST_RIVALS = 256
RIVAL_Z = 4
LIKENESS_VALUES = 1 << 22


@dataclass(frozen=True)
class ByteGuess:
    byte: int
    best_guess: int
    found: bool
    p_value: float
    """Corrected for all guesses, samples and bytes."""
    sample: int
    """Where the best guess peaks."""
    scores: FloatArray
    """(guesses,) log-likelihood ratios against no leak, from which the best guess is taken."""
    history: list[Peaks]
    """The peaks after each stage; the last holds all traces."""
    classes: IndexArray | None = None
    """(guesses,): for each, the first guess that no correlation can tell from it. They count as one."""
    noise_chance: float = 1.0
    """Of the best partial correlation, if the samples held only noise and the public bits; corrected likewise."""
    decoy_chance: float = 1.0
    """Of a public leak fitting a given guess as well as this one fits the best."""
    own_chance: float = 1.0
    """Like the p-value, but not corrected for the other parts, nor capped at 1. It ranks attempts that find nothing."""

    @property
    def is_ahead(self) -> bool:
        rivals = np.delete(self.scores, [self.best_guess, *self.ties])
        return bool(self.scores[self.best_guess] - rivals.max(initial=0) >= LEAD_NATS)

    @property
    def ties(self) -> tuple[int, ...]:
        """The other guesses of the best one's class."""
        if self.classes is None:
            return ()
        same = np.flatnonzero(self.classes == self.classes[self.best_guess]).tolist()
        return tuple(guess for guess in same if guess != self.best_guess)

    def class_scores(self, scores: FloatArray, guess: int) -> tuple[FloatArray, int]:
        """(guesses,) scores of which only each class's first counts, and the first of the guess's class."""
        if self.classes is None:
            return scores, guess
        return np.where(self.classes == np.arange(len(scores)), scores, -1e30), int(self.classes[guess])

    def rank_of(self, guess: int) -> float:
        """From 0; classes that tie count half."""
        scores, first = self.class_scores(self.scores, guess)
        return float((scores > scores[first]).sum() + ((scores == scores[first]).sum() - 1) / 2)


@dataclass(frozen=True)
class Cpa:
    """What `evelab.cpa` returns."""

    target: Target
    bytes: list[ByteGuess]
    samples: int
    key: ByteArray | None = None
    """The cipher key, if every byte of it is found and no plaintext and ciphertext contradict it."""
    confirmed: bool | None = None
    """Whether the best key encrypts a plaintext to its ciphertext; None where there is no such pair."""
    best_key: ByteArray | None = None
    """The likeliest cipher key, found or not, if the attacked rounds give all its bytes."""
    algorithm: Algorithm = field(default_factory=lambda: named_algorithm(None))
    length_assumed: bool = False
    """Whether nothing told the key's length."""
    later_rounds: Sequence["Cpa"] = ()
    """The attacks on the next round keys, which a longer key needs."""
    convention: Convention = field(default_factory=Convention)
    """The mode and the byte order under which the texts confirm the key."""
    refuted: bool = False
    """Whether guesses stood out that the texts show not to be the key. None of them then counts as found."""

    @property
    def next_round(self) -> "Cpa | None":
        return next(iter(self.later_rounds), None)

    @property
    def guesses(self) -> Array:
        """The best guess at each part of the attacked round key."""
        return np.array([byte.best_guess for byte in self.bytes], np.min_scalar_type(self.target.guesses - 1))

    @property
    def found(self) -> list[bool]:
        """For each part, whether its best guess is significant."""
        return [byte.found for byte in self.bytes]

    @property
    def peaks(self) -> FloatArray:
        """(parts, guesses): the largest magnitude of each guess's correlation."""
        return np.array([byte.history[-1].plain for byte in self.bytes])

    @property
    def peak_samples(self) -> IndexArray:
        """(parts, guesses): where each of those peaks lies."""
        return np.array([byte.history[-1].samples for byte in self.bytes])

    @property
    def curves(self) -> FloatArray | None:
        """(parts, guesses, samples) correlations, if they were asked for."""
        curves = [byte.history[-1].curves for byte in self.bytes]
        return None if curves[0] is None else np.array(curves)


def at_order(traces: Rows, order: int) -> Rows:
    if order not in (1, 2):
        raise InputError(f"the order of CPA must be 1 or 2, not {order}")
    return traces if order == 1 else CentredProducts(as_rows(traces))


def attack(
    traces: Rows,
    blocks: ByteArray,
    target: Target,
    key_bytes: Sequence[int] | None = None,
    *,
    stage_count: int = 1,
    curve_step: int | None = None,
    runner: Runner = locally,
    progress: Progress = silent,
) -> Cpa:
    """CPA of the round key that meets the (traces, bytes) public blocks."""
    chosen = list(range(target.part_count(blocks, None)) if key_bytes is None else key_bytes)
    for byte in chosen:
        target.hypotheses(blocks[:1], None, byte).secret(0)
    if len(traces) < 3:
        raise InputError(f"CPA needs at least 3 traces, not {len(traces)}")
    peaks = sweep(traces, blocks, target, chosen, stages(len(traces), stage_count), curve_step, runner, progress)
    histories = [list(history) for history in zip(*peaks, strict=True)]
    samples = traces.shape[1]
    guesses = _judged(chosen, histories, samples, target, blocks)
    return Cpa(target, guesses, samples)


def log_likelihood(correlation: FloatArray, traces: int) -> FloatArray:
    return np.asarray(-traces / 2 * np.log1p(-(np.minimum(correlation, 1 - 1e-7) ** 2)))


def _freedom(peaks: Peaks) -> int:
    return max(peaks.traces - 2 - peaks.public_freedom, 0)


def _noise_chance(peaks: Peaks, samples: int) -> float:
    """Of one guess reaching the best partial correlation at some sample."""
    top = min(peaks.partial.max(), 1 - 1e-7)
    return chance_of_reaching(top, _freedom(peaks)) * samples if _freedom(peaks) else 1.0


def chance_of_reaching(correlation: float, freedom: int) -> float:
    """Of noise, with either sign."""
    return float(special.betainc(freedom / 2, 0.5, 1 - correlation**2))


def _corrected(chance: float, tests: int) -> float:
    return float(np.clip(chance * tests, SMALLEST_P, 1))


def _judged(
    parts: Sequence[int], histories: Sequence[list[Peaks]], samples: int, target: Target, blocks: ByteArray
) -> list[ByteGuess]:
    """Found: significant with the public bits regressed out, ahead of the other guesses, and apart from them.

    One part with few guesses seldom stands far enough apart alone, so such parts may do so together.
    """
    guesses = [
        _best_guess(part, history, samples, target, blocks, len(parts))
        for part, history in zip(parts, histories, strict=True)
    ]
    signs = [np.sign(part.history[-1].at_best[part.best_guess]) for part in guesses if not part.ties]
    guesses = [_of_sign(part, 1 if sum(signs) >= 0 else -1) for part in guesses]
    together = 1.0 if target.has_many_guesses else _decoy_chance_together(guesses, target)
    judged = []
    for part in guesses:
        among_decoys = _corrected(part.decoy_chance, target.guesses * len(parts))
        if not target.has_many_guesses:
            fits = part.decoy_chance * target.guesses <= FITTING_CHANCE
            among_decoys = _corrected(min(among_decoys, together if fits else 1), 2)
        p_value = max(part.noise_chance, among_decoys)
        own_chance = _noise_chance(part.history[-1], samples) * target.guesses
        if part.noise_chance <= FITTING_CHANCE:
            own_chance = p_value / len(parts) if p_value < 1 else 1.0
        found = p_value <= FOUND_LEVEL and part.is_ahead
        judged.append(replace(part, p_value=p_value, found=found, own_chance=own_chance))
    return judged


def among_several(part: ByteGuess, attacks: int) -> ByteGuess:
    """Corrected for being the best of so many."""
    p_value = _corrected(part.p_value, attacks)
    found = part.found and p_value <= FOUND_LEVEL
    return replace(part, p_value=p_value, found=found, own_chance=part.own_chance * attacks)


def gated(result: Cpa) -> Cpa:
    """For a further attempt: nothing is found unless one part passes `GATE_LEVEL`.

    That proves a leak of the key, so the others are then corrected only for those that are left (Holm).
    """
    parts = sorted(result.bytes, key=lambda part: part.p_value)
    found = set()
    if any(part.found and part.p_value <= GATE_LEVEL for part in parts):
        for place, part in enumerate(parts):
            if part.p_value * (len(parts) - place) / len(parts) > FOUND_LEVEL:
                break
            if part.is_ahead:
                found.add(part.byte)
    return replace(result, bytes=[replace(part, found=part.byte in found) for part in result.bytes])


def _decoy_chance_together(parts: Sequence[ByteGuess], target: Target) -> float:
    """A public leak that is alike in all parts favours the same guess in each, so each guess counts once."""
    by_guess: dict[int, list[float]] = {}
    for part in parts:
        if part.noise_chance <= FOUND_LEVEL:
            by_guess.setdefault(part.best_guess, []).append(_corrected(part.decoy_chance, target.guesses))
    return fisher([float(np.exp(np.log(chances).mean())) for chances in by_guess.values()]) if by_guess else 1.0


def _best_guess(
    part: int, history: list[Peaks], samples: int, target: Target, blocks: ByteArray, parts: int
) -> ByteGuess:
    peaks = history[-1]
    noise = _corrected(_noise_chance(peaks, samples), target.guesses * parts)
    predictions = None if target.has_many_guesses else _predictions(target.hypotheses(blocks, None, part))
    # Short of that, the public bits that were regressed out hold much of what little there is to go by.
    if noise > FITTING_CHANCE:
        best = int(peaks.plain.argmax())
        scores = log_likelihood(peaks.plain, peaks.traces)
        classes = None if predictions is None else _classes(predictions[0])
        return ByteGuess(part, best, False, 1.0, int(peaks.samples[best]), scores, history, classes, noise)
    best = int(peaks.partial.argmax())
    scores = log_likelihood(peaks.partial, _freedom(peaks))
    guess = ByteGuess(part, best, False, 1.0, peaks.best_sample, scores, history, None, noise)
    if predictions is None:
        z = np.arctanh(np.clip(peaks.at_best, -1 + 1e-7, 1 - 1e-7))
        return replace(guess, decoy_chance=chance_among_many(z[best], np.delete(z, best), noise=0))
    return replace(guess, classes=_classes(predictions[1]), decoy_chance=_among_few(peaks, predictions[1], samples))


def _predictions(hypotheses: Hypotheses) -> list[FloatArray]:
    """(guesses, some traces) of unit length: as they are, and without the public bits."""
    examples = hypotheses.take(evenly_spaced(len(hypotheses), max(LIKENESS_VALUES // hypotheses.guesses, 512)))
    return list(map(unit_rows, GuessModel(examples, len(examples)).on_rows(examples, slice(None))[:2]))


def _among_few(peaks: Peaks, predictions: FloatArray, samples: int) -> float:
    best = int(peaks.partial.argmax())
    rivals = evenly_spaced(len(predictions), MOST_RIVALS)
    decoys = predictions[rivals]
    chance = chance_among_few(peaks.at_best[best], peaks.at_best[rivals], decoys @ predictions[best], decoys @ decoys.T)
    # Where other guesses do about as well at other samples, the best fit was chosen among many leaks.
    elsewhere = (peaks.partial - np.abs(peaks.at_best)) * peaks.traces**0.5 > RIVAL_Z
    return _corrected(chance, samples) if (elsewhere & (peaks.partial > 0.7 * peaks.partial[best])).any() else chance


def _classes(predictions: FloatArray) -> IndexArray:
    """Of (guesses, traces) of unit length. Those that are equal but for their sign have equal random projections."""
    projections = np.abs(predictions @ np.random.default_rng(0).normal(size=(predictions.shape[1], 3)))
    _, firsts, numbers = np.unique(projections.round(7), axis=0, return_index=True, return_inverse=True)
    return np.asarray(firsts[numbers.ravel()])


def _of_sign(part: ByteGuess, sign: int) -> ByteGuess:
    """Of guesses that tie, the first of those that fit best with the public bits in, and with the usual sign."""
    if not part.ties:
        return part
    peaks = part.history[-1]
    tied = sorted([part.best_guess, *part.ties])
    strongest = [guess for guess in tied if peaks.plain[guess] >= SAME * peaks.plain[tied].max()]
    best = max(strongest, key=lambda guess: np.sign(peaks.at_best[guess]) == sign)
    return replace(part, best_guess=best)
