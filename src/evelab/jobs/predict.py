"""The `predict` job: a fitted model's log-probabilities for the traces that it has not seen."""

import numpy as np

from evelab.algorithms.catalogue import algorithm_of
from evelab.attacks.profiled.compared_models import input_framing
from evelab.attacks.profiled.second_device import matched_model
from evelab.core.arrays import Array, ByteArray, FloatArray
from evelab.core.errors import InputError
from evelab.core.words import numbered
from evelab.models.base import Model
from evelab.preparation.cleaning import bounded, survey
from evelab.preparation.framing import Framing, Window
from evelab.preparation.identification import identify
from evelab.preparation.lengths import within
from evelab.preparation.splitting import held_out_from
from evelab.traces.dataset import Dataset, TraceSet


def predict(
    model: Model, data: Dataset, window: Window | None = None, byte: int | None = None
) -> tuple[FloatArray, list[str]]:
    """One row for each attack trace; of a single set, for every trace unless the model was fitted on it.

    Args:
        byte: of a model of several, the only one to predict.
    """
    by_byte = model.by_byte()
    if byte is not None:
        if by_byte and byte not in by_byte:
            raise InputError(f"the model was fitted on {numbered('byte', by_byte)}, and not on byte {byte}")
        model = by_byte.get(byte, model)
    data = within(window, data)
    attack, _, notes = unseen_traces(model, data, window)
    if model.origin.target and not model.origin.built_in_target:
        notes.append(f"These are of your own target {model.origin.target!r}; name it to score with --algorithm.")
    model, matching = matched_model(model, attack, data)
    return model.log_proba(attack.traces, _public(model, attack)), notes + matching


def unseen_traces(model: Model, data: Dataset, window: Window | None) -> tuple[TraceSet, Array, list[str]]:
    """What to hand the model, which of those traces are neither blank nor copies, and notes."""
    if model.framing is None:
        raise InputError(f"the {model.name} model is not fitted yet; call fit first")
    _require_own_cipher(model, data)
    traces = (data.attack or data.profiling).traces
    notes = list(data.notes)
    framing = input_framing(model, Framing.of(data, window))
    model.framing.require_length(framing.apply(traces))
    found = survey(traces, (framing if framing.window else model.framing).captured)
    usable = ~found.blank & ~found.duplicate
    seen = np.isin(found.fingerprints, model.fingerprints) & found.identifies & usable
    first = held_out_from(len(traces)) if data.attack is None and seen.any() else 0
    if seen[first:].any() and data.attack is None:
        raise InputError("the model was fitted on these traces, so its predictions for them would flatter it")
    if first:
        notes.append(f"The model was fitted on this file, so only its last {len(traces) - first:,} traces were used.")
    attack = (data.attack or data.profiling).with_traces(framing.apply(bounded(traces, found))).take(slice(first, None))
    return attack, usable[first:], notes


def _require_own_cipher(model: Model, data: Dataset) -> None:
    """Predicting assumes no cipher, but the key and the texts may prove another than the model's."""
    if (target := model.origin.built_in_target) is None:
        return
    sets = list(data.sets.values())
    if identify(sets, algorithm_of(target)).key_confirmed:
        return
    if (found := identify(sets, None)).key_confirmed:
        raise InputError(
            f"the model is of the target {target.name}, and the key and the texts show {found.algorithm.name}; "
            "train a model on traces of that cipher"
        )


def _public(model: Model, attack: TraceSet) -> ByteArray | None:
    """The text that meets the model's key bytes, if the traces come with it."""
    target = model.origin.built_in_target
    places = list(model.by_byte())
    if target is None or not places or len(target.forms) == 1:
        return None
    texts = identify([attack], algorithm_of(target)).oriented(attack).fields.get(target.field)
    if texts is None or texts.shape[1] <= max(places):
        return None
    return texts if len(places) > 1 else texts[:, places[0]]
