"""What `evaluate` and `score` return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evelab.jobs.screen import Screening
from evelab.jobs.verdict import Verdict, decide
from evelab.models.share import Share
from evelab.scoring.key_rank import KeyRank, key_rank
from evelab.scoring.score import Score


@dataclass(frozen=True)
class ModelResult:
    """One model on one key byte. The properties carry the names of the JSON keys."""

    model: str
    byte: int
    target: str
    score: Score
    key_varies: bool
    """If so, a guess is an XOR offset from each trace's own key, and 0 is right."""
    masks_used: bool = False
    aligned: bool = False
    parameters: int | None = None
    fit_seconds: float = 0.0
    predict_seconds: float = 0.0
    shares: Sequence[Share] = field(default=(), repr=False)

    @property
    def leaks(self) -> bool:
        return self.score.leaks

    @property
    def p_value(self) -> float:
        return self.score.p_value

    @property
    def best_guess(self) -> int:
        return self.score.best_guess

    @property
    def traces_to_disclosure(self) -> int | None:
        return self.score.traces_to_disclosure

    @property
    def perceived_information(self) -> float | None:
        return self.score.information.value if self.score.information else None

    @property
    def mean_rank(self) -> list[float] | None:
        return self.score.curve.mean_rank.tolist() if self.score.curve else None


@dataclass(frozen=True)
class Evaluation:
    dataset: str
    results: Sequence[ModelResult]
    screen: Sequence[Screening]
    obstacles: Sequence[str]
    """Why finding no leak would not be a conclusion."""
    notes: Sequence[str]
    settings: Mapping[str, Any]

    @property
    def verdict(self) -> Verdict:
        return decide(
            any(result.leaks for result in self.results) or any(test.leaks for test in self.screen), self.obstacles
        )

    def key_ranks(self) -> dict[str, dict[int, KeyRank]]:
        """For each model that attacked all 16 bytes and found a leak: the whole key's rank by number of traces."""
        ranks = {}
        for model in dict.fromkeys(result.model for result in self.results):
            scores = [
                result.score for result in self.results if result.model == model and result.score.totals is not None
            ]
            if (
                len(scores) == 16
                and any(score.leaks for score in scores)
                and (counts := scores[0].checkpoints) is not None
            ):
                totals, key = (
                    np.array([score.totals for score in scores]),
                    np.array([score.truth for score in scores]),
                )
                ranks[model] = {int(count): key_rank(totals[:, index], key) for index, count in enumerate(counts)}
        return ranks


def obstacles_of(results: Sequence[ModelResult], unsupported_masking: str | None) -> list[str]:
    reasons = [f"the device's masking is not supported: {unsupported_masking}"] if unsupported_masking else []
    for reason in dict.fromkeys(result.score.obstacle for result in results if result.score.obstacle):
        affected = sorted({result.byte for result in results if result.score.obstacle == reason})
        everywhere = affected == sorted({result.byte for result in results})
        reasons.append(reason if everywhere else f"{reason} (byte {', '.join(map(str, affected))})")
    return reasons
