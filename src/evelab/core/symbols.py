"""Keeping apart the compiled code of different processes.

numba makes a symbol of a function's qualified name, its argument types and a count that starts at 1 in each process.
A function that is compiled anew could so take the name, and the constants, of its older copy inside a cached caller,
or of another closure that another process cached.
"""

import secrets

from evelab.core.simd import Function


def with_unique_symbol(function: Function) -> Function:
    """The function, renamed. A hash of its source would miss the globals and callees that are compiled into it."""
    function.__qualname__ += f"_{secrets.token_hex(6)}"
    return function
