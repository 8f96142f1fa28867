"""A block of traces as the kernels address it."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from evelab.core.arrays import Array

KERNEL_TYPES = tuple(np.dtype(name) for name in ("int8", "uint8", "int16", "uint16", "float32", "float64"))


class Flat(NamedTuple):
    values: Array
    """Sample t of trace i is values[i * stride + t]."""
    stride: int


def flatten(block: Array) -> Flat:
    """A view where the layout and type allow one, so that a window of an array is not copied."""
    native = block.dtype.newbyteorder("=")
    block = block.astype(native if native in KERNEL_TYPES else np.float64, copy=False)
    row_step, sample_step = block.strides
    if sample_step != block.itemsize or row_step <= 0 or row_step % block.itemsize:
        row_step = block.shape[1] * block.itemsize
        block = np.ascontiguousarray(block)
    stride = row_step // block.itemsize
    length = (len(block) - 1) * stride + block.shape[1]
    return Flat(as_strided(block, (length,), (block.itemsize,), writeable=False), stride)


def is_small_integer(dtype: np.dtype[np.generic]) -> bool:
    """Whether sums of this type are kept in exact integers."""
    return dtype.kind in "iu" and dtype.itemsize <= 2
