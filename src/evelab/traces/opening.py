"""`open_dataset`: from any supported file or folder, and fields given beside it, to a `Dataset`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from evelab.core.disclosure import presentable
from evelab.core.errors import InputError
from evelab.core.progress import Progress, silent
from evelab.traces.catalogue import DATASETS, fetched
from evelab.traces.dataset import Dataset, TraceSet
from evelab.traces.formats.archive import unpack
from evelab.traces.formats.choosing import listed
from evelab.traces.formats.contents import Contents, ReadOptions
from evelab.traces.formats.folder import read_folder
from evelab.traces.formats.locations import Location
from evelab.traces.formats.readers import is_bare, read_file
from evelab.traces.formats.signatures import is_zarr
from evelab.traces.formats.uneven import Shortened
from evelab.traces.matching import matched, require_fitting_key
from evelab.traces.source_lines import SourceLines
from evelab.traces.steps import Steps
from evelab.traces.supplying import forget_blank_key, supply
from evelab.traces.timing import Timing, require_one_rate

MOST_LISTED = 40
DES_BYTES = 8
"""Of a key and of a block."""


@dataclass(frozen=True)
class _Opened:
    """One file or folder, with the fields that were given for it."""

    name: str
    sets: list[TraceSet]
    notes: tuple[str, ...]
    sources: tuple[Path, ...]
    rates: dict[str, float]
    uneven: str | None
    texts_are_unnamed: bool
    source: SourceLines | None


def open_dataset(
    path: str | PathLike[str],
    *,
    plaintext: Any = None,
    ciphertext: Any = None,
    key: Any = None,
    masks: Any = None,
    permutation: Any = None,
    attack: str | PathLike[str] | None = None,
    attack_plaintext: Any = None,
    attack_ciphertext: Any = None,
    attack_key: Any = None,
    variable: str | None = None,
    traces_in: str | None = None,
    first: int | None = None,
    numbered_from: int | None = None,
    dtype: str | None = None,
    samples: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    sampling_rate: float | str | None = None,
    clock: float | str | None = None,
    samples_per_cycle: float | None = None,
    steps: Steps | None = None,
    reserved: Iterable[str | PathLike[str]] = (),
    glance: bool = False,
    progress: Progress = silent,
) -> Dataset:
    """Open a file or folder of traces, or a fetched public set by its name. Large files are read lazily.

    Wherever a file is named, `FILE:ARRAY[A:B]` names an array in it and columns of that. The notes of the result say
    what was taken for what.

    Args:
        plaintext, ciphertext, key, masks: arrays or files, which go before what `path` holds; a key may be hex text.
        permutation: likewise, the order of a shuffled loop: column j holds the byte that was handled j-th.
        attack: separate attack traces. `attack_plaintext`, `attack_ciphertext` and `attack_key` complete those, or
            the attack set in `path`.
        variable: which array, column or series of files holds the traces, where several could.
        traces_in: `rows` or `columns`, where the file does not show which are the traces.
        first: use only so many traces of each set, and as many rows of each field.
        numbered_from: the number of the file that a field's first row belongs to.
        dtype, samples: the type of samples without a header, such as `int16`, and how many make a trace.
        separator, decimal: the marks in a text file, where they cannot be told from it.
        sampling_rate, clock, samples_per_cycle: they go before what the file states, and any two give the third.
            Frequencies are in Hz, or text such as `7.37MHz`.
        steps: how every job is to prepare the traces.
        reserved: files or arrays that are read for another purpose, such as groups, and so are taken for nothing here.
        glance: only the first traces will be read, so a compressed `.npz` file is not unpacked, nor checked for damage.

    >>> import numpy as np
    >>> np.savez("capture.npz", traces=np.ones((10, 50)), textin=np.zeros((10, 16), np.uint8))
    >>> data = open_dataset("capture.npz", key="00" * 16)
    >>> data.profiling.traces.shape, sorted(data.profiling.fields)
    ((10, 50), ['key', 'plaintext'])
    """
    options = ReadOptions(variable, traces_in, first, numbered_from, dtype, samples, separator, decimal)
    options = replace(options, claimed=tuple(map(Location.parse, reserved)), glance=glance, progress=progress)
    given = _given(plaintext=plaintext, ciphertext=ciphertext, key=key, masks=masks, permutation=permutation)
    for_attack = _given(plaintext=attack_plaintext, ciphertext=attack_ciphertext, key=attack_key)
    opened = _open(path, options, given, for_attack if attack is None else {})
    sets = opened.sets
    notes = opened.notes
    sources = opened.sources
    uneven = opened.uneven
    if attack is not None:
        other = _open(attack, options, {}, for_attack, is_attack=True)
        sets = [sets[0], other.sets[-1]]
        notes = tuple(dict.fromkeys(notes + other.notes))
        sources += other.sources
        uneven = uneven or other.uneven
        if sampling_rate is None:
            require_one_rate("the two sets", opened.rates.get("sampling_rate"), other.rates.get("sampling_rate"))
    steps = steps or Steps()
    if isinstance(steps.align_to, str | PathLike):
        steps = replace(steps, align_to=open_reference(steps.align_to, options))
    if isinstance(steps.align_to, Dataset):
        sources += steps.align_to.sources
    timing = _timing(opened.rates, sampling_rate, clock, samples_per_cycle)
    data = Dataset(
        sets[0],
        sets[1] if len(sets) > 1 else None,
        opened.name,
        notes,
        sources,
        steps,
        timing,
        uneven,
        opened.texts_are_unnamed,
        opened.source,
    )
    if any(part.key is not None and part.key.shape[1] == DES_BYTES for part in sets):
        data = data.in_blocks_of(DES_BYTES)
    for part in data.sets.values():
        require_fitting_key(part)
    return data


def open_reference(path: str | PathLike[str], like: ReadOptions | None = None) -> Dataset:
    """A capture to align to. Samples without a header, and text, are read as those of the traces are."""
    options = ReadOptions()
    if like is not None:
        options = replace(
            options, dtype=like.dtype, samples=like.samples, separator=like.separator, decimal=like.decimal
        )
    try:
        opened = _open(path, options, {}, {})
    except InputError as error:
        raise InputError(f"--align-to: {error}") from None
    timing = _timing(opened.rates, None, None, None)
    return Dataset(opened.sets[0], name=opened.name, sources=opened.sources, timing=timing, source=opened.source)


def _timing(
    in_file: Mapping[str, float], rate: float | str | None, clock: float | str | None, per_cycle: float | None
) -> Timing:
    if rate is None and (clock is None or per_cycle is None):
        rate = in_file.get("sampling_rate")
    if clock is None and (rate is None) != (per_cycle is None):
        clock = in_file.get("clock")
    return Timing.of(rate, clock, per_cycle)


def _given(**fields: Any) -> dict[str, Any]:
    return {role: value for role, value in fields.items() if value is not None}


def _open(
    path: str | PathLike[str],
    options: ReadOptions,
    given: Mapping[str, Any],
    for_attack: Mapping[str, Any],
    *,
    is_attack: bool = False,
) -> _Opened:
    location = Location.parse(path)
    name = location.path.resolve().name
    if not location.path.exists() and str(path) in DATASETS:
        location = Location(fetched(str(path)))
    values = (*given.values(), *for_attack.values())
    places = [Location.parse(value) for value in values if isinstance(value, str | PathLike)]
    # Path.exists fails on a long key in hex, which is too long for a file's name.
    claimed = tuple(place for place in (*places, *options.claimed) if os.path.exists(place.path))  # noqa: PTH110
    options = replace(
        options,
        variable=location.array or options.variable,
        columns=location.columns,
        given=frozenset({*given, *for_attack}),
        claimed=claimed,
    )
    contents = _read(location.path, options)
    if for_attack and len(contents.sets) == 1 and not is_attack:
        raise InputError(
            f"--attack-{min(for_attack)} describes an attack set, and there is none; give one with --attack"
        )
    for raw in contents.sets:
        forget_blank_key(raw, options, contents.notes)
    for role, value in for_attack.items():
        supply(contents, contents.sets[-1:], role, value, options)
    for role, value in given.items():
        supply(contents, contents.sets[:1] if role in for_attack else contents.sets, role, value, options)
    sets = [matched(raw, options, contents.notes) for raw in contents.sets]
    notes = _account(contents, sets, location.path.name, is_attack)
    sources = (location.path, *contents.sources)
    uneven = next((raw.traces.in_words() for raw in contents.sets if isinstance(raw.traces, Shortened)), None)
    source = contents.source if contents.source and len(contents.source.lines) == sets[0].samples else None
    return _Opened(presentable(name), sets, notes, sources, contents.rates, uneven, contents.texts_are_unnamed, source)


def _read(path: Path, options: ReadOptions) -> Contents:
    if path.is_dir():
        return read_file(path, options) if is_zarr(path) else read_folder(path, options)
    if not path.is_file():
        raise InputError(f"there is no file or folder {path}")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty")
    if path.suffix.lower() == ".zip" and not is_zarr(path):
        return read_folder(unpack(path, progress=options.progress), options, str(path))
    if options.dtype is not None and options.samples is None and is_bare(path):
        raise InputError("--dtype needs --samples, the length of a trace, unless each file of a folder is one")
    return read_file(path, options)


def _account(contents: Contents, sets: list[TraceSet], file: str, is_attack: bool) -> tuple[str, ...]:
    """What was taken for what, what was not, and what was assumed."""
    titles = ("profiling traces", "attack traces") if len(sets) == 2 else ("attack traces" if is_attack else "traces",)
    notes = []
    taken = set()
    for title, raw, data in zip(titles, contents.sets, sets, strict=True):
        origins = {role: raw.origins[role] for role in data.fields}
        fields = "".join(f", the {role} from {origin.removeprefix(f'{file}:')}" for role, origin in origins.items())
        notes.append(f"Took the {title} from {raw.origins['traces']}{fields}.")
        taken |= set(origins.values())
    offered = contents.unused + [raw.origins[role] for raw in contents.sets for role in raw.fields]
    if unused := dict.fromkeys(name.removeprefix(f"{file}:") for name in offered if name not in taken):
        notes.append(f"Did not use {listed(unused, MOST_LISTED)}.")
    for role, values in sets[0].fields.items():
        if role in ("plaintext", "ciphertext") and values.shape[1] not in (1, 8, 16):
            notes.append(f"The {role} has {values.shape[1]} bytes a trace, where AES has 16 and DES 8.")
    return tuple(map(presentable, dict.fromkeys(notes + contents.notes)))
