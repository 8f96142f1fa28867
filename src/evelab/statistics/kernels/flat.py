"""A block of traces as the kernels address it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from evelab.core.arrays import Array, IndexArray, evenly_spaced

KERNEL_TYPES = tuple(np.dtype(name) for name in ("int8", "uint8", "int16", "uint16", "float32", "float64"))


class Flat(NamedTuple):
    values: Array
    """Sample t of trace i is values[i * stride + t]."""
    stride: int


def kernel_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    native = dtype.newbyteorder("=")
    return native if native in KERNEL_TYPES else np.dtype(np.float64)


def as_kernel_block(block: Array) -> Array:
    """The block itself where its layout and type allow, so that a window of an array is not copied."""
    block = block.astype(kernel_type(block.dtype), copy=False)
    row_step, sample_step = block.strides
    is_usable = sample_step == block.itemsize and row_step > 0 and not row_step % block.itemsize
    return block if is_usable else block.copy()


def flatten(block: Array) -> Flat:
    block = as_kernel_block(block)
    stride = block.strides[0] // block.itemsize
    length = (len(block) - 1) * stride + block.shape[1]
    return Flat(as_strided(block, (length,), (block.itemsize,), writeable=False), stride)


def middle_row(block: Array, rows: IndexArray | None = None) -> Array:
    """A value near the middle of each column, over all rows or the given ones."""
    examples = evenly_spaced(len(block if rows is None else rows), 9)
    ordered = np.sort(block[examples if rows is None else rows[examples]], axis=0)
    return np.asarray(ordered[len(examples) // 2])


def is_small_integer(dtype: np.dtype[np.generic]) -> bool:
    """Whether sums of this type are kept in exact integers."""
    return dtype.kind in "iu" and dtype.itemsize <= 2
