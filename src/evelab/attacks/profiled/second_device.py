"""A fitted model for the traces of another device than it was fitted on."""

from copy import copy

from evelab.models.base import Model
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
    if not (data.steps.match_devices and framing.steps.match_devices):
        return model, notes
    if framing.signature is None and data.attack is not None and not data.steps.changes_samples:
        framing = framing.signed(data.profiling) if framing.samples == data.profiling.samples else framing
    if (framing := framing.matched(attack)).match is None:
        return model, notes
    matched = copy(model)
    matched.framing = framing
    return matched, [*notes, framing.match.note(f"those that {model.name} was fitted on", float(framing.steps.ratio))]
