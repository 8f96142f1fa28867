"""What `evaluate` and `score` return."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.target import Target
from evelab.attacks.confirmation import FoundKey
from evelab.attacks.key_rank import KeyRank, key_rank, traces_for_search
from evelab.attacks.key_search import SEARCH_BITS
from evelab.attacks.ranks import success_of_all
from evelab.attacks.scoring.score import Score
from evelab.core.arrays import FloatArray, IndexArray
from evelab.core.words import numbered
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.findings import Finding
from evelab.evidence.verdict import Evidence, Scope, Verdict, decide
from evelab.models.inner.values import InnerValues
from evelab.models.shares import Share
from evelab.preparation.axis import Axis
from evelab.preparation.framing import Framing
from evelab.search.result import Search
from evelab.search.stages import Stage


@dataclass(frozen=True)
class ModelResult:
    """One model on one key byte. The properties carry the names of the JSON keys."""

    model: str
    byte: int
    target: str
    score: Score
    key_varies: bool
    """If so, a guess is an XOR offset from each trace's own key, and 0 is right."""
    text: str = "plaintext"
    """The field that meets the attacked round key."""
    found: bool = False
    """Whether the search found that this byte leaks."""
    masks_used: bool = False
    aligned: bool = False
    parameters: int | None = None
    fitted_here: bool = False
    fit_seconds: float = 0.0
    predict_seconds: float = 0.0
    shares: Sequence[Share] = field(default=(), repr=False)
    public_hidden: bool = False
    """Whether it was fitted on traces in which the text's own leak was hidden."""
    repeats: Sequence["ModelResult"] = field(default=(), repr=False)
    """The same with each further seed."""
    may_recall: bool = False
    """Whether its best guess may be only what it memorised of the profiling key."""
    joined: bool = False
    """Whether its ranks are those of belief propagation over all bytes. Its test is never."""
    traces_alone: int | None = None
    """If so, the traces to disclosure without that."""

    @property
    def leaks(self) -> bool:
        """Whether the model's test is significant."""
        return self.score.leaks

    @property
    def succeeds(self) -> bool:
        """Whether the model exploits this byte, alone or with the others."""
        return self.leaks or self.joined

    @property
    def p_value(self) -> float:
        """Of that test, corrected for all models and bytes."""
        return self.score.p_value

    @property
    def best_guess(self) -> int | None:
        """At the byte of the attacked round key. None where the model may only recall the key that it was given."""
        return None if self.may_recall else self.score.best_guess

    @property
    def recovered(self) -> bool:
        """Whether the attack itself arrived at the stated key byte."""
        return self.succeeds and not self.key_varies and self.best_guess == self.score.truth

    @property
    def traces_to_disclosure(self) -> int | None:
        """The count from which the mean rank stays below 1, or None."""
        return self.score.traces_to_disclosure

    @property
    def traces_to_disclosure_range(self) -> tuple[int, int | None] | None:
        """Its 90% interval, whose upper end may be None."""
        return self.score.disclosure_range

    @property
    def perceived_information(self) -> float | None:
        """The mean of log₂(p(true value | trace) / its prior), in bits a trace; None if the key is unknown."""
        return self.score.information.value if self.score.information else None

    @property
    def mean_rank(self) -> list[float] | None:
        """Of the true key byte, by number of traces."""
        return self.score.curve.mean_rank.tolist() if self.score.curve else None


def may_only_recall(result: ModelResult, *, tells_nothing: bool) -> bool:
    """
    Args:
        tells_nothing: whether the model is known to hold no key that must be kept from the reader.
    """
    return result.score.may_be_public or (result.may_recall and not tells_nothing)


def final_scores(results: Iterable[ModelResult], *, tells_nothing: bool) -> FloatArray:
    """(parts, guesses), after all attack traces. What a model may only recall counts for nothing."""
    rows = []
    for result in sorted(results, key=lambda result: result.byte):
        assert result.score.totals is not None
        totals = result.score.totals[-1]
        rows.append(np.zeros_like(totals) if may_only_recall(result, tells_nothing=tells_nothing) else totals)
    return np.array(rows)


def with_guesses_of(
    found: FoundKey, results: Iterable[ModelResult], algorithm: Algorithm, target: Target
) -> list[ModelResult]:
    """A key that all parts have led to, and even more so one that is confirmed, knows better than each alone."""
    if found.best_key is None:
        return list(results)
    subkey = algorithm.subkeys_of(target, found.best_key)[0]
    guessed = []
    for result in results:
        guess = int(subkey[result.byte])
        stands_out = found.leaks or (result.score.stands_out and guess == result.score.best_guess)
        score = replace(result.score, best_guess=guess, stands_out=stands_out)
        guessed.append(replace(result, score=score, may_recall=result.may_recall and not found.leaks))
    return guessed


def evidence_of(results: Sequence[ModelResult]) -> Evidence:
    doubted: dict[Doubt, set[int]] = {}
    untested: dict[str, set[int]] = {}
    for result in results:
        if result.score.doubt:
            doubted.setdefault(result.score.doubt, set()).add(result.byte)
        elif result.score.untestable:
            untested.setdefault(result.score.untestable, set()).add(result.byte)
    all_bytes = {result.byte for result in results}
    return Evidence(
        doubts=tuple(
            doubt if affected == all_bytes else replace(doubt, reason=f"{doubt.reason} ({numbered('byte', affected)})")
            for doubt, affected in doubted.items()
        ),
        tests=tuple(run for result in results for run in (result, *result.repeats)),
        tested=(Stage.MODELS.covers,) if any(not result.score.untestable for result in results) else (),
        not_tested=tuple(f"a model of {numbered('byte', parts)}, since {why}" for why, parts in untested.items()),
    )


