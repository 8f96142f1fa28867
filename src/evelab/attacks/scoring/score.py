"""Everything that one model's predictions say about one key byte."""

from dataclasses import dataclass, replace

import numpy as np

from evelab.algorithms.targets import Hypotheses
from evelab.attacks.information import information_about
from evelab.attacks.ranks import (
    MOST_RUNS,
    USUAL_LENGTH,
    RankCurve,
    curve_to_disclosure,
    disclosure_range,
    key_scores,
    rank_curve,
)
from evelab.attacks.scoring.prior import Prediction, predictions_of
from evelab.attacks.scoring.significance import FOLLOWS_FROM_PUBLIC, KeyTest, Removed
from evelab.core.arrays import FloatArray, IndexArray, require_rows
from evelab.core.errors import InputError, require_at_least
from evelab.core.information import FLOOR, Estimate
from evelab.evidence.checks import ENOUGH_TRACES, ONE_CLASS, untestable
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.verdict import LEVEL
from evelab.preparation.design import Design, has_random_keys, keys_are_unrelated

CONFIDENTLY_WRONG = -0.5
"""Bits a trace."""
BITWISE_LEAD = 6
"""The best of 8 bits' worth of chance passes this once in 50,000 times."""
MOST_SCORES = 1 << 29
"""Traces × guesses; of more traces, the first are scored."""
NEVER = -1e30


@dataclass(frozen=True)
class ScoreOptions:
    runs: int = 1000
    traces: int | None = None
    """The length of the rank curves; it changes nothing else."""
    seed: int = 0
    tests: float = 1
    """What each p-value is multiplied by, so that the whole command keeps its level."""

    def __post_init__(self) -> None:
        require_at_least("runs", self.runs, 1)
        require_at_least("traces", 1 if self.traces is None else self.traces, 1)
        require_at_least("seed", self.seed, 0)
        if self.runs > MOST_RUNS:
            raise InputError(f"runs must be at most {MOST_RUNS:,}, not {self.runs:,}")


@dataclass(frozen=True)
class Background:
    """What else is known of one key byte, and decides what a model's success proves."""

    profiling: Hypotheses | None = None
    """Of the profiling traces, if their keys are known."""
    found: bool = False
    """Whether the search found that this byte leaks."""
    linear: bool = False
    """Whether the secret is the public byte XOR the key."""
    public_is_nonlinear: bool = False
    """Whether the public byte leaks in a way that a model could learn to invert."""
    profiling_keys_vary: bool = False

    def profiling_class(self, attack: Hypotheses) -> int | None:
        """Of the profiling traces' key, if they had only one."""
        if self.profiling is None or self.profiling.key_varies or self.profiling.truth is None:
            return None
        return attack.class_of(self.profiling.truth)

    @property
    def lets_recall(self) -> bool:
        """Whether a model could know the profiling keys from the texts alone, and nothing shows that the key leaks."""
        return not self.found and not (self.profiling is not None and has_random_keys(self.profiling))

    def may_recall(self, score: "Score", attack: Hypotheses) -> bool:
        """Whether a model's best guess may be only the profiling key, which it was given and did not find."""
        if not self.lets_recall or score.leaks or attack.key_varies:
            return False
        if not score.stands_out:
            return True
        return self.profiling is not None and self.profiling_class(attack) in (None, attack.class_of(score.best_guess))

    def shares_keys_with(self, attack: Hypotheses) -> bool:
        """Whether both sets favour the same keys, so that a model of the text's leak would succeed."""
        if self.profiling is None or attack.truth is None or any(map(has_random_keys, (self.profiling, attack))):
            return False
        if self.profiling.key_varies or attack.key_varies:
            return not keys_are_unrelated(self.profiling, attack)
        return self.profiling_class(attack) == attack.class_of(attack.truth)


