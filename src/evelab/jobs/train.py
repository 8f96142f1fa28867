"""The `train` job: one model of one value, fitted as `evaluate` fits it."""

from dataclasses import replace

from evelab.algorithms.targets import TargetLike
from evelab.core.arrays import evenly_spaced
from evelab.core.progress import Progress, silent
from evelab.jobs.evaluate import require_key
from evelab.jobs.excerpt import excerpt_of
from evelab.jobs.fitting import fit_best
from evelab.jobs.question import default_target, one_byte
from evelab.jobs.values import value_of
from evelab.models.base import FINGERPRINTS, Model
from evelab.models.loading import BLIND
from evelab.preparation.framing import Window
from evelab.preparation.prepared import prepare
from evelab.preparation.splitting import split, without_glitches
from evelab.traces.dataset import Dataset


def train(
    data: Dataset,
    model: Model,
    byte: int | None = None,
    *,
    algorithm: str | None = None,
    ignore_masks: bool = False,
    target: TargetLike | None = None,
    window: Window | None = None,
    align: bool | None = None,
    progress: Progress = silent,
) -> tuple[Model, list[str]]:
    """A model that remembers its window, alignment and origin, and notes on the data."""
    require_key(data)
    prepared = prepare(data, algorithm, window, align)
    chosen = default_target(target, prepared.sets[0].data, prepared.algorithm)
    value = value_of(one_byte(prepared.sets[0].data, byte, chosen), chosen, prepared.algorithm)
    parts = without_glitches(split(prepared.sets, len(data.profiling)), window)
    use_masks = not ignore_masks and model.name != BLIND
    mask_uses = {use_masks} if model.picks_samples else set()
    excerpts = [
        excerpt_of(prepared, parts, framing, [value], mask_uses, not mask_uses, progress)
        for framing in prepared.framings
    ]
    fitted = fit_best(model, excerpts, value, use_masks, model.seed, progress)
    model, excerpt = fitted.model, fitted.excerpt
    shares, columns = [share.within(excerpt.columns) for share in model.shares], excerpt.framing.columns
    if len(excerpt.columns) < columns.stop - columns.start:
        model.widen(excerpt.columns - columns.start, columns.stop - columns.start)
    model.framing, model.shares = excerpt.framing, shares
    model.origin = replace(model.origin, dataset=data.name, byte=value.byte, target=fitted.target.name)
    if (fingerprints := parts.profiling.fingerprints) is not None:
        model.fingerprints = fingerprints[evenly_spaced(len(fingerprints), FINGERPRINTS)]
    return model, [*prepared.notes, *parts.notes]
