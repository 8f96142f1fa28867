"""The files that Rigol's scopes keep for themselves, which RigolWFM reads whole."""

import warnings
from pathlib import Path

import numpy as np
from kaitaistruct import KaitaiStruct
from RigolWFM import Wfm

from evelab.core.errors import reading
from evelab.traces.formats.channels import Channel, from_channels
from evelab.traces.formats.contents import Contents, ReadOptions


def read_rigol(path: Path, options: ReadOptions) -> Contents:
    with reading(path, "a Tektronix or Rigol waveform"), warnings.catch_warnings(action="ignore"):
        channels = {}
        for channel in Wfm.from_file(str(path)).channels:
            volts = np.array([channel.volts], np.float32)
            channels[f"CH{channel.channel_number}"] = Channel(volts, channel.seconds_per_point)
            if isinstance(channel.waveform, KaitaiStruct):  # RigolWFM leaves its file open
                channel.waveform.close()
    return from_channels(channels, options, path)
