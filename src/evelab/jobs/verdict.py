"""The verdict of a command, and how its one chance in a thousand of a false alarm is shared out."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from evelab.algorithms.targets import Hypotheses
from evelab.models.share import FEWEST_BLIND, ShareModel
from evelab.scoring.score import Score

Verdict: TypeAlias = Literal["leaks", "no-leak-found", "inconclusive"]

MODELS_SHARE = 0.5
"""Of the level, for `evaluate`'s models. Up to four CPAs take a tenth each, and the last tenth is below."""
KNOWN_KEY_LEVEL = 0.0001 / 6
"""For each of the screen's tests with the known key: one after each CPA, and two of the S-box input."""


def decide(leaks: bool, obstacles: Sequence[str]) -> Verdict:
    return "leaks" if leaks else "inconclusive" if obstacles else "no-leak-found"


def doubt_about_fit(model: object, profiling: Hypotheses, score: Score) -> str | None:
    """Why a freshly fitted model's failure to find a leak would prove little."""
    if len(profiling) < FEWEST_BLIND:
        return f"there are only {len(profiling)} traces to fit a model on"
    if (values := len(np.unique(profiling.secret()))) < 16:
        return f"the secret takes only {values} of its values in the profiling traces"
    if not isinstance(model, ShareModel) or score.information is None:
        return None
    if model.validation_information < max(0.01, score.weakest_leak or 0):
        return None
    if score.information.value < model.validation_information / 4:
        return (
            "the model works on held-out profiling traces but not on the attack traces; check their plaintexts, "
            "key and scale"
        )
    return None
