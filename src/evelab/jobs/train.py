"""The `train` job: a model of one byte or several, fitted as `evaluate` fits it."""

from dataclasses import replace

from evelab.algorithms.targets import TargetLike
from evelab.attacks.profiled.attacks import background_of
from evelab.attacks.profiled.fitting import FittedModel, Fitter
from evelab.attacks.profiled.recall import only_recalls
from evelab.attacks.profiled.values import value_of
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
from evelab.models.origin import digest_of
from evelab.preparation.capture import prepare
from evelab.preparation.cleaning import Cleaned
from evelab.preparation.design import Design
from evelab.preparation.framing import Window
from evelab.preparation.lengths import within
from evelab.preparation.splitting import calm_only, split
from evelab.search.question import Bytes, chosen_bytes, default_target, one_byte, question_of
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
        capture = prepare(data, algorithm, window, align, mapper)
        first = capture.sets[0].data
        chosen = default_target(target, first, capture.algorithm)
        count = first.byte_count(chosen)
        key_bytes = [one_byte(first, None, chosen)] if byte is None else chosen_bytes(byte, count)
        question = question_of(key_bytes, chosen, capture.algorithm)
        found = search(capture, question, model.seed, progress, masks_last=not use_masks)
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
    options = ScoreOptions(1, 1, model.seed, tests=len(values))
    models = {}
    recalled = []
    for value, fit in fitted.items():
        background = background_of(value, fit.target, parts.profiling.data, design, found)
        kept: Model | None = fit.model
        if not reveal_key and only_recalls(fit, value.byte, capture, parts, background, options):
            recalled.append(value.byte)
            kept = fit.model.blank()
        if kept is not None:
            models[value.byte] = _with_origin(replace(fit, model=kept), value.byte, data, parts.profiling)
    if not models:
        raise InputError(f"nothing was saved, since {_why_withheld(recalled)}")
    notes = [*capture.notes, *parts.notes]
    if recalled:
        notes.append(f"Part of the fit was not saved, since {_why_withheld(recalled)}.")
    return KeyModel(models, count) if len(key_bytes) > 1 else models[key_bytes[0]], notes


def _why_withheld(key_bytes: list[int]) -> str:
    return (
        f"the model shows no leak of {numbered('byte', key_bytes)} on held-out traces, and may only have memorised the "
        "stated key; profile with varying keys, or keep it with --reveal-key"
    )


def _with_origin(fitted: FittedModel, byte: int, data: Dataset, profiling: Cleaned) -> Model:
    model = fitted.model
    model.framing = fitted.framing
    model.shares = [share.moved(fitted.framing.columns.start) for share in model.shares]
    digest = digest_of(fitted.target, profiling.data)
    name = data.stated_keys.hidden_in(data.name)
    model.origin = replace(model.origin, dataset=name, byte=byte, target=fitted.target.name, target_digest=digest)
    if (fingerprints := profiling.fingerprints) is not None:
        model.fingerprints = fingerprints[evenly_spaced(len(fingerprints), FINGERPRINTS)]
    return model
