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
from evelab.preparation.conventions import Convention, has_pairs
from evelab.preparation.framing import Framing, Window
from evelab.preparation.identification import Identification, identify
from evelab.preparation.lengths import within
from evelab.preparation.modes import CTR, ECB
from evelab.search.question import chosen_bytes, default_target
from evelab.traces.dataset import TEXTS, Dataset, TraceSet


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
    source_lines: Mapping[int, Sequence[str]]
    """Of emulated traces: for each part of the key, the lines at which the model's shares peak."""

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
    if recorded.key is not None and recorded.fixed_key is None:
        raise InputError("the key changes from trace to trace, so there is none to find; use evelab evaluate")
    identification = _identified(model, recorded, named)
    convention = identification.convention_of(recorded)
    texts = {name: values for name, values in recorded.fields.items() if name in TEXTS}
    oriented = replace(identification, conventions=(convention,)).oriented(TraceSet(recorded.traces, **texts))
    chosen = default_target(target or fitted_on, oriented, identification.algorithm)
    model.origin.require_target(f"the model {model.name}", identification.algorithm, chosen, oriented)
    if fitted_on and chosen is not fitted_on:
        raise InputError(f"the model is of the target {fitted_on.name}, and not of {chosen.name}")
    cipher = for_target(identification.algorithm, chosen) if chosen.is_custom else identification.algorithm
    oriented, of_rows = _telling_rows(model, oriented, usable, convention, chosen)
    model, matching = matched_model(model, oriented, data)
    assert model.framing is not None
    framed = oriented.with_traces(model.framing.apply(oriented.traces))
    models = _by_part(model, byte, framed.byte_count(chosen))
    inner = model.inner if isinstance(model, KeyModel) and byte is None else None
    joined = RoundModel(models, dict.fromkeys(models, chosen), inner, sees_key=model.framing.match is None)
    scores, used = joined.key_scores(framed, cipher, progress)
    count = 1 << search_bits if search_bits else 0
    found = find_key(cipher, chosen, scores, framed, count, progress, input_is_counter=convention.mode is CTR)
    notes += [*_convention_notes(identification, convention), *of_rows, *matching, *found.convention.notes("traces")]
    if recorded.fixed_key is not None:
        notes += _stated_key_notes(cipher, found, convention.key_order.applied(recorded.fixed_key))
    settings = {
        "algorithm": cipher.name,
        "model": model.name,
        "target": chosen.name,
        "traces": len(framed),
        "search_bits": search_bits,
    }
    log_chances = special.log_softmax(scores[0], axis=1)
    can_confirm = has_pairs(framed, cipher)
    framing = model.framing
    axis = replace(framing, source=data.source).axis
    peaks = {part: [share.peak for share in one.shares] for part, one in models.items()}
    lines = {part: list(dict.fromkeys(axis.lines(*samples))) for part, samples in peaks.items() if axis.source_lines}
    return KeyAttack(data.name, cipher, chosen, log_chances, found, can_confirm, used, framing, notes, settings, lines)


def _as_bytes(key: ByteArray | None) -> bytes | None:
    return None if key is None else key.tobytes()


def _telling_rows(
    model: Model, data: TraceSet, usable: Array, convention: Convention, target: Target
) -> tuple[TraceSet, list[str]]:
    """Among a few traces, one that misleads outweighs all the others."""
    assert model.framing is not None
    left_out = {"all zeros, or copies of earlier ones": ~usable}
    is_deciphering = convention.decrypts and not convention.mode.is_stream
    if convention.mode is not ECB and (target.field == "plaintext") != is_deciphering:
        if convention.mode is CTR:
            raise InputError("in CTR mode the cipher's input is unknown; train a model with --target last-round")
        left_out[f"the first, which follows an unknown vector in {convention.mode.name} mode"] = (
            np.arange(len(data)) == 0
        )
    left_out["far from the others, as by a glitch or a slipped trigger"] = usable & model.framing.strays(data.traces)
    reasons = {reason: np.count_nonzero(rows) for reason, rows in left_out.items() if rows.any()}
    kept = np.flatnonzero(~np.any(list(left_out.values()), axis=0))
    if not len(kept):
        raise InputError(f"no trace is left to attack without those that are {'; or '.join(reasons)}")
    notes = [f"Left out {count:,} of the traces: {reason}." for reason, count in reasons.items()]
    return data.take(kept) if reasons else data, notes


def _convention_notes(identification: Identification, convention: Convention) -> list[str]:
    if convention.is_plain or identification.key_confirmed:
        return list(convention.notes("traces"))
    return ["The texts were taken to have the mode and the byte order of those that the model was fitted on."]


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


def _stated_key_notes(algorithm: Algorithm, found: FoundKey, stated: ByteArray) -> list[str]:
    if found.best_key is None:
        return []
    is_same = stated.shape == found.best_key.shape and algorithm.same_key(stated, found.best_key)
    return [f"The attack did not use the key that the data states, and arrived at {'it' if is_same else 'another'}."]