@dataclass(frozen=True)
class Score:
    p_value: float
    """Corrected for every test of the command."""
    best_guess: int
    margin: float
    """The best guess's lead, in standard deviations of the other guesses' scores."""
    stands_out: bool
    """Whether the best guess passes the test, corrected for the other guesses too."""
    tested_traces: int
    untestable: str | None = None
    """Why these predictions say nothing either way."""
    doubt: Doubt | None = None
    may_be_public: bool = False
    """Whether a model could have reached that p-value through a leak of the text alone."""
    truth: int | None = None
    information: Estimate | None = None
    curve: RankCurve | None = None
    whole_curve: RankCurve | None = None
    """To well past the disclosure, however long a curve was asked for."""
    traces_to_disclosure: int | None = None
    disclosure_range: tuple[int, int | None] | None = None
    floored_traces: int = 0
    """How many gave the true value a probability under 2^-40."""
    checkpoints: IndexArray | None = None
    totals: FloatArray | None = None
    """(checkpoints, guesses): each guess's score after so many traces, for the rank of the whole key.

    Of a class of equivalent guesses, only the first counts."""

    @property
    def leaks(self) -> bool:
        return self.p_value <= LEVEL and not self.may_be_public

    def with_verdict_of(self, other: "Score") -> "Score":
        """This guess, with the test that was made on other traces, whose key is known."""
        names = ("p_value", "may_be_public", "tested_traces", "untestable", "doubt")
        return replace(self, **{name: getattr(other, name) for name in names})

    def doubted(self, cause: Cause, reason: str) -> "Score":
        return self if self.leaks or self.doubt else replace(self, doubt=Doubt(cause, reason), untestable=reason)


