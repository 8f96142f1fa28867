"""The `train` job: a model of one byte or several, fitted as `evaluate` fits it."""

from collections.abc import Mapping
from dataclasses import replace

from evelab.algorithms.targets import TargetLike
from evelab.attacks.profiled.attacks import background_of
from evelab.attacks.profiled.fitting import FittedModel, Fitter
from evelab.attacks.profiled.joining import is_worth_joining, round_of, with_inner_values
from evelab.attacks.profiled.recall import only_recalls
from evelab.attacks.profiled.values import ModelledPart, value_of
from evelab.attacks.scoring.score import ScoreOptions
from evelab.core.arrays import evenly_spaced
from evelab.core.errors import InputError
from evelab.core.progress import Progress, silent
from evelab.core.words import numbered
from evelab.jobs.cluster import workers
from evelab.jobs.evaluate import require_key
from evelab.models.base import FINGERPRINTS, Model
from evelab.models.files.loading import BLIND
from evelab.models.key_model import KeyModel
from evelab.models.origin import Origin, digest_of
from evelab.preparation.capture import prepare
from evelab.preparation.cleaning import Cleaned
from evelab.preparation.design import Design
from evelab.preparation.framing import Window
from evelab.preparation.layout import Layout
from evelab.preparation.lengths import within
from evelab.preparation.splitting import Split, calm_only, split
from evelab.search.question import Bytes, chosen_bytes, default_target, one_byte, question_of
from evelab.search.result import Search
from evelab.search.search import search
from evelab.traces.dataset import Dataset


def train(
    data: Dataset,
    model: Model,
    byte: Bytes = None,
    *,
    algorithm: str | None = None,
    ignore_masks: bool = False,
    target: TargetLike | None = None,
    window: Window | None = None,
    align: bool | None = None,
    reveal_key: bool = False,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> tuple[Model, list[str]]:
    """A model that remembers its window, alignment and origin, and notes on the data.

    Args:
        reveal_key: keep what it may only have memorised of the profiling key.
    """
    require_key(data)
    data = within(window, data)
    use_masks = not ignore_masks and model.name != BLIND
    with workers(scheduler) as (_, mapper):
        capture = prepare(data, algorithm, window, align, mapper, progress)
        first = capture.sets[0].data
        chosen = default_target(target, first, capture.algorithm)
        count = first.byte_count(chosen)
        key_bytes = chosen_bytes(byte, count, first.labelled_byte(chosen))
        if byte is None and not model.picks_samples:  # a network for every byte would take hours
            key_bytes = [one_byte(first, None, chosen)]
        question = question_of(key_bytes, chosen, capture.algorithm)
        found = search(capture, question, model.seed, progress, mapper, masks_last=not use_masks)
        values = [
            replace(
                value_of(place, chosen, capture.algorithm),
                findings=value_of(place, chosen, capture.algorithm, found.findings).findings,
            )
            for place in key_bytes
        ]
        parts = calm_only(split(capture.sets, len(data.profiling)), capture.framings[0])
        design = Design.of([parts.profiling.data])
        fitter = Fitter(capture, parts.profiling, design, values, model.seed, mapper, one_view=True)
        fitted = fitter.fit(model, values, use_masks, progress)
        kept, recalled = (fitted, []) if reveal_key else _without_recall(fitted, fitter, parts, found)
        if not kept:
            raise InputError(f"nothing was saved, since {_why_withheld(recalled)}")
        inner = None
        a_model_leaks = any(fit.model.shares for fit in kept.values())
        if len(kept) == chosen.parts and is_worth_joining(found, capture, a_model_leaks=a_model_leaks):
            inner = with_inner_values(fitter, round_of(kept), use_masks, progress).model.inner
    origin = Origin(
        dataset=data.stated_keys.hidden_in(data.name),
        layout=Layout.of(capture.identification, data.profiling),
        is_vetted=not reveal_key,
    )
    models = {value.byte: _with_origin(fit, value.byte, origin, parts.profiling) for value, fit in kept.items()}
    notes = [*capture.notes, *parts.notes]
    if recalled:
        notes.append(f"Part of the fit was not saved, since {_why_withheld(recalled)}.")
    return KeyModel(models, count, inner) if len(key_bytes) > 1 else models[key_bytes[0]], notes


def _without_recall(
    fitted: Mapping[ModelledPart, FittedModel], fitter: Fitter, parts: Split, found: Search
) -> tuple[dict[ModelledPart, FittedModel], list[int]]:
    """The fits that may be saved, and the bytes of those that may not."""
    options = ScoreOptions(1, 1, fitter.seed, tests=len(fitted))
    kept = {}
    recalled = []
    for value, fit in fitted.items():
        background = background_of(value, fit.target, parts.profiling.data, fitter.design, found)
        model: Model | None = fit.model
        if only_recalls(fit, value.byte, fitter.capture, parts, background, options):
            recalled.append(value.byte)
            model = fit.model.blank()
        if model is not None:
            kept[value] = replace(fit, model=model)
    return kept, recalled


def _why_withheld(key_bytes: list[int]) -> str:
    return (
        f"the model shows no leak of {numbered('byte', key_bytes)} on held-out traces, and may only have memorised the "
        "stated key; profile with varying keys, or keep it with --reveal-key"
    )


def _with_origin(fitted: FittedModel, byte: int, origin: Origin, profiling: Cleaned) -> Model:
    model = fitted.model
    model.framing = fitted.framing
    model.shares = [share.moved(fitted.framing.columns.start) for share in model.shares]
    digest = digest_of(fitted.target, profiling.data)
    model.origin = replace(
        origin, traces=model.origin.traces, byte=byte, target=fitted.target.name, target_digest=digest
    )
    if (fingerprints := profiling.fingerprints) is not None:
        model.fingerprints = fingerprints[evenly_spaced(len(fingerprints), FINGERPRINTS)]
    return model
