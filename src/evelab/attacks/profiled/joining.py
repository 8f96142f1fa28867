"""Fitting the values that join a round's bytes, and keeping them where they beat single bytes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from evelab.algorithms.values import Values
from evelab.algorithms.wiring import PARTS, OuterRounds, outer_rounds
from evelab.attacks.joint.beliefs import Observations
from evelab.attacks.joint.round_model import RoundModel
from evelab.attacks.joint.runs import Pool, Runs, pool_size
from evelab.attacks.profiled.fitting import FittedModel, Fitter, framed_part
from evelab.attacks.profiled.values import ModelledPart
from evelab.core.arrays import FloatArray
from evelab.core.progress import Progress
from evelab.models.inner.fitting import fit_inner_values
from evelab.models.share import ShareModel
from evelab.preparation.capture import Capture
from evelab.preparation.framing import Framing
from evelab.search.result import Search
from evelab.traces.dataset import TraceSet

VALIDATION_WORK = 500_000
VALIDATION_RUNS = 16


@dataclass(frozen=True)
class FramedRound:
    model: RoundModel
    framing: Framing


def round_of(fitted: Mapping[ModelledPart, FittedModel]) -> FramedRound:
    """Of the parts of one round key that have the best framing."""
    fits = fitted.values()
    framing = max((fit.framing for fit in fits), key=lambda one: sum(fit.merit for fit in fits if fit.framing is one))
    alike = {value.byte: fit for value, fit in fitted.items() if fit.framing is framing}
    models = {byte: fit.model for byte, fit in alike.items()}
    return FramedRound(RoundModel(models, {byte: fit.target for byte, fit in alike.items()}), framing)


def is_worth_joining(found: Search, capture: Capture, *, a_model_leaks: bool) -> bool:
    """A capture that is too large to hold is read again only if the search has met a value of no single byte."""
    if not capture.held:
        return any(finding.target is None for finding in found.findings)
    return bool(found.findings) or a_model_leaks


def with_inner_values(fitter: Fitter, single: FramedRound, use_masks: bool, progress: Progress) -> FramedRound:
    model = single.model
    rounds = outer_rounds(fitter.capture.algorithm, model.target)
    data = framed_part(fitter.capture, single.framing, 0, fitter.part)
    is_whole = rounds.algorithm.can_run(data.public(model.target), data.fields["key"])
    if not (is_whole and all(isinstance(one, ShareModel) for one in model.models.values()) and rounds.candidates):
        return single
    profiling = fitter.profiling_of(single.framing, model.target, use_masks)
    bits = [model.models[byte].validation_information if byte in model.models else 0 for byte in range(PARTS)]
    if (fit := fit_inner_values(profiling, rounds, data.fields, bits, fitter.seed, progress)) is None:
        return single
    inner, held_out, logs = fit
    joined = replace(model, inner=inner)
    if joined.completes_long_key(rounds.algorithm):  # single bytes cannot
        return replace(single, model=joined)
    progress("Validating the values that join the bytes", 0)
    size = pool_size(inner, VALIDATION_WORK)
    pool = pool_of(joined, rounds, data.take(held_out[:size]), logs[:, :size])
    is_better = Runs.of(pool, VALIDATION_RUNS, VALIDATION_WORK, fitter.seed).beat_single_bytes
    return replace(single, model=joined) if is_better else single


def pool_of(model: RoundModel, rounds: OuterRounds, data: TraceSet, logs: FloatArray | None = None) -> Pool:
    """
    Args:
        data: framed traces with their keys.
        logs: the inner values' log-likelihoods, by templates that have not seen these traces.
    """
    assert model.inner is not None
    texts = data.public(model.target)
    unkeyed = TraceSet(data.traces, **{model.target.field: texts})
    seen = model.observations(unkeyed) if logs is None else Observations(np.ascontiguousarray(logs), texts)
    round_keys = np.array(Values(data.fields).of(rounds.subkeys)).T
    return Pool.of(model.inner, model.part_scores(unkeyed), seen, round_keys)