def score_predictions(
    log_proba: FloatArray, hypotheses: Hypotheses, options: ScoreOptions, background: Background = Background()
) -> Score:
    """
    Args:
        log_proba: (traces, 256), as `as_log_proba` returns it; or such a block for each byte of a wide value.
    """
    require_rows("the array of predictions", log_proba, len(hypotheses))
    if len(hypotheses) > (most := MOST_SCORES // hypotheses.guesses):
        log_proba = log_proba[:most]
        hypotheses = hypotheses.take(slice(most))
    predictions = predictions_of(log_proba, hypotheses)
    classes = hypotheses.classes
    design = Design.of_rows(len(hypotheses), hypotheses.inputs, hypotheses.offset[:, None])
    tested = [_tested(prediction, design, options.tests * len(predictions), background) for prediction in predictions]
    result = min(tested, key=lambda score: (not score.leaks, score.p_value))
    scores = key_scores(predictions)
    # Where the test singles out a guess, it is right even if a leaking plaintext favours another.
    is_singled_out = result.stands_out and len(predictions) == 1
    best = result.best_guess if is_singled_out else scores.sum(axis=0, dtype=float).argmax()
    steps = np.outer(10 ** np.arange(10), [1, 2, 5]).ravel()
    checkpoints = np.unique(np.minimum(np.append(steps, options.traces or 1), len(scores)))
    totals = np.full((len(checkpoints), hypotheses.guesses), NEVER)
    totals[:, classes] = np.cumsum(
        [part.sum(axis=0, dtype=float) for part in np.split(scores, checkpoints[:-1])], axis=0
    )
    if result.may_be_public:  # what the model recalls must not shorten the search for the whole key
        totals[:, classes] = 0
    result = replace(result, best_guess=int(classes[best]), checkpoints=checkpoints, totals=totals)
    if hypotheses.truth is None:
        return result
    truth = hypotheses.class_of(hypotheses.truth)
    information = information_about(predictions)
    if information.value + 2 * information.error < CONFIDENTLY_WRONG and not background.public_is_nonlinear:
        reason = (
            "a model is confidently wrong, so it shows nothing; check its byte, its target and the scale of its input"
        )
        result = result.doubted(Cause.WRONG_MODEL, reason)
    whole = curve_to_disclosure(scores, truth, options.runs, options.seed) if result.leaks else None
    disclosure = whole.traces_to_disclosure if whole else None
    length = min(options.traces or (len(whole.mean_rank) if whole else USUAL_LENGTH), len(scores))
    curve = whole
    if curve is None or len(curve.mean_rank) < length:
        curve = rank_curve(scores, truth, options.runs, length, options.seed)
    return replace(
        result,
        truth=int(classes[truth]),
        information=information,
        curve=curve.cut(length),
        whole_curve=whole,
        traces_to_disclosure=disclosure,
        disclosure_range=disclosure_range(scores, truth, disclosure, options.runs) if disclosure else None,
        floored_traces=int(np.count_nonzero(scores[:, truth] <= np.float32(FLOOR))),
    )


def _tested(prediction: Prediction, design: Design, tests: float, background: Background) -> Score:
    log_proba, hypotheses = prediction
    count = len(hypotheses)
    truth = None if hypotheses.truth is None else hypotheses.class_of(hypotheses.truth)
    profiling_guess = background.profiling_class(hypotheses)
    if reason := untestable(hypotheses, design):
        return Score(1.0, 0, 0.0, False, count, reason)
    if len(hypotheses.classes) == 1:
        return Score(1.0, 0, 0.0, False, count).doubted(Cause.UNTESTABLE_TARGET, ONE_CLASS)
    removed = _nuisances(prediction, truth, background)
    known_leak = background.found and (removed is Removed.DRIFT or hypotheses.is_narrow)
    test = KeyTest(log_proba, hypotheses, design.repeats, removed, known_leak=known_leak)
    best = test.evidence(int(test.totals.argmax()))
    p_best = min(1.0, best.p_value * len(test.totals) * tests)
    # A model that has learned the public byte's leak names its profiling key on any device.
    recalls = best.guess == profiling_guess != truth and background.public_is_nonlinear and not background.found
    stands_out = p_best <= LEVEL and best.margin >= 1 and not recalls
    score = Score(p_best if stands_out else 1.0, best.guess, best.margin, stands_out, count)
    if truth is None:
        return score.doubted(Cause.UNKNOWN_KEY, "the key of the attack traces is unknown, and no guess stands out")
    score = replace(score, p_value=min(1.0, (best if best.guess == truth else test.evidence(truth)).p_value * tests))
    if score.leaks:
        proven = background.found or not background.shares_keys_with(hypotheses)
        return score if proven else _under_the_profiling_key(score, test.bitwise_lead(truth), background)
    if stands_out:
        return score.doubted(Cause.WRONG_KEY, "a guess stands out that is not the stated key; check the key")
    if test.follows_from_public_bits(truth):
        return score.doubted(Cause.UNTESTABLE_TARGET, FOLLOWS_FROM_PUBLIC)
    too_few = f"there are only {count} traces to test on" if count < ENOUGH_TRACES else None
    return replace(score, untestable=test.obstacle(truth) or too_few)


def _nuisances(prediction: Prediction, truth: int | None, background: Background) -> Removed:
    # A model of the key's own leak favours some wrong guesses steadily, so the right one leads without standing out.
    if background.found and (
        background.linear or (background.profiling_keys_vary and _best_class(prediction) == truth)
    ):
        return Removed.DRIFT
    # Under random keys, a model cannot have learned the public byte's leak.
    if background.profiling is not None and has_random_keys(background.profiling):
        return Removed.PUBLIC_BITS
    return Removed.ORDINARY_SHAPES


def _best_class(prediction: Prediction) -> int:
    return int(key_scores([prediction]).sum(axis=0, dtype=float).argmax())


def _under_the_profiling_key(score: Score, bitwise_lead: float, background: Background) -> Score:
    """The model succeeds where the search found nothing, and may only have learned a leak of the public byte."""
    bitwise = bitwise_lead >= BITWISE_LEAD
    if bitwise and not background.public_is_nonlinear:
        return score
    score = replace(score, may_be_public=True, stands_out=False)
    if background.public_is_nonlinear and not bitwise:
        return replace(score, untestable="under one key, the model could learn the public byte's own leak")
    reason = "under one key, a model learns something that may or may not involve the key; profile with varying keys"
    return score.doubted(Cause.PUBLIC_OR_KEY, reason)
