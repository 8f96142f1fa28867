"""Fitting any model on one value, after choosing on validation traces how to look at the data."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from evelab.algorithms.targets import Target
from evelab.core.arrays import IndexArray, in_memory_if_small
from evelab.core.progress import Progress
from evelab.core.views import select_columns
from evelab.jobs.excerpt import Excerpt
from evelab.jobs.values import Value
from evelab.models.base import Model
from evelab.models.plaintext_leak import hide_public
from evelab.models.share import LONGEST_FALLBACK, ShareModel, TemplateModel
from evelab.preparation.sets import input_numbers, varies_in_several_bytes

ALIGNED_BONUS = 1.25
"""Validation cannot see that only the attack traces are misaligned, so the aligned view wins a near tie."""
BURST_MARGIN = 3


@dataclass(frozen=True)
class Fitted:
    model: Model
    """Applies to the excerpt's traces."""
    excerpt: Excerpt
    target: Target
    seconds: float


def fit_best(
    model: Model, excerpts: Sequence[Excerpt], value: Value, use_masks: bool, seed: int, progress: Progress
) -> Fitted:
    """A model that validates judges the views itself; for any other, a share model judges first."""
    views = [(excerpt, target) for excerpt in excerpts for target in value.targets]
    if len(views) == 1:
        return _fit(model, *views[0], value, use_masks, seed, progress)
    short = excerpts[0].profiling.samples <= LONGEST_FALLBACK
    judge = model if model.validates else (ShareModel if short else TemplateModel)(seed=seed)
    trials = [_fit(judge, *view, value, use_masks or not model.validates, seed, progress) for view in views]
    best = max(
        trials,
        key=lambda trial: (
            trial.model.validation_information * (ALIGNED_BONUS if trial.excerpt.framing.alignment else 1)
        ),
    )
    if model.validates:
        return replace(best, seconds=sum(trial.seconds for trial in trials))
    return _fit(model, best.excerpt, best.target, value, use_masks, seed, progress)


def _fit(
    unfitted: Model, excerpt: Excerpt, target: Target, value: Value, use_masks: bool, seed: int, progress: Progress
) -> Fitted:
    started, model, data = time.perf_counter(), unfitted.fresh(), excerpt.profiling
    hypotheses = data.hypotheses(target, value.byte)
    secret, columns = hypotheses.secret(), excerpt.picks.get((value, use_masks))
    # Under one key, hiding the text's leak would hide such a secret too. So the model sees only where it was found.
    resembles_text = target.linear and not hypotheses.key_varies and bool(value.findings)
    if resembles_text:
        columns = _found_columns(excerpt, value)
    if not model.picks_samples:
        columns = None
    traces = data.traces if columns is None else in_memory_if_small(select_columns(data.traces, columns))
    inputs = input_numbers([data]) if varies_in_several_bytes(data) else None
    if not resembles_text:
        traces = hide_public(traces, hypotheses.public, secret, seed, inputs)
    model.fit(traces, secret, data.masks if use_masks else None, inputs=inputs, progress=progress)
    if columns is not None:
        model.widen(columns, data.samples)
    return Fitted(model, excerpt, target, time.perf_counter() - started)


def _found_columns(excerpt: Excerpt, value: Value) -> IndexArray:
    bursts = [
        np.arange(first - BURST_MARGIN, last + BURST_MARGIN + 1) for first, last in value.found_ranges(with_masks=True)
    ]
    return np.flatnonzero(np.isin(excerpt.columns, np.concatenate(bursts)))
