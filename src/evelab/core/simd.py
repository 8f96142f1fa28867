"""Kernels, and short vectors for them.

numba's vectoriser does not keep accumulators in registers across a loop; these values do. They are
generic LLVM vectors, so one source compiles for AVX-512, AVX2 and Arm. Arrays are flat and contiguous,
and nothing checks bounds. `vector_code.py` describes each operation.

Starting numba takes half a second, so each name here is a stand-in until a kernel is called; see `compiling.py`.
"""

import os
from collections.abc import Callable
from functools import cached_property, update_wrapper
from importlib import import_module
from inspect import unwrap
from math import prod
from threading import RLock
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import binding
from numpy.typing import DTypeLike

from evelab.core.arrays import Array
from evelab.core.progress import COMPILER

Function = TypeVar("Function", bound=Callable[..., Any])
Vector = Any

_FEATURES = os.environ.get("NUMBA_CPU_FEATURES", binding.get_host_cpu_features().flatten())
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32
"""Kernels size their vectors by this, so that accumulators fit; Arm's 32 half-size registers count as AVX2's."""
ROUNDER = 1.5 * 2**23 + 127
"""Added to a float32, this leaves the nearest whole number in the lowest bits, as an exponent would hold it."""

_DEFINING = RLock()


class _StandIn:
    """Becomes numba's object on first use, whether Python calls it or numba meets it in a kernel."""

    def __init__(self, define: Callable[[], Any]) -> None:
        self._define = define

    @cached_property
    def _defined(self) -> Any:
        with _DEFINING, COMPILER.busy():
            # Two threads may get here at once, and must share one object.
            if "_defined" not in vars(self):
                vars(self)["_defined"] = self._define()
            return vars(self)["_defined"]

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._defined(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._defined, name)

    @cached_property
    def _numba_type_(self) -> Any:
        return _compiling().type_of(self._defined)

    def __reduce__(self) -> str:
        """By name, as a function is pickled."""
        return str(vars(self)["__qualname__"])


def _compiling() -> Any:
    return import_module("evelab.core.compiling")


def _later(decorator: str, function: Function) -> Function:
    return cast(Function, update_wrapper(_StandIn(lambda: getattr(_compiling(), decorator)(function)), function))


def kernel(function: Function) -> Function:
    """Compile a function once, keep it on disk where that is possible, and run it without the GIL."""
    return _later("kernel", function)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call, and that LLVM must inline."""
    return _later("helper", function)


def subroutine(function: Function) -> Function:
    """Like `helper`, for a function that is too large to repeat wherever it is called."""
    return _later("subroutine", function)


def spliced(function: Function) -> Function:
    """Splice a function into its one caller. numba otherwise compiles all its callees again, for it alone."""
    return _later("spliced", function)


def _operation(name: str) -> Callable[..., Vector]:
    return _StandIn(lambda: _compiling().operation(name))


load = _operation("load")
store = _operation("store")
prefetch = _operation("prefetch")
zeros = _operation("zeros")
convert = _operation("convert")
reinterpret = _operation("reinterpret")
interleave = _operation("interleave")
outer = _operation("outer")
swapped = _operation("swapped")
aes_sbox = _operation("aes_sbox")
pair_products = _operation("pair_products")
lane = _operation("lane")
total = _operation("total")
multiply_add = _operation("multiply_add")
power_of_two = _operation("power_of_two")
signs = _operation("signs")
fetch_add = _operation("fetch_add")
shift_left = _operation("shift_left")
shift_right = _operation("shift_right")
maximum = _operation("maximum")
shift_right_signed = _operation("shift_right_signed")
quotient = _operation("quotient")
is_equal = _operation("is_equal")
is_less = _operation("is_less")
high_product = _operation("high_product")
bit_count = _operation("bit_count")
leading_zeros = _operation("leading_zeros")
pair_sums = _operation("pair_sums")


@kernel
def aligned_zeros(size: int, like: Any) -> Any:
    """Zeros that start on a cache line, so that no vector lies across two."""
    spare = np.zeros(size + 64, like.dtype)
    start = -np.intp(spare.ctypes.data) % 64 // spare.itemsize
    return spare[start : start + size]


def aligned_array(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """`aligned_zeros` outside a kernel. It needs no compiling, and NumPy asks for huge pages."""
    return np.asarray(unwrap(aligned_zeros)(prod(shape), np.empty(0, dtype)).reshape(shape))


@helper
def random_word(state: Any) -> Any:
    """The next output of SplitMix64, whose state is a uint64 array of one element."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    return scrambled(state[0])


@helper
def scrambled(word: Any) -> Any:
    """A uint64 that looks unrelated to this one, and differs for each."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))
