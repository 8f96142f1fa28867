"""The order of the shuffled loop in ASCAD v2's raw files, which record only the masks that decide it."""

import numpy as np

from evelab.core.arrays import Array, ByteArray
from evelab.traces.formats.contents import Contents

RAW_SAMPLES = 1_000_000
FEWEST_MASKS = 19
_SCRAMBLE = np.array([12, 5, 6, 11, 9, 0, 10, 13, 3, 14, 15, 8, 4, 7, 1, 2], np.uint8)
"""PRESENT's S-box."""


def loop_order(masks: Array) -> ByteArray:
    """(traces, 16): the byte in each slot. Its number, counted down, passes the S-box under each of 4 masks."""
    order = np.arange(16, dtype=np.uint8)[::-1]
    for mask in masks[:, :4].T:
        order = _SCRAMBLE[order ^ (mask[:, None] & 15)]
    return order


def add_loop_order(contents: Contents) -> None:
    """Users rename files, so these are known by their shapes."""
    for raw in contents.sets:
        masks = raw.fields.get("masks")
        if "permutation" in raw.fields or raw.traces.shape[-1] != RAW_SAMPLES or not isinstance(masks, np.ndarray):
            continue
        if masks.dtype == np.uint8 and masks.ndim == 2 and masks.shape[1] >= FEWEST_MASKS:
            raw.put("permutation", loop_order(masks), "the first four masks, as in ASCAD v2")
