"""The sets in a file that holds arrays by name."""

from collections.abc import Iterable
from math import prod
from pathlib import Path

import numpy as np

from evelab.core.arrays import Array, Rows
from evelab.core.errors import InputError
from evelab.traces.dataset import FIELDS
from evelab.traces.formats.assembling import assembled
from evelab.traces.formats.byte_text import parse_cells
from evelab.traces.formats.choosing import choose_traces, traces_named_by
from evelab.traces.formats.contents import Arrays, Contents, RawSet, ReadOptions, Unreadable
from evelab.traces.formats.locations import columns_within
from evelab.traces.formats.names import Certainty, Meaning, meaning_of, role_of, words_of
from evelab.traces.formats.rates import rates_among
from evelab.traces.formats.series import Series, alone, series_of
from evelab.traces.formats.uneven import Shortened


class NamedArrays:
    def __init__(self, path: Path, arrays: Arrays, columns: slice | None = None, *, oriented: bool = True) -> None:
        self.path = path
        self._arrays = arrays
        self._columns = columns
        self._oriented = oriented
        self.series = {series.name: series for series in self._series()}
        self._in_series = {
            name for one in self.series.values() if len(one.members) > 1 for name in one.members.values()
        }

    def label(self, name: str) -> str:
        return f"{self.path.name}:{name}"

    def array(self, member: str) -> Rows:
        array = self._arrays[member]
        if isinstance(array, Unreadable):
            raise array.error(f"{member} in {self.path}")
        return array

    def traces(self, member: str) -> Contents:
        traces = columns_within(self.array(member), self._columns, f"{member} in {self.path}")
        return Contents([RawSet(traces, origins={"traces": self.label(member)}, oriented=self._oriented)])

    def field(self, member: str, role: str) -> Array:
        table = as_byte_table(self.array(member), f"{member} in {self.path}")
        if table.size == 1 and role in ("plaintext", "ciphertext") and member not in self._in_series:
            raise InputError(f"{member} in {self.path} is a single number")
        return table

    def candidates(self) -> dict[str, Meaning]:
        """What could be the traces. A vector could be a setting or an axis, unless it is plainly named or alone."""
        matrices = {}
        vectors = {}
        unusable = {}
        for name, series in self.series.items():
            array = self._arrays[series.first]
            meaning = meaning_of(name)
            if len(series.members) > 1 or (isinstance(array, Unreadable) and meaning.role == "traces"):
                matrices[name] = meaning
            elif isinstance(array, Unreadable) or not prod(array.shape):
                unusable[name] = meaning
            elif array.dtype.kind in "iufc" and prod(array.shape) > 1:
                plainly_named = meaning.role == "traces" and meaning.certainty > Certainty.LIKELY
                if max(array.shape) < prod(array.shape) or plainly_named:
                    matrices[name] = meaning
                else:
                    vectors[name] = Meaning(None) if words_of(name) == ("x",) else meaning
        roles = {meaning.role for meaning in matrices.values()}
        if "traces" in roles:
            return matrices
        if empty := {name: meaning for name, meaning in unusable.items() if meaning.role == "traces"}:
            return empty
        if None in roles:
            return matrices | {name: Meaning(None) for name, meaning in vectors.items() if meaning.role == "traces"}
        usable = matrices | vectors
        return usable if any(meaning.role in ("traces", None) for meaning in usable.values()) else usable | unusable

    def _series(self) -> Iterable[Series]:
        """Numbers alone make no series: arr_0 and arr_1 are anything."""
        for series in series_of(self._arrays).values():
            arrays = [self._arrays[member] for member in series.members.values()]
            vectors = all(
                not isinstance(array, Unreadable) and 1 in (*array.shape, len(array.shape)) for array in arrays
            )
            if role_of(series.name) in ("traces", *FIELDS) or (vectors and len(arrays) > 3):
                yield series
            else:
                yield from map(alone, series.members.values())


def from_named(arrays: Arrays, options: ReadOptions, path: Path, *, oriented: bool = True) -> Contents:
    claimed = {place.array.strip("/") for place in options.claimed if place.array and place.path.samefile(path)}
    claimed.discard((options.variable or "").strip("/"))
    arrays = {name: array for name, array in arrays.items() if not claimed & {name, name.rpartition("/")[2]}}
    parts = NamedArrays(path, arrays, options.columns, oriented=oriented)
    if options.variable is None:
        chosen = [parts.series[name] for name in choose_traces(parts.candidates(), path)]
    else:
        chosen = traces_named_by(options.variable, parts.series, path)
    contents = assembled(parts, chosen, options)
    for name, array in arrays.items():
        if not isinstance(array, Unreadable) and prod(array.shape) == 1 and (rates := rates_among({name: array})):
            contents.rates = rates | contents.rates
            contents.unused = [other for other in contents.unused if other != parts.label(name)]
    for name, series in parts.series.items():
        if isinstance(array := arrays[series.first], Unreadable) and parts.label(name) in contents.unused:
            contents.unused.remove(parts.label(name))
            contents.notes.append(f"Could not read {parts.label(name)}: {array.reason}.")
    return contents


def as_byte_table(array: Rows, where: str) -> Array:
    """A field as numbers, from numbers or from one hex string a trace."""
    if isinstance(array, Shortened):
        raise InputError(f"in {where}, {array.in_words('row')}")
    if prod(array.shape) > 1 << 32:
        raise InputError(f"{where} has shape {array.shape}, which is too large for a field")
    values = np.array(array)
    is_binary = values.dtype.kind == "S" and not values.tobytes().isascii()
    if is_binary or (values.dtype.kind == "V" and values.dtype.names is None):
        return values.view(np.uint8).reshape(values.size, -1)
    if values.dtype.kind in "SUO":
        texts = [text.decode(errors="replace") if isinstance(text, bytes) else str(text) for text in values.flat]
        if values.ndim == 2 and 1 not in values.shape:  # a byte in each cell
            texts = list(map(" ".join, np.reshape(texts, values.shape)))
        return parse_cells([text.strip() or "?" for text in texts], where)
    if values.dtype.kind not in "biuf" or not 1 <= values.ndim <= 2:
        raise InputError(f"{where} must be a table of bytes, not {values.dtype} of shape {values.shape}")
    return values.view(np.uint8) if values.dtype == np.int8 else values
