"""Keysight's .bin files, and Rigol's, which have the same layout.

RigolWFM parses the headers. Its own reader refuses segmented captures and holds all samples, so we map those.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import IO

import numpy as np
from kaitaistruct import KaitaiStream
from RigolWFM.agilent_agxx_bin import AgilentAgxxBin

from evelab.core.arrays import Rows
from evelab.core.errors import reading
from evelab.traces.formats.channels import Channel, from_channels
from evelab.traces.formats.contents import Contents, ReadOptions
from evelab.traces.formats.mapped import MappedRows
from evelab.traces.formats.uneven import joined_rows

SAMPLE_TYPE = np.dtype("<f4")
ANALOG_BUFFERS = {1: "", 2: " maximum", 3: " minimum"}
"""By their type, with what they add to the channel's name."""
HEADER_BYTES = 140


@dataclass(frozen=True)
class _Segment:
    channel: str
    offset: int
    samples: int
    interval: float


def read_bin(path: Path, options: ReadOptions) -> Contents:
    by_channel = defaultdict(list)
    with reading(path, "a Keysight or Rigol waveform"), path.open("rb") as file:
        for segment in _segments(file):
            by_channel[segment.channel].append(segment)
    channels = {name: Channel(_mapped(path, segments), segments[0].interval) for name, segments in by_channel.items()}
    return from_channels(channels, options, path)


def _segments(file: IO[bytes]) -> Iterator[_Segment]:
    stream = KaitaiStream(file)
    stream.seek(2)
    is_wide = stream.read_bytes(2) == b"03"  # its sizes have 64 bits
    root = SimpleNamespace(file_header=SimpleNamespace(version_num=3 if is_wide else 1))
    stream.seek(12 if is_wide else 8)
    seen = Counter[int]()
    for _ in range(stream.read_u4le()):
        start = stream.pos()
        header = AgilentAgxxBin.WaveformHeader(stream)
        _skip(stream, start, header.header_size)
        seen[header.segment_index] += 1
        label = header.waveform_label.strip() or str(seen[header.segment_index])
        name = f"CH{label}" if label.isdecimal() else label
        is_timed = header.x_units in (AgilentAgxxBin.UnitEnum.s, AgilentAgxxBin.UnitEnum.unknown)
        for _ in range(header.n_buffers):
            start = stream.pos()
            buffer = AgilentAgxxBin.DataHeader(stream, _root=root)
            _skip(stream, start, buffer.header_size + buffer.buffer_size)
            if buffer.buffer_type not in ANALOG_BUFFERS or not buffer.buffer_size:
                continue
            if buffer.bytes_per_point != SAMPLE_TYPE.itemsize or buffer.buffer_size % SAMPLE_TYPE.itemsize:
                raise ValueError("its samples are not 32-bit floats")
            yield _Segment(
                name + ANALOG_BUFFERS[buffer.buffer_type],
                start + buffer.header_size,
                buffer.buffer_size // SAMPLE_TYPE.itemsize,
                header.x_increment if is_timed else 0,
            )
    # Some firmware of Rigol's MSO5074 writes the same headers, whatever follows them.
    if (spare := stream.size() - stream.pos()) >= HEADER_BYTES:
        raise ValueError(f"its headers do not account for its last {spare:,} bytes")


def _skip(stream: KaitaiStream, start: int, size: int) -> None:
    if not start < start + size <= stream.size():
        raise ValueError(f"a part of {size:,} bytes does not fit into it")
    stream.seek(start + size)


def _mapped(path: Path, segments: list[_Segment]) -> Rows:
    first = segments[0]
    strides = np.unique(np.diff([segment.offset for segment in segments]))
    if len(strides) == 1 and all(segment.samples == first.samples for segment in segments):
        shape = (len(segments), first.samples)
        return MappedRows(path, first.offset, shape, SAMPLE_TYPE, (int(strides[0]), SAMPLE_TYPE.itemsize))
    return joined_rows([MappedRows(path, one.offset, (1, one.samples), SAMPLE_TYPE) for one in segments])
