"""Telling from their names which arrays are the traces, plaintexts, keys and masks."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from evelab.core.arrays import Array, Rows
from evelab.core.errors import InputError
from evelab.traces.formats.byte_text import parse_bytes
from evelab.traces.formats.contents import Contents, RawSet, ReadOptions

_ROLES = {
    "traces": r"trace\w*|waves?|waveforms?|samples|power|leakages?|x",
    "masks": r"masks?",
    "labels": r"labels?",
    "plaintext": r"plain\w*|ptexts?|ptxts?|pts?|textins?|inputs?|msgs?|messages?",
    "ciphertext": r"cipher\w*|ctexts?|ctxts?|cts?|textouts?|outputs?",
    "key": r"(secret|known|cipher)?keys?|keylist",
    "time": r"times?|t|timestamps?|seconds?",
}
_PRIORITY = ("masks", "key", "plaintext", "ciphertext", "labels", "time", "traces")
_SETS = (r"profil\w*|train\w*", r"attack\w*|test\w*")


def _words(name: str) -> list[str]:
    words = re.findall(r"[a-z]+", name.lower())
    return [*words, "".join(words)]


def role_of(name: str) -> str | None:
    """The role that the last part of a name, such as `Attack_traces/metadata/key`, suggests."""
    words = _words(name.rpartition("/")[2])
    return next((role for role in _PRIORITY if any(re.fullmatch(_ROLES[role], word) for word in words)), None)


def set_of(name: str) -> int | None:
    """0 for a name that says profiling, 1 for one that says attack."""
    matches = (index for index, words in enumerate(_SETS) if any(re.fullmatch(words, word) for word in _words(name)))
    return next(matches, None)


def choose_traces(names: Collection[str], variable: str | None, where: object) -> list[str]:
    """The name of the traces, or those of the profiling and the attack traces."""
    if variable is not None:
        chosen = [name for name in names if variable in (name, name.rpartition("/")[2])]
        chosen = chosen or [name for name in names if variable.lower() in name.lower()]
        if not chosen:
            raise InputError(f"{where} holds no array {variable!r}; it holds {', '.join(names) or 'none'}")
    else:
        chosen = [name for name in names if role_of(name) == "traces"]
        chosen = chosen or [name for name in names if role_of(name) is None]
    if not chosen:
        listed = f"; name one of {', '.join(names)} with --variable" if names else ""
        raise InputError(f"{where} holds nothing that could be traces{listed}")
    if len(chosen) == 2 and set(map(set_of, chosen)) == {0, 1}:
        return sorted(chosen, key=lambda name: set_of(name) == 1)
    if len(chosen) > 1:
        raise InputError(f"in {where}, any of {', '.join(chosen[:12])} could be the traces; name one with --variable")
    return chosen


def from_named(arrays: Mapping[str, Rows], options: ReadOptions, where: object, *, oriented: bool = True) -> Contents:
    numeric = [name for name, array in arrays.items() if array.dtype.kind in "iuf" and np.prod(array.shape) > 1]
    matrices = [name for name in numeric if sum(size > 1 for size in arrays[name].shape) > 1]
    if options.variable is None and any(role_of(name) in ("traces", None) for name in matrices):
        numeric = matrices
    chosen = choose_traces(numeric, options.variable, where)
    contents, used = Contents([]), set(chosen)
    for name in chosen:
        fields = fields_beside(name, [other for other in arrays if other not in chosen], where)
        raw = RawSet(arrays[name], oriented=oriented)
        for role, source in fields.items():
            try:
                raw.fields[role] = as_byte_table(arrays[source], f"{source} in {where}")
                used.add(source)
            except InputError:
                if role != "labels":  # other tools' labels are one-hot, or not bytes; ours come from the key
                    raise
        contents.sets.append(raw)
    if unused := [name for name, array in arrays.items() if name not in used and np.prod(array.shape) > 1]:
        contents.notes.append(f"Took the traces from {' and '.join(chosen)}; did not use {', '.join(unused[:12])}.")
    return contents


def fields_beside(traces: str, names: Collection[str], where: object) -> dict[str, str]:
    """For each role, the name that belongs with these traces."""
    fields = {}
    for role in ("plaintext", "ciphertext", "key", "masks", "labels"):
        fitting = [name for name in names if role_of(name) == role]
        group = traces.rpartition("/")[0] + "/"
        own = [name for name in fitting if set_of(name) == set_of(traces) and (group == "/" or name.startswith(group))]
        own = own or [name for name in fitting if set_of(name) is None or set_of(traces) is None]
        exact = [
            name for name in own if _words(name.rpartition("/")[2])[-1].rstrip("s") in (role.rstrip("s"), "keylist")
        ]
        own = exact if len(exact) == 1 else own
        if len(own) > 1 and role != "labels":
            raise InputError(f"in {where}, any of {', '.join(own[:12])} could be the {role}; rename all but one")
        if len(own) == 1:
            fields[role] = own[0]
    return fields


def as_byte_table(array: Rows, where: str) -> Array:
    """A field as numbers, from numbers or from one hex string a trace."""
    if np.prod(array.shape) > 1 << 32:
        raise InputError(f"{where} has shape {array.shape}, which is too large for a field")
    values = np.asarray(array)
    if values.dtype.kind in "SUO":
        return parse_bytes(values.astype(str).reshape(-1).tolist(), where)
    if values.dtype.kind not in "biuf" or not 1 <= values.ndim <= 2:
        raise InputError(f"{where} must be a table of bytes, not {values.dtype} of shape {values.shape}")
    return values.view(np.uint8) if values.dtype == np.int8 else values
