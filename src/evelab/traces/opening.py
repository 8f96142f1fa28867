"""`open_dataset`: from any supported file or folder, and fields given beside it, to a `Dataset`."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from evelab.core.arrays import Array
from evelab.core.errors import InputError
from evelab.core.views import select_rows
from evelab.traces.catalogue import DATASETS, fetched
from evelab.traces.dataset import Dataset, TraceSet, parse_key
from evelab.traces.formats.archive import unpack
from evelab.traces.formats.chipwhisperer import read_project
from evelab.traces.formats.contents import Contents, RawSet, ReadOptions
from evelab.traces.formats.fields import read_field
from evelab.traces.formats.folder import read_folder
from evelab.traces.formats.hdf5 import read_hdf5
from evelab.traces.formats.lecroy import read_trc
from evelab.traces.formats.matlab import read_matlab
from evelab.traces.formats.numpy_files import read_npy, read_npz
from evelab.traces.formats.orientation import one_trace_a_row
from evelab.traces.formats.riscure import read_trs
from evelab.traces.formats.text import read_text

READERS = {
    ".npy": read_npy,
    ".npz": read_npz,
    ".mat": read_matlab,
    ".trs": read_trs,
    ".trc": read_trc,
    ".cwp": read_project,
    **dict.fromkeys((".h5", ".hdf5", ".ets"), read_hdf5),
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), read_text),
}


def open_dataset(
    path: str | PathLike[str],
    *,
    plaintext: Any = None,
    ciphertext: Any = None,
    key: Any = None,
    masks: Any = None,
    attack: str | PathLike[str] | None = None,
    attack_plaintext: Any = None,
    attack_ciphertext: Any = None,
    attack_key: Any = None,
    variable: str | None = None,
    traces_in: str | None = None,
    first: int | None = None,
) -> Dataset:
    """Open a file or folder of traces, or a fetched public set by its name. Large files are read lazily.

    Args:
        plaintext, ciphertext, key, masks: arrays or files with what `path` lacks; a key may be hex text.
        attack: separate attack traces, completed by `attack_plaintext`, `attack_ciphertext` and `attack_key`.
        variable: which array, column or series of files holds the traces, where several could.
        traces_in: `rows` or `columns`, where the file does not show which are the traces.
        first: use only so many traces of each set, and as many rows of each field.
    """
    options = ReadOptions(variable, traces_in, first)
    data = _open(Path(path), options, {"plaintext": plaintext, "ciphertext": ciphertext, "key": key, "masks": masks})
    given = {"plaintext": attack_plaintext, "ciphertext": attack_ciphertext, "key": attack_key}
    if attack is None:
        if any(value is not None for value in given.values()):
            raise InputError(
                "--attack-plaintext, --attack-ciphertext and --attack-key describe --attack, which is not given"
            )
        return data
    other = _open(Path(attack), options, given)
    return replace(
        data,
        attack=other.attack or other.profiling,
        notes=tuple(dict.fromkeys(data.notes + other.notes)),
        unsupported_masking=data.unsupported_masking or other.unsupported_masking,
        sources=data.sources + other.sources,
    )


def read_contents(path: Path, options: ReadOptions) -> Contents:
    if path.is_dir():
        return read_folder(path, options, read_contents)
    if not path.is_file():
        raise InputError(f"there is no file or folder {path}")
    suffix = path.suffix.lower()
    if suffix == ".zip":
        return read_folder(unpack(path), options, read_contents)
    if suffix not in READERS and not h5py.is_hdf5(path):
        raise InputError(f"cannot tell the format of {path} from its name; evelab reads {', '.join(READERS)} and .zip")
    return READERS.get(suffix, read_hdf5)(path, options)


def _open(path: Path, options: ReadOptions, given: dict[str, Any]) -> Dataset:
    name = path.resolve().name
    if not path.exists() and str(path) in DATASETS:
        path = fetched(str(path))
    contents = read_contents(path, options)
    for raw in contents.sets:
        _forget_blank_key(raw, contents.notes)
    for role, value in given.items():
        if value is not None:
            _supply(contents, role, _loaded(value, role, contents.sources))
    sets = [_matched(one_trace_a_row(raw, options, contents.notes), options) for raw in contents.sets]
    for role, values in sets[0].fields.items():
        if role in ("plaintext", "ciphertext") and values.shape[1] not in (1, 16):
            contents.notes.append(f"The {role} has {values.shape[1]} bytes a trace, where AES has 16.")
    notes, sources = tuple(dict.fromkeys(contents.notes)), (path, *contents.sources)
    return Dataset(sets[0], sets[1] if len(sets) > 1 else None, name, notes, contents.unsupported_masking, sources)


def _forget_blank_key(raw: RawSet, notes: list[str]) -> None:
    """A compound type cannot leave a field out, so a withheld key is stored as zeros."""
    if "key" not in raw.fields or raw.fields["key"].any() or "plaintext" not in raw.fields:
        return
    labelled = len(raw.fields.get("labels", ())) == len(raw.fields["plaintext"]) == len(raw.traces)
    if labelled and TraceSet(raw.traces, **raw.fields).labelled_byte() is None:
        del raw.fields["key"]
        notes.append("A key of all zeros that does not match the labels was taken as unknown.")


def _loaded(value: Any, role: str, sources: list[Path]) -> Array:
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    if not isinstance(value, str | PathLike):
        return np.atleast_1d(value)
    if role == "key" and isinstance(value, str) and not Path(value).exists():
        return parse_key(value)
    sources.append(Path(value))
    return read_field(Path(value), role)


def _supply(contents: Contents, role: str, values: Array) -> None:
    lacking = [raw for raw in contents.sets if role not in raw.fields]
    one_key = role == "key" and values.size in (16, 24, 32)
    if not lacking and one_key:
        stored = contents.sets[-1].fields[role]
        if stored.size % values.size or (stored.reshape(-1, values.size) != values.reshape(-1)).any():
            if len(contents.sets) > 1 or len(np.unique(stored.reshape(-1, stored.shape[-1]), axis=0)) > 1:
                raise InputError("the data already holds keys, and they differ from --key; leave --key out")
            contents.notes.append("The given key replaces a different one in the file.")
        contents.sets[-1].fields[role] = values
        return
    if not lacking:
        contents.notes.append(f"The given {role} replaces the file's own.")
    chosen = lacking or contents.sets
    if len(chosen) == 1 or one_key:
        parts = [values] * len(chosen)
    else:
        counts = [len(raw.traces) for raw in chosen]
        if len(values) != sum(counts):
            raise InputError(
                f"{role} has {len(values):,} rows, but the two sets have {counts[0]:,} + {counts[1]:,} traces"
            )
        parts = np.split(values, counts[:1])
    for raw, part in zip(chosen, parts, strict=True):
        raw.fields[role] = part


def _matched(raw: RawSet, options: ReadOptions) -> TraceSet:
    traces = select_rows(raw.traces, slice(options.first))
    fields = {role: values[: options.first] for role, values in raw.fields.items()}
    if "labels" in fields and not (
        fields["labels"].shape == (len(traces), 1) and np.isin(fields["labels"], range(256)).all()
    ):
        del fields["labels"]
    for role, values in fields.items():
        if len(values) != len(traces) and not (role == "key" and len(values) == 1):
            cure = f"if their first rows belong together, say --first {min(len(values), len(traces))}"
            if len(values) == traces.shape[1]:
                cure += "; if each column is a trace, say --traces-in columns"
            raise InputError(f"{role} has {len(values):,} rows, but there are {len(traces):,} traces; {cure}")
    return TraceSet(traces, **fields)