@dataclass(frozen=True)
class RoundAttack:
    """One model's attack on all parts of a round key together."""

    model: str
    text: str
    inner: InnerValues | None = None
    """The values that it joined them with."""
    first_sample: int = 0
    """Their samples count from this one."""
    found: FoundKey = field(default_factory=FoundKey)
    """Where the attack key is unknown."""
    is_vetted: bool = True
    """False for a model from elsewhere, which may have known the key before."""

    @property
    def evidence(self) -> Evidence:
        if not (self.found.confirmed and self.is_vetted):
            return Evidence()
        return Evidence(tests=(self.found,), controlled=frozenset({Cause.UNKNOWN_KEY}))


@dataclass(frozen=True)
class WholeKey:
    """One model on all bytes of a round key."""

    model: str
    text: str
    ranks: Mapping[int, KeyRank]
    """By number of traces, in their stored order."""
    success_traces: IndexArray
    success_rate: FloatArray
    """The share of the random orders in which every byte ranks first; empty unless every byte leaks."""
    traces_with_search: int | None
    """From which it is among the likeliest 2^32 in half of some random orders."""

    def traces_for(self, rate: float) -> int | None:
        """The count from which the success rate stays so high."""
        settled = max(np.flatnonzero(self.success_rate < rate), default=-1) + 1
        return int(self.success_traces[settled]) if settled < len(self.success_traces) else None


@dataclass(frozen=True)
class Evaluation:
    dataset: str
    results: Sequence[ModelResult]
    """A `ModelResult` for each model and byte."""
    search: Search
    notes: Sequence[str]
    settings: Mapping[str, Any]
    framing: Framing | None = None
    rounds: Sequence[RoundAttack] = ()

    @property
    def key_attack(self) -> RoundAttack | None:
        """The one that came nearest to an unknown attack key."""
        searched = [attack for attack in self.rounds if attack.found.best_key is not None]
        return max(searched, key=lambda attack: (attack.found.leaks, attack.is_vetted), default=None)

    @property
    def key(self) -> bytes | None:
        """The unknown attack key, if a model found it and a pair of texts confirms it."""
        key = self.key_attack.found.key if self.key_attack else None
        return None if key is None else key.tobytes()

    @property
    def axis(self) -> Axis:
        return self.framing.axis if self.framing else Axis()

    @property
    def screen(self) -> Sequence[Finding]:
        """The findings of the search and of CPA, with the fields of the JSON's `screen`."""
        return self.search.findings

    @cached_property
    def evidence(self) -> Evidence:
        return sum((attack.evidence for attack in self.rounds), self.search.evidence + evidence_of(self.results))

    @property
    def doubts(self) -> list[Doubt]:
        """Why finding no leak would not be a conclusion."""
        return decide(self.evidence).doubts

    @property
    def not_tested(self) -> list[str]:
        """What a pass does not cover, in words."""
        return list(dict.fromkeys(self.evidence.not_tested))

    @property
    def verdict(self) -> Verdict:
        """`leaks`, `inconclusive` or `no-leak-found`."""
        return decide(self.evidence).verdict

    @property
    def scope(self) -> Scope | None:
        """Of a pass: `listed-values`, or `any-dependence` where enough inputs repeat."""
        return decide(self.evidence).scope

    def whole_keys(self) -> dict[str, WholeKey]:
        """For each model that attacked all bytes of a round key and found a leak."""
        keys: dict[str, WholeKey] = {}
        for model, text in dict.fromkeys((result.model, result.text) for result in self.results):
            own = [result for result in self.results if (result.model, result.text) == (model, text)]
            scores = [result.score for result in own if result.score.curve]
            algorithm = self.search.algorithm
            if len(scores) == algorithm.parts and any(result.succeeds for result in own):
                keys[f"{model}, other end" if model in keys else model] = _whole_key(model, text, scores, algorithm)
        return keys

    def key_ranks(self) -> dict[str, Mapping[int, KeyRank]]:
        return {model: key.ranks for model, key in self.whole_keys().items()}


def _whole_key(model: str, text: str, scores: Sequence[Score], algorithm: Algorithm) -> WholeKey:
    totals = np.array([score.totals for score in scores])
    key = np.array([score.truth for score in scores])
    counts = scores[0].checkpoints
    assert counts is not None
    ranks = {int(count): key_rank(totals[:, index], key) for index, count in enumerate(counts)}
    curves = [score.whole_curve for score in scores if score.whole_curve]
    counts, rates = success_of_all(curves) if len(curves) == len(scores) else (np.empty(0, np.intp), np.empty(0))
    blank_bits = (len(scores) - len(curves)) * np.log2(algorithm.guesses)
    with_search = traces_for_search(curves, SEARCH_BITS - blank_bits)
    return WholeKey(model, text, ranks, counts, rates, with_search)
