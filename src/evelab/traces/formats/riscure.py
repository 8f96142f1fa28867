"""Riscure's .trs files. trsfile reads the header; the records are mapped from the file."""

import warnings
from pathlib import Path

import numpy as np
import trsfile
from trsfile import Header

from evelab.core.arrays import Array, Rows, evenly_spaced, take_rows
from evelab.core.errors import reading
from evelab.traces.formats.contents import Contents, RawSet, ReadOptions
from evelab.traces.formats.mapped import MappedRows
from evelab.traces.formats.named import fields_beside

SAMPLE_TYPES = {"BYTE": "i1", "SHORT": "<i2", "INT": "<i4", "FLOAT": "<f4"}


def read_trs(path: Path, options: ReadOptions) -> Contents:
    with (
        reading(path, "a Riscure trace set"),
        warnings.catch_warnings(action="ignore"),
        trsfile.open(str(path), "r", engine="TrsEngine", ignore_unknown_tags=True) as file,
    ):
        header, start, stride = file.get_headers(), file.engine.traceblock_offset, file.engine.trace_length
        count, samples = header[Header.NUMBER_TRACES], header[Header.NUMBER_SAMPLES]
        title, length = header.get(Header.TITLE_SPACE, 0), header.get(Header.LENGTH_DATA, 0)
        dtype = np.dtype(SAMPLE_TYPES[header[Header.SAMPLE_CODING].name])
        definitions = header.get(Header.TRACE_PARAMETER_DEFINITIONS) or {}
        places = {
            name: slice(part.offset, part.offset + part.length)
            for name, part in definitions.items()
            if part.param_type.name == "BYTE" and name != "LEGACY_DATA"
        }

    def samples_as(kind: np.dtype[np.generic]) -> Rows:
        return MappedRows(path, start + title + length, (count, samples), kind, (stride, kind.itemsize))

    traces, notes = samples_as(dtype), []
    if dtype.itemsize == 1 and count and samples and _looks_unsigned(traces):
        traces = samples_as(np.dtype(np.uint8))
        notes.append("Read the samples as unsigned bytes: as signed ones, they would wrap around.")
    data = _per_trace_data(MappedRows(path, start + title, (count, length), np.uint8, (stride, 1)))
    if places:
        fields = {role: data[:, places[name]] for role, name in fields_beside("", places, path).items()}
    else:
        roles = ("plaintext", "ciphertext")[: length // 16]
        fields = {role: data[:, 16 * index : 16 * index + 16] for index, role in enumerate(roles)}
        if fields:
            notes.append(f"The file does not name its {length} data bytes; took them as {', then '.join(roles)}.")
    return Contents([RawSet(traces, fields)], notes)


def _per_trace_data(data: MappedRows) -> Array:
    return np.concatenate([np.array(data[start : start + 1024]) for start in range(0, max(len(data), 1), 1024)])


def _looks_unsigned(signed: Rows) -> bool:
    """The format says signed, but some tools write unsigned bytes; the wrong reading jumps by 256."""
    block = take_rows(signed, evenly_spaced(len(signed), 200), slice(0, 20_000))
    return bool(block.view(np.uint8).var() < 0.8 * block.var())
