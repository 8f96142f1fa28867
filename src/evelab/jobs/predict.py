"""The `predict` job: a fitted model's log-probabilities for the traces that it has not seen."""

import numpy as np

from evelab.core.arrays import FloatArray
from evelab.core.errors import InputError
from evelab.core.views import select_rows
from evelab.jobs.compared_models import input_framing
from evelab.models.base import Model
from evelab.preparation.cleaning import bounded, survey
from evelab.preparation.framing import Framing, Window
from evelab.preparation.splitting import held_out_from
from evelab.traces.dataset import Dataset


def predict(model: Model, data: Dataset, window: Window | None = None) -> tuple[FloatArray, list[str]]:
    """One row for each attack trace; of a single set, for every trace unless the model was fitted on it."""
    assert model.framing is not None
    traces, notes = (data.attack or data.profiling).traces, list(data.notes)
    framing = input_framing(model, Framing(traces.shape[1], window))
    model.framing.require_length(framing.apply(traces))
    found = survey(traces, (framing if framing.window else model.framing).columns)
    seen = np.isin(found.fingerprints, model.fingerprints) & found.identifies & ~found.blank & ~found.duplicate
    first = held_out_from(len(traces)) if data.attack is None and seen.any() else 0
    if seen[first:].any() and data.attack is None:
        raise InputError("the model was fitted on these traces, so its predictions for them would flatter it")
    if first:
        notes.append(
            f"The model was fitted on this file, so only its last {len(traces) - first:,} traces were predicted."
        )
    return model.log_proba(framing.apply(select_rows(bounded(traces, found), slice(first, None)))), notes
