"""Everything that one model's predictions say about one key byte."""

from dataclasses import dataclass, replace

import numpy as np

from evelab.algorithms.targets import Hypotheses
from evelab.core.arrays import FloatArray, IndexArray, require_rows
from evelab.core.errors import InputError, require_at_least
from evelab.scoring.information import Estimate, perceived_information
from evelab.scoring.predictions import FLOOR
from evelab.scoring.ranks import MOST_RUNS, USUAL_LENGTH, RankCurve, curve_to_disclosure, key_scores, rank_curve
from evelab.scoring.significance import ENOUGH_TRACES, LEVEL, KeyTest, untestable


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
class Score:
    p_value: float
    """Corrected for every test of the command."""
    best_guess: int
    margin: float
    """The best guess's lead, in standard deviations of the other guesses' scores."""
    stands_out: bool
    """Whether the best guess passes the test, corrected for the 256 guesses too."""
    tested_traces: int
    obstacle: str | None = None
    """Why the absence of a leak cannot be concluded."""
    weakest_leak: float | None = None
    """Bits a trace that the test would have found 9 times in 10."""
    truth: int | None = None
    information: Estimate | None = None
    curve: RankCurve | None = None
    traces_to_disclosure: int | None = None
    floored_traces: int = 0
    """How many gave the true value a probability under 2^-40."""
    checkpoints: IndexArray | None = None
    totals: FloatArray | None = None
    """(checkpoints, 256): each guess's score after so many traces, for the rank of the whole key."""

    @property
    def leaks(self) -> bool:
        return self.p_value <= LEVEL

    def with_verdict_of(self, other: "Score") -> "Score":
        """This guess, with the test that was made on other traces, whose key is known."""
        names = ("p_value", "tested_traces", "obstacle", "weakest_leak")
        return replace(self, **{name: getattr(other, name) for name in names})


def score_predictions(log_proba: FloatArray, hypotheses: Hypotheses, scoring: ScoreOptions) -> Score:
    """
    Args:
        log_proba: (traces, 256), as `as_log_proba` returns it.
    """
    require_rows("the array of predictions", log_proba, len(hypotheses))
    result = _tested(log_proba, hypotheses, scoring.tests)
    scores = key_scores(log_proba, hypotheses)
    # Where the test singles out a guess, it is right even if a leaking plaintext favours another.
    if not result.stands_out:
        result = replace(result, best_guess=int(scores.sum(axis=0, dtype=float).argmax()))
    if (truth := hypotheses.truth) is None:
        return result
    curve = curve_to_disclosure(scores, truth, scoring.runs, scoring.seed) if result.leaks else None
    disclosure = curve.traces_to_disclosure if curve else None
    length = min(scoring.traces or (len(curve.mean_rank) if curve else USUAL_LENGTH), len(scores))
    if curve is None or len(curve.mean_rank) < length:
        curve = rank_curve(scores, truth, scoring.runs, length, scoring.seed)
    steps = np.outer(10 ** np.arange(10), [1, 2, 5]).ravel()
    checkpoints = np.unique(np.minimum(np.append(steps, scoring.traces or 1), len(scores)))
    return replace(
        result,
        truth=truth,
        information=perceived_information(log_proba, hypotheses.secret()),
        curve=curve.cut(length),
        traces_to_disclosure=disclosure,
        floored_traces=int(np.count_nonzero(scores[:, truth] <= np.float32(FLOOR))),
        checkpoints=checkpoints,
        totals=np.cumsum([part.sum(axis=0, dtype=float) for part in np.split(scores, checkpoints[:-1])], axis=0),
    )


def _tested(log_proba: FloatArray, hypotheses: Hypotheses, tests: float) -> Score:
    count, truth = len(hypotheses), hypotheses.truth
    if obstacle := untestable(hypotheses):
        return Score(1.0, 0, 0.0, False, count, obstacle)
    test = KeyTest(log_proba, hypotheses)
    best = test.evidence(int(test.totals.argmax()))
    p_best = min(1.0, best.p_value * 256 * tests)
    stands_out = p_best <= LEVEL and best.margin >= 1
    if truth is None:
        obstacle = None if stands_out else "the key of the attack traces is unknown, and no guess stands out"
        return Score(p_best if stands_out else 1.0, best.guess, best.margin, stands_out, count, obstacle)
    p_value = min(1.0, (best if best.guess == truth else test.evidence(truth)).p_value * tests)
    if p_value > LEVEL:
        obstacle = test.obstacle(truth)
        if stands_out:
            obstacle = f"the guess 0x{best.guess:02x} stands out, not the stated key; check the key"
        elif count < ENOUGH_TRACES:
            obstacle = f"there are only {count} traces to test on"
    return Score(p_value, best.guess, best.margin, stands_out, count, obstacle, test.weakest_leak(truth, LEVEL / tests))
