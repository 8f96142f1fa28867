"""LeCroy's .trc waveforms (template LECROY_2_3), single or in sequence mode."""

import struct
from pathlib import Path

import numpy as np

from evelab.core.errors import InputError, reading
from evelab.traces.formats.contents import Contents, RawSet
from evelab.traces.formats.mapped import MappedRows, Volts
from evelab.traces.formats.rates import rates_among


def read_trc(path: Path) -> Contents:
    with reading(path, "a LeCroy waveform"), path.open("rb") as file:
        head = file.read(512)
        start = head.index(b"WAVEDESC")
        order = "<" if head[start + 34] else ">"

        def at(offset: int, layout: str) -> tuple[int, ...]:
            return struct.unpack_from(order + layout, head, start + offset)

        dtype = np.dtype(order + {0: "i1", 1: "i2"}[at(32, "h")[0]])
        *blocks_before_data, data_bytes = at(36, "7I")
        (values,) = at(116, "I")
        (segments,) = at(144, "I")
        gain, offset = at(156, "2f")
        rates = rates_among({"sample interval": at(176, "f")[0]})
    segments = max(segments, 1)
    first = start + sum(blocks_before_data)
    if not values or path.stat().st_size <= first:
        raise InputError(f"{path} holds a header but no samples")
    if values * dtype.itemsize != data_bytes or values % segments:
        raise InputError(f"{path} is damaged: its header contradicts itself")
    counts = MappedRows(path, first, (segments, values // segments), dtype)
    return Contents([RawSet(Volts(counts, gain, -offset), origins={"traces": path.name})], rates=rates)
