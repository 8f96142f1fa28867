"""A fitted model for the traces of another device than it was fitted on."""

from copy import copy
from dataclasses import replace

from evelab.core.errors import InputError
from evelab.models.base import Model
from evelab.preparation.aligning import requested_alignment
from evelab.preparation.framing import Framing
from evelab.traces.dataset import Dataset, TraceSet


def matched_model(model: Model, attack: TraceSet, data: Dataset) -> tuple[Model, list[str]]:
    """The model, or a copy that matches these traces to its own device first, and notes on what it does to them.

    Args:
        attack: what the model is about to be handed.
        data: a model that does not know its device is taken to be fitted on that of the profiling traces.
    """
    framing = model.framing
    assert framing is not None
    notes = []
    if framing.steps.changes_samples and not data.steps.changes_samples:
        note = f"{model.name} prepares its traces by {framing.steps.in_words(framing.timing)}"
        if not framing.axis.counts_captured_samples:
            note += ", and its sample numbers count the prepared ones"
        notes.append(f"{note}.")
    aligned = _aligned_on_request(framing, attack, data)
    if data.steps.aligns and aligned is framing:
        notes.append(f"{model.name} aligns traces as it did those that it was fitted on, and not as was asked now.")
    elif aligned is not framing and aligned.alignment is not None:
        notes.append(f"For {model.name}, the traces were aligned {aligned.alignment.in_words()}.")
    framing = aligned
    if data.steps.match_devices and framing.steps.match_devices:
        if framing.signature is None and data.attack is not None and not data.steps.changes_samples:
            framing = framing.signed(data.profiling) if framing.samples == data.profiling.samples else framing
        framing = framing.matched(attack)
    if framing.match is not None:
        notes.append(framing.match.note(f"those that {model.name} was fitted on", float(framing.steps.ratio)))
    elif aligned is model.framing:
        return model, notes
    matched = copy(model)
    matched.framing = framing
    return matched, notes


def _aligned_on_request(framing: Framing, attack: TraceSet, data: Dataset) -> Framing:
    """For a model that has no alignment of its own."""
    if framing.alignment is not None or not data.steps.aligns:
        return framing
    if framing.samples != data.profiling.samples:
        raise InputError("this model takes a window that was cut out for it; align the traces with convert first")
    return replace(framing, alignment=requested_alignment(attack, framing, data.steps))
