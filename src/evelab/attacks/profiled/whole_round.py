"""After the parts of a round key were attacked one by one: all of them together, and the key itself."""

from dataclasses import dataclass, replace
from functools import cached_property

from evelab.algorithms.wiring import outer_rounds
from evelab.attacks.confirmation import FoundKey, find_key
from evelab.attacks.joint.round_model import RoundModel
from evelab.attacks.joint.runs import Runs, pool_size
from evelab.attacks.profiled.attacks import Attacks
from evelab.attacks.profiled.compared_models import ComparedModel, input_framing
from evelab.attacks.profiled.fitting import framed_part
from evelab.attacks.profiled.joining import is_worth_joining, pool_of, round_of, with_inner_values
from evelab.attacks.profiled.results import ModelResult, RoundAttack, final_scores, may_only_recall, with_guesses_of
from evelab.attacks.profiled.second_device import matched_model
from evelab.attacks.profiled.values import ModelledPart
from evelab.core.bits import VALUES
from evelab.core.progress import Progress
from evelab.models.base import Model
from evelab.models.key_model import KeyModel
from evelab.preparation.framing import Framing
from evelab.traces.dataset import TraceSet

CURVE_WORK = 2_000_000
MOST_CURVE_WORK = 4 * CURVE_WORK
"""The fewest runs take this only if a byte settles with the last trace."""

Results = dict[ModelledPart, ModelResult]


@dataclass(frozen=True)
class _Joined:
    model: RoundModel
    framing: Framing
    attack: TraceSet
    """In that framing."""


@dataclass(frozen=True)
class WholeRounds:
    attacks: Attacks
    compared: ComparedModel
    progress: Progress

    def attacked(self, results: Results) -> tuple[Results, list[RoundAttack]]:
        """The results with what joining adds, and an attack on each round key of which all parts have one."""
        rounds = []
        for text in dict.fromkeys(result.text for result in results.values()):
            own = {value: result for value, result in results.items() if result.text == text}
            if len(own) == self.attacks.found.algorithm.parts:
                own, attack = self._on_round(own)
                results = results | own
                rounds.append(attack)
        return results, rounds

    def _on_round(self, results: Results) -> tuple[Results, RoundAttack]:
        value, result = next(iter(results.items()))
        joined = self._saved_round(results) if self.compared.trained else self._fitted_round(results)
        attack = RoundAttack(self.compared.name, result.text)
        if joined is not None and joined.model.inner is not None:
            attack = replace(attack, inner=joined.model.inner, first_sample=joined.framing.columns.start)
        if result.score.truth is None:
            is_vetted = not self.compared.trained or self.compared.model.origin.is_vetted
            found = self._key(value, results, joined)
            guessed = with_guesses_of(found, results.values(), self.attacks.found.algorithm, value.targets[0])
            return dict(zip(results, guessed, strict=True)), replace(attack, found=found, is_vetted=is_vetted)
        has_leak = self.attacks.found.findings or any(one.leaks for one in results.values())
        if joined and has_leak:
            results = self._with_joined_curves(results, joined)
        return results, attack

    @cached_property
    def _tells_nothing(self) -> bool:
        has_stated_keys = bool(self.attacks.capture.dataset.stated_keys.stretches)
        return self.compared.trained and (self.compared.model.origin.is_vetted or not has_stated_keys)

    def _without_recall(self, model: Model, result: ModelResult) -> Model:
        return (model.blank() or model) if may_only_recall(result, tells_nothing=self._tells_nothing) else model

    def _fitted_round(self, results: Results) -> _Joined | None:
        attacks = self.attacks
        fitted = {
            value: replace(fit, model=self._without_recall(fit.model, results[value]))
            for value, fit in attacks.kept_fits.items()
            if value in results
        }
        a_model_leaks = any(result.leaks for result in results.values())
        if not fitted or not is_worth_joining(attacks.found, attacks.capture, a_model_leaks=a_model_leaks):
            return None
        framed = with_inner_values(attacks.fitter, round_of(fitted), self.compared.use_masks, self.progress)
        if framed.model.inner is None:
            return None
        attack = framed_part(attacks.capture, framed.framing, -1, attacks.parts.attack)
        return _Joined(replace(framed.model, sees_key=not attacks.capture.attack_framings), framed.framing, attack)

    def _saved_round(self, results: Results) -> _Joined | None:
        model = self.compared.model
        target = model.origin.built_in_target
        if not isinstance(model, KeyModel) or model.inner is None or target is None:
            return None
        if any(result.text != target.field or result.byte not in model.models for result in results.values()):
            return None
        capture = self.attacks.capture
        attack = self.attacks.parts.attack.data
        attack = attack.with_traces(input_framing(model, capture.framings[0]).apply(attack.traces))
        framing = matched_model(model, attack, capture.dataset)[0].framing
        assert framing is not None
        models = {result.byte: self._without_recall(model[result.byte], result) for result in results.values()}
        joined = RoundModel(models, dict.fromkeys(models, target), model.inner, sees_key=framing.match is None)
        return _Joined(joined, framing, attack.with_traces(framing.apply(attack.traces)))

    def _key(self, value: ModelledPart, results: Results, joined: _Joined | None) -> FoundKey:
        algorithm = self.attacks.found.algorithm
        if joined is None:
            scores = [final_scores(results.values(), tells_nothing=self._tells_nothing)]
        else:
            scores = joined.model.key_scores(joined.attack, algorithm, self.progress).chain
        is_counter = self.attacks.capture.identification.input_is_counter
        data = self.attacks.parts.attack.data
        return find_key(algorithm, value.targets[0], scores, data, None, self.progress, input_is_counter=is_counter)

    def _with_joined_curves(self, results: Results, joined: _Joined) -> Results:
        assert joined.model.inner is not None
        self.progress("Attacking all bytes together", 0)
        rounds = outer_rounds(self.attacks.found.algorithm, joined.model.target)
        attack = joined.attack.take(slice(pool_size(joined.model.inner, MOST_CURVE_WORK)))
        if not rounds.algorithm.can_run(attack.public(rounds.target), attack.fields["key"]):
            return results
        options = self.attacks.options
        runs = Runs.of(
            pool_of(joined.model, rounds, attack), options.runs, CURVE_WORK, options.seed, only_to_settle=True
        )
        return {value: _with_joined_curve(result, runs, options.seed) for value, result in results.items()}


def _with_joined_curve(result: ModelResult, runs: Runs, seed: int) -> ModelResult:
    """The test, and so the verdict, stays that of the single byte."""
    score = result.score
    assert score.curve and score.truth is not None and score.totals is not None and score.checkpoints is not None
    gains = runs.gains_after(score.checkpoints)[:, result.byte, VALUES ^ score.truth]
    truth = score.truth
    length = len(score.curve.mean_rank)
    score = replace(score, totals=score.totals + gains)
    if not runs.helps(result.byte):
        return replace(result, score=score)
    curve = runs.curve(result.byte, length)
    traces = curve.traces_to_disclosure
    if traces is None or traces > (score.traces_to_disclosure or traces):
        return replace(result, score=score)
    fewest, most = runs.disclosure_range(result.byte, seed)
    score = replace(
        score,
        best_guess=truth,
        curve=curve.cut(length),
        whole_curve=curve,
        traces_to_disclosure=traces,
        disclosure_range=(min(fewest, traces), most and max(most, traces)),
    )
    return replace(result, score=score, may_recall=False, joined=True, traces_alone=result.traces_to_disclosure)
