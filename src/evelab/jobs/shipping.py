"""A cluster's jobs and results, packed with the user's code that they hold.

Pickle otherwise only names a function, and a worker may lack its module or have an older one.
"""

import functools
import io
import marshal
import pickle
import sys
from collections.abc import Iterator, Set
from contextlib import contextmanager
from threading import Lock
from types import CodeType
from typing import Any

from evelab.core.errors import InputError
from evelab.core.user_code import imported_files, is_users

_CACHED_FUNCTION = type(functools.cache(abs))
_REGISTRY = Lock()
"""cloudpickle has one for the whole process."""


def users_modules() -> set[str]:
    return {name for name, file in imported_files().items() if file.suffix == ".py" and is_users(file)}


def packed(thing: object, modules: Set[str]) -> bytes:
    """With the functions and classes of these modules, and the values that they read."""
    import cloudpickle  # it comes with Dask, which is optional

    class Packer(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, part: Any) -> Any:
            if type(part) is _CACHED_FUNCTION and part.__module__ in modules:  # cloudpickle would only name it
                return functools.cache, (part.__wrapped__,)
            if isinstance(part, CodeType):  # cloudpickle would drop its file's name, which an error states
                return marshal.loads, (marshal.dumps(part),)
            return super().reducer_override(part)

    with _by_value(modules):
        try:
            Packer(file := io.BytesIO()).dump(thing)
        except (pickle.PicklingError, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"your code cannot be sent to the workers ({error}); "
                "install its module as a package, here and on every worker"
            ) from error
    return file.getvalue()


def run_packed(job: bytes, modules: Set[str]) -> bytes:
    """On a worker: the packed result of a packed job."""
    try:
        work = pickle.loads(job)
    except ImportError as error:
        raise InputError(f"a worker cannot import {error.name}; install it on every worker") from error
    return packed(work(), modules)


@contextmanager
def _by_value(names: Set[str]) -> Iterator[None]:
    import cloudpickle

    with _REGISTRY:
        others = names - cloudpickle.list_registry_pickle_by_value()
        # cloudpickle refuses a module that is imported under another name than its own.
        modules = [sys.modules[name] for name in others if getattr(sys.modules.get(name), "__name__", None) == name]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
