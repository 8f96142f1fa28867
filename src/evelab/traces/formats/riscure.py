"""Riscure's .trs files. trsfile reads the header; the records are mapped from the file."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import trsfile
from numpy.lib.stride_tricks import sliding_window_view
from trsfile import Header

from evelab.core.arrays import Array, Rows, evenly_spaced, take_rows
from evelab.core.errors import InputError, reading
from evelab.traces.dataset import TEXTS
from evelab.traces.formats.contents import Arrays, Contents, ReadOptions
from evelab.traces.formats.mapped import MappedRows
from evelab.traces.formats.named import from_named
from evelab.traces.formats.rates import names_a_time, rate_of_step

SAMPLE_TYPES = {"BYTE": "i1", "SHORT": "<i2", "INT": "<i4", "FLOAT": "<f4"}
OFFSET_TAGS = {
    "input": (Header.INPUT_OFFSET, Header.INPUT_LENGTH),
    "output": (Header.OUTPUT_OFFSET, Header.OUTPUT_LENGTH),
    "key": (Header.KEY_OFFSET, Header.KEY_LENGTH),
}
AES_BLOCK_BYTES = 16
DES_BLOCK_BYTES = 8
PREDICTING_SAMPLES = 6


def open_trs(path: Path) -> Arrays:
    """`traces`, the bytes stored with each as `data`, and those that the header names."""
    with (
        reading(path, "a Riscure trace set"),
        warnings.catch_warnings(action="ignore"),
        trsfile.open(str(path), "r", engine="TrsEngine", ignore_unknown_tags=True) as file,
    ):
        header = file.get_headers()
        count = header[Header.NUMBER_TRACES]
        samples = header[Header.NUMBER_SAMPLES]
        title = header.get(Header.TITLE_SPACE, 0)
        length = header.get(Header.LENGTH_DATA, 0)
        dtype = np.dtype(SAMPLE_TYPES[header[Header.SAMPLE_CODING].name])
        places = _named_places(header)
        set_key = (header.get(Header.TRACE_SET_PARAMETERS) or {}).get("KEY")
        rates = _rates(header)
        key = None if set_key is None else np.array([list(set_key.value)])
    stride = title + length + samples * dtype.itemsize
    data_start = path.stat().st_size - count * stride + title  # trsfile checks that the records end the file
    arrays: Arrays = {
        "traces": MappedRows(path, data_start + length, (count, samples), dtype, (stride, dtype.itemsize))
    }
    for name, (offset, size) in ({"data": (0, length)} | places).items():
        if not 0 <= offset <= offset + size <= length:
            raise InputError(f"{path} is damaged: it places the {name} outside the {length} data bytes of a trace")
        if size:
            arrays[name] = MappedRows(path, data_start + offset, (count, size), np.uint8, (stride, 1))
    if key is not None and "key" not in map(str.lower, arrays):
        arrays["KEY"] = key
    return arrays | {name: np.array([hertz]) for name, hertz in rates.items()}


def _rates(header: dict[Any, Any]) -> dict[str, float]:
    """The horizontal scale is a time only where its label says so, or says nothing."""
    label = str(header.get(Header.LABEL_X) or "s")
    return rate_of_step(header.get(Header.SCALE_X, 0), [label]) if names_a_time(label) else {}


def _named_places(header: dict[Any, Any]) -> dict[str, tuple[int, int]]:
    """The offset and length of each named part of the data: by version 2's definitions, or by the older tags."""
    defined = {
        name: (part.offset, part.length)
        for name, part in (header.get(Header.TRACE_PARAMETER_DEFINITIONS) or {}).items()
        if part.param_type.name == "BYTE" and name != "LEGACY_DATA"
    }
    tagged = {name: (header.get(tags[0], 0), header.get(tags[1], 0)) for name, tags in OFFSET_TAGS.items()}
    return defined or {name: place for name, place in tagged.items() if place[1]}


def read_trs(path: Path, options: ReadOptions) -> Contents:
    arrays = open_trs(path)
    stored = {name: array for name, array in arrays.items() if isinstance(array, MappedRows)}
    notes = _settle_sign(stored["traces"], path, options)
    named = len(stored) > 2
    # Whoever names one of the texts knows the layout better than the usual order does.
    size = 0 if named or "data" not in stored or options.given & set(TEXTS) else stored["data"].shape[1]
    block = DES_BLOCK_BYTES if size == DES_BLOCK_BYTES else AES_BLOCK_BYTES
    if named or size >= block:
        del arrays["data"]
    contents = from_named(arrays, options, path)
    for index, role in enumerate(TEXTS[: size // block]):
        start = block * index
        stop = start + block
        contents.sets[0].put(role, np.asarray(stored["data"])[:, start:stop], f"{path.name}:data[{start}:{stop}]")
        notes.append(f"The file does not name its {size} data bytes, so the usual order was assumed.")
    contents.texts_are_unnamed = size // AES_BLOCK_BYTES == 1
    contents.notes += notes
    return contents


def _settle_sign(traces: MappedRows, path: Path, options: ReadOptions) -> list[str]:
    if options.dtype is not None:
        if options.sample_type.itemsize != traces.dtype.itemsize or options.samples not in (None, traces.shape[1]):
            raise InputError(f"{path} has {traces.shape[1]:,} {traces.dtype} samples; --dtype can only set their sign")
        traces.dtype = options.sample_type
    elif traces.dtype.itemsize == 1 and all(traces.shape) and _looks_unsigned(traces):
        traces.dtype = np.dtype(np.uint8)
        return ["Read the samples as unsigned bytes, since signed ones would wrap around; --dtype int8 undoes that."]
    return []


def _looks_unsigned(signed: Rows) -> bool:
    """The format says signed, but some tools write unsigned bytes.

    The wrong reading cuts the range where the signal lies, and so adds leaps of 256 that nothing predicts. The swing
    of a clock is predictable, however large it is.
    """
    block = take_rows(signed, evenly_spaced(len(signed), 100), slice(0, 5000))
    reaches_both_ends = block.max() >= 126 and block.min() <= -127
    return bool(reaches_both_ends and _unpredicted(block.view(np.uint8)) < 0.5 * _unpredicted(block))


def _unpredicted(block: Array) -> float:
    """The variance that neither the mean trace nor the samples just before explain."""
    centred = block - block.mean(axis=0 if len(block) > 1 else None)
    windows = sliding_window_view(centred, min(PREDICTING_SAMPLES, block.shape[1] // 4) + 1, axis=1)
    rows = windows.reshape(-1, windows.shape[2])
    earlier = rows[:, :-1]
    last = rows[:, -1]
    return float(np.square(last - earlier @ np.linalg.lstsq(earlier.T @ earlier, earlier.T @ last)[0]).mean())
