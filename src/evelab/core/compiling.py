"""numba's side of the decorators in `simd.py`. It is imported when the first kernel is needed."""

from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from typing import Any

import numba
from numba.core import event
from numba.core.caching import IndexDataCacheFile
from numba.core.registry import cpu_target
from numba.extending import register_jitable

from evelab.core import vector_code
from evelab.core.progress import COMPILER
from evelab.core.symbols import with_unique_symbol

_KERNEL_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class _NamedByContent(IndexDataCacheFile):  # type: ignore[misc]
    """numba numbers its cache files, so two processes that compile at once can file code under the wrong types."""

    def save(self, key: Any, data: Any) -> None:
        name = self._data_name(int(sha256(repr((self._source_stamp, key)).encode()).hexdigest()[:15], 16))
        with suppress(OSError):  # on a full disk, the kernel is only compiled again next time
            self._save_data(name, data)
            self._save_index({**self._load_index(), key: name})


def kernel(function: Callable[..., Any]) -> Any:
    # Closures of one function would otherwise share one index in the cache.
    function.__qualname__ += "".join(f"_{cell.cell_contents}" for cell in function.__closure__ or ())
    try:
        compiled = numba.njit(cache=True, **_KERNEL_OPTIONS)(function)
        compiled._cache._cache_file.__class__ = _NamedByContent
    except RuntimeError:  # numba found no folder that it may write to
        compiled = numba.njit(**_KERNEL_OPTIONS)(function)
    with_unique_symbol(function)  # only now, since the cache has taken the plain name for its files
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    return register_jitable(forceinline=True, error_model="numpy", _nrt=False)(with_unique_symbol(function))


def subroutine(function: Callable[..., Any]) -> Any:
    decorator = numba.njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
    return decorator(with_unique_symbol(function))


def spliced(function: Callable[..., Any]) -> Any:
    return numba.njit(inline="always")(function)


def operation(name: str) -> Any:
    return getattr(vector_code, name)


def type_of(compiled: Any) -> Any:
    # It may have been defined in the middle of a compilation, which has already collected the known functions.
    cpu_target.target_context.refresh()
    return cpu_target.typing_context.resolve_value_type(compiled)


class _Listener(event.Listener):  # type: ignore[misc]
    def __init__(self, started: Callable[[], None], ended: Callable[[], None]) -> None:
        self._started = started
        self._ended = ended

    def on_start(self, _: Any) -> None:
        self._started()

    def on_end(self, _: Any) -> None:
        self._ended()


# The lock is also held while a kernel is loaded from the cache; the other event fires only where none is there.
event.register("numba:compiler_lock", _Listener(COMPILER.enter, COMPILER.leave))
event.register("numba:compile", _Listener(lambda: COMPILER.compiles(1), lambda: COMPILER.compiles(-1)))
