"""The `attack` job: the key of a capture of any length, by a saved model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
from scipy import special

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.catalogue import algorithm_of, for_target, named_algorithm
from evelab.algorithms.targets import Target, TargetLike
from evelab.attacks.confirmation import FoundKey, find_key
from evelab.attacks.joint.round_model import RoundModel
from evelab.attacks.key_search import SEARCH_BITS, check_search_bits
from evelab.attacks.profiled.second_device import matched_model
from evelab.core.arrays import Array, ByteArray, FloatArray
from evelab.core.errors import InputError
from evelab.core.progress import Progress, silent
from evelab.core.words import numbered
from evelab.jobs.predict import unseen_traces
from evelab.models.base import Model
from evelab.models.files.loading import load_model
from evelab.models.inner.values import InnerValues
from evelab.models.key_model import KeyModel
from evelab.preparation.conventions import has_pairs
from evelab.preparation.framing import Framing, Window
from evelab.preparation.identification import Identification, identify
from evelab.preparation.lengths import within
from evelab.search.question import chosen_bytes, default_target
from evelab.traces.dataset import Dataset, TraceSet


@dataclass(frozen=True)
class KeyAttack:
    dataset: str
    algorithm: Algorithm
    target: Target
    scores: FloatArray
    """(parts, guesses) natural-log probabilities of the attacked round key: (16, 256) for AES."""
    found: FoundKey
    has_pairs: bool
    inner: InnerValues | None
    """The values that were joined, if any."""
    framing: Framing
    notes: Sequence[str]
    settings: Mapping[str, Any]

    @property
    def key(self) -> bytes | None:
        """The cipher key, if a pair of texts confirms it."""
        return _as_bytes(self.found.key)

    @property
    def best_key(self) -> bytes | None:
        """That, or else the likeliest. None where the model leaves too much of the key open."""
        return _as_bytes(self.found.best_key)

    @property
    def keys_tried(self) -> int:
        """On a pair of texts."""
        return self.found.tried


def attack(
    model: Model | str | PathLike[str],
    data: Dataset | TraceSet,
    search_bits: int = SEARCH_BITS,
    *,
    byte: int | None = None,
    algorithm: str | None = None,
    target: TargetLike | None = None,
    window: Window | None = None,
    progress: Progress = silent,
) -> KeyAttack:
    """Find the key of some traces, from one on, with a model that `evelab train` saved.

    It joins all that the model knows, and tries the likeliest keys on a plaintext and its ciphertext.

    Args:
        model: a fitted model, or its file.
        data: traces of one key, which need not be known. Of a dataset with attack traces, those.
        search_bits: try up to 2^search_bits keys; 0 tries none.
        byte, target, window: only for a model that does not know its own, such as a Keras file.
        algorithm: by default the model's.

    Returns:
        An `AttackResult`.

    >>> import evelab
    >>> data = evelab.simulate(evelab.Device(profiling=1000, attack=30, samples=40, shares=1, noise=0.3))
    >>> model = evelab.ShareModel().fit(data.profiling.traces, data.profiling.labels)
    >>> scores = evelab.attack(model, data, byte=2).scores
    >>> scores.shape, bool(scores[2].argmax() == data.attack.fixed_key[2])
    ((16, 256), True)
    """
    check_search_bits(search_bits)
    model = model if isinstance(model, Model) else load_model(model)
    data = within(window, data if isinstance(data, Dataset) else Dataset(data))
    fitted_on = model.origin.built_in_target
    named = algorithm or (algorithm_of(fitted_on) if fitted_on else None)
    data = data.in_blocks_of(named_algorithm(named).block_bytes)
    recorded, usable, notes = unseen_traces(model, data, window)
    recorded, of_rows = _under_one_key(recorded, usable)
    identification = _identified(model, recorded, named)
    oriented = identification.oriented(recorded)
    chosen = default_target(target or fitted_on, oriented, identification.algorithm)
    model.origin.require_target(f"the model {model.name}", identification.algorithm, chosen, oriented)
    if fitted_on and chosen is not fitted_on:
        raise InputError(f"the model is of the target {fitted_on.name}, and not of {chosen.name}")
    cipher = for_target(identification.algorithm, chosen) if chosen.is_custom else identification.algorithm
    model, matching = matched_model(model, oriented, data)
    assert model.framing is not None
    texts = {name: values for name, values in oriented.fields.items() if name in ("plaintext", "ciphertext")}
    framed = TraceSet(model.framing.apply(oriented.traces), **texts)
    models = _by_part(model, byte, framed.byte_count(chosen))
    inner = model.inner if isinstance(model, KeyModel) and byte is None else None
    joined = RoundModel(models, dict.fromkeys(models, chosen), inner, sees_key=model.framing.match is None)
    scores, used = joined.key_scores(framed, cipher, progress)
    found = find_key(cipher, chosen, scores, framed, search_bits and 1 << search_bits, progress)
    notes += [*of_rows, *identification.notes(recorded, "traces"), *matching, *found.convention.notes("traces")]
    notes += _stated_key_notes(cipher, found, oriented.fixed_key)
    settings = {
        "algorithm": cipher.name,
        "model": model.name,
        "target": chosen.name,
        "traces": len(framed),
        "search_bits": search_bits,
    }
    log_chances = special.log_softmax(scores[0], axis=1)
    can_confirm = has_pairs(framed, cipher)
    return KeyAttack(data.name, cipher, chosen, log_chances, found, can_confirm, used, model.framing, notes, settings)


def _as_bytes(key: ByteArray | None) -> bytes | None:
    return None if key is None else key.tobytes()


def _under_one_key(data: TraceSet, usable: Array) -> tuple[TraceSet, list[str]]:
    if data.key is not None and data.fixed_key is None:
        raise InputError("the key changes from trace to trace, so there is none to find; use evelab evaluate")
    if not usable.any():
        raise InputError("all traces are blank")
    if usable.all():
        return data, []
    note = f"Left out {np.count_nonzero(~usable):,} of the traces: all zeros, or copies of earlier ones."
    return data.take(np.flatnonzero(usable)), [note]


def _identified(model: Model, data: TraceSet, algorithm: str | None) -> Identification:
    """Where the texts confirm no stated key, they are taken to be recorded as the profiling texts were."""
    found = identify([data], algorithm)
    if found.key_confirmed or model.origin.layout is None:
        return found
    assumed = model.origin.layout.assumed(found.algorithm)
    return replace(assumed, swaps_texts=assumed.swaps_texts or found.swaps_texts)


def _by_part(model: Model, byte: int | None, parts: int) -> dict[int, Model]:
    known = model.by_byte()
    if byte is None and not known:
        raise InputError("the model does not know which key byte it is of; name it with --byte")
    if byte is not None and known and byte not in known:
        raise InputError(f"the model was fitted on {numbered('byte', known)}, and not on byte {byte}")
    return {part: known.get(part, model) for part in chosen_bytes(list(known) if byte is None else byte, parts)}


def _stated_key_notes(algorithm: Algorithm, found: FoundKey, stated: ByteArray | None) -> list[str]:
    if stated is None or found.best_key is None:
        return []
    is_same = stated.shape == found.best_key.shape and algorithm.same_key(stated, found.best_key)
    return [f"The attack did not use the key that the data states, and arrived at {'it' if is_same else 'another'}."]
