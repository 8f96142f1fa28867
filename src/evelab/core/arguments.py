"""NumPy's numbers as arguments. They overflow where Python's do not, and JSON refuses them."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

_SEVERAL_NUMBERS = ("band_pass", "byte", "leaking_bytes", "order", "show", "window")
"""The parameters that take a few numbers. In any other, an array or a list is data."""


def with_python_numbers(function: Function) -> Function:
    """Hand Python's numbers to a public function, or to the constructor of a class, in place of NumPy's."""
    if inspect.isclass(function):
        function.__init__ = with_python_numbers(function.__init__)  # type: ignore[method-assign]
        return cast(Function, function)
    names = list(inspect.signature(function).parameters)

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        in_place = [*map(_plain, names, arguments), *arguments[len(names) :]]
        return function(*in_place, **{name: _plain(name, value) for name, value in options.items()})

    return cast(Function, call)


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 and value.dtype.kind in "biuf":
        return value.item()
    if name in _SEVERAL_NUMBERS and isinstance(value, list | tuple | np.ndarray) and np.iterable(value):
        numbers = [_plain("", number) for number in value]
        return numbers if isinstance(value, list) else tuple(numbers)
    return value
