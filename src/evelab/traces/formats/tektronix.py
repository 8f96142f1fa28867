"""Tektronix's .wfm files, single or FastFrame. RigolWFM parses the header; the frames are mapped from the file."""

from pathlib import Path

import numpy as np
from RigolWFM.tektronix_wfm_001_be_wfm import TektronixWfm001BeWfm
from RigolWFM.tektronix_wfm_001_le_wfm import TektronixWfm001LeWfm
from RigolWFM.tektronix_wfm_002_be_wfm import TektronixWfm002BeWfm
from RigolWFM.tektronix_wfm_002_le_wfm import TektronixWfm002LeWfm

from evelab.core.errors import InputError, reading
from evelab.traces.formats.contents import Contents, RawSet
from evelab.traces.formats.mapped import MappedRows, Volts
from evelab.traces.formats.rates import rates_among

PARSERS = {
    b"\x0f\x0f:WFM#001": TektronixWfm001LeWfm,
    b"\x0f\x0f:WFM#002": TektronixWfm002LeWfm,
    b"\x0f\x0f:WFM#003": TektronixWfm002LeWfm,
    b"\xf0\xf0:WFM#001": TektronixWfm001BeWfm,
    b"\xf0\xf0:WFM#002": TektronixWfm002BeWfm,
    b"\xf0\xf0:WFM#003": TektronixWfm002BeWfm,
}
SAMPLE_TYPES = dict(enumerate(("i2", "i4", "u4", "u8", "f4", "f8", "u1", "i1")))
HEADER_BYTES = 838
MOST_TRAILING_BYTES = 1 << 16


def read_wfm(path: Path) -> Contents:
    with reading(path, "a Tektronix waveform"), path.open("rb") as file:
        head = file.read(HEADER_BYTES)
        parsed = PARSERS[head[:10]].from_bytes(head)
        header = parsed.wfm_header
        vertical = header.exp_dim1
        dtype = np.dtype(("<" if head[0] == 0x0F else ">") + SAMPLE_TYPES[vertical.format])
        start = parsed.static_file_info.byte_offset_to_curve_buffer
        frames = parsed.static_file_info.n_fast_frames_minus_1 + 1
        stride = header.curve.end_of_curve_buffer_offset
        file.seek(min(start + frames * stride, path.stat().st_size))
        is_quadrature = b"IQ_sampleRate" in file.read(MOST_TRAILING_BYTES)
    is_vector = header.data_type == parsed.DataTypeEnum.wfmdata_vector
    if not is_vector or vertical.storage_type != parsed.ExplicitStorageEnum.explicit_sample or is_quadrature:
        raise InputError(f"{path} holds a digital, envelope, I/Q or pixel record; save an analog channel's samples")
    first = header.curve.data_start_offset
    end = header.curve.postcharge_start_offset
    if not first < end <= stride or dtype.itemsize != parsed.static_file_info.num_bytes_per_point:
        raise InputError(f"{path} is damaged: its header contradicts itself")
    notes = []
    if frames > 1 and getattr(header, "summary_frame_type", 0):  # version 1 has none
        frames -= 1
        notes.append("Left out the last frame, which is the scope's summary of the others.")
    shape = (frames, (end - first) // dtype.itemsize)
    counts = MappedRows(path, start + first, shape, dtype, (stride, dtype.itemsize))
    in_seconds = header.imp_dim1.units.partition(b"\0")[0] in (b"s", b"")
    return Contents(
        [RawSet(Volts(counts, vertical.dim_scale, vertical.dim_offset), origins={"traces": path.name})],
        notes,
        rates=rates_among({"sample interval": header.imp_dim1.dim_scale} if in_seconds else {}),
    )
