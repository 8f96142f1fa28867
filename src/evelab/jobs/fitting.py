"""Fitting any model on one byte, after choosing on validation traces how to look at the data."""

import inspect
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evelab.algorithms.targets import FIRST_ROUND, LAST_ROUND, LAST_ROUND_VALUE, Target, TargetLike, as_target
from evelab.core.errors import InputError
from evelab.core.progress import Progress
from evelab.jobs.preparation import framed
from evelab.models.base import Model, Predictor
from evelab.models.plaintext_leak import hide_public
from evelab.models.share import ShareModel, TemplateModel
from evelab.preparation.alignment import find_alignment
from evelab.preparation.framing import Framing, Window
from evelab.traces.dataset import TraceSet


@dataclass(frozen=True)
class View:
    """One way to look at the profiling traces."""

    framing: Framing
    target: Target
    profiling: TraceSet


def default_target(target: TargetLike | None, data: TraceSet) -> Target:
    if target is not None:
        return as_target(target)
    return LAST_ROUND if data.plaintext is None and data.ciphertext is not None else FIRST_ROUND


def framings(sets: Sequence[TraceSet], window: Window | None, align: bool | None) -> list[Framing]:
    """The framings worth trying, the likelier first. The reference comes from the first set."""
    plain = Framing(sets[0].samples, window)
    windowed = [plain.apply(part.traces) for part in sets]
    if align is False:
        return [plain]
    alignment = None if align else find_alignment(windowed[0])
    if alignment is None and (align or any(map(find_alignment, windowed[1:]))):
        alignment = find_alignment(windowed[0], insist=True)
    if alignment is None:
        return [plain]
    return [replace(plain, alignment=alignment)] + ([] if align else [plain])


def views(profiling: TraceSet, candidates: Sequence[Framing], target: Target) -> list[View]:
    """Hardware leaks the last round's transition, and software its value, so both are tried."""
    if profiling.key is None:
        raise InputError("profiling needs the key of the profiling traces; give it with --key, or try evelab cpa")
    targets = [LAST_ROUND, LAST_ROUND_VALUE] if target is LAST_ROUND else [target]
    sets = [framed(profiling, framing) for framing in candidates]
    return [View(framing, own, data) for framing, data in zip(candidates, sets, strict=True) for own in targets]


def fit(model: Predictor, view: View, byte: int, use_masks: bool, seed: int, progress: Progress) -> tuple[bool, float]:
    """Returns whether masks were used, and the seconds taken."""
    started = time.perf_counter()
    hypotheses = view.profiling.hypotheses(view.target, byte)
    secret, masks = hypotheses.secret(), view.profiling.masks if use_masks else None
    traces = hide_public(view.profiling.traces, hypotheses.public, secret, seed)
    if isinstance(model, Model):
        used = model.fit(traces, secret, masks, progress=progress).masks_used
    else:
        used = masks is not None and "masks" in inspect.signature(model.fit).parameters
        extra: dict[str, Any] = {"masks": masks} if used else {}
        model.fit(np.asarray(traces), secret, **extra)
    return used, time.perf_counter() - started


def fit_best_view(
    model: Predictor, options: Sequence[View], byte: int, use_masks: bool, seed: int, progress: Progress
) -> tuple[Predictor, View, bool, float]:
    """A share model judges the views itself; for any other model, a share model judges first."""
    if len(options) == 1:
        return model, options[0], *fit(model, options[0], byte, use_masks, seed, progress)
    trials = []
    for view in options:
        judge = (
            model.fresh()
            if isinstance(model, ShareModel)
            else (ShareModel if view.profiling.samples <= 5000 else TemplateModel)(seed=seed)
        )
        trials.append(
            (judge, view, *fit(judge, view, byte, use_masks or not isinstance(model, ShareModel), seed, progress))
        )
    # Validation cannot see that only the attack traces are misaligned, so the aligned view wins a near tie.
    judge, view, used, _ = max(
        trials, key=lambda trial: trial[0].validation_information * (1.25 if trial[1].framing.alignment else 1)
    )
    if isinstance(model, ShareModel):
        return judge, view, used, sum(trial[3] for trial in trials)
    return model, view, *fit(model, view, byte, use_masks, seed, progress)
