"""A cluster's jobs and results, packed with the user's code that they hold.

Pickle otherwise only names a function, and a worker may lack its module or have an older one.
"""

import functools
import io
import marshal
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from threading import Lock
from types import CodeType
from typing import Any

from evelab.algorithms.catalogue import ALGORITHMS
from evelab.algorithms.target import SECRET, Form, Target
from evelab.core.errors import InputError
from evelab.core.user_code import imported_files, is_users
from evelab.preparation.modes import MODES

_CACHED_FUNCTION = type(functools.cache(abs))
_REGISTRY = Lock()
"""cloudpickle has one for the whole process."""


def users_modules() -> set[str]:
    return {name for name, file in imported_files().items() if file.suffix == ".py" and is_users(file)}


@functools.cache
def _constants() -> list[object]:
    """What evelab tells apart by identity. Every machine has these, in this order."""
    targets = [target for algorithm in ALGORITHMS.values() for target in algorithm.named_targets.values()]
    return [*MODES, SECRET, *targets, *(form for target in targets for form in target.forms)]


def packed_job(job: Callable[[], object], modules: Set[str]) -> tuple[bytes, list[object]]:
    """Also gives the user's targets in it. The result names them by their place, so they come back as themselves."""
    sent: list[object] = []
    return _packed((job, sent), modules, [], sent), sent


def unpacked(parcel: bytes, sent: Sequence[object] = ()) -> Any:
    known = [*_constants(), *sent]

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, place: int) -> object:
            return known[place]

    return Unpacker(io.BytesIO(parcel)).load()


def _packed(thing: object, modules: Set[str], received: Sequence[object], sent: list[object]) -> bytes:
    """With the functions and classes of these modules, and the values that they read."""
    import cloudpickle  # it comes with Dask, which is optional

    places = {id(known): place for place, known in enumerate([*_constants(), *received])}

    class Packer(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, part: object) -> int | None:
            return places.get(id(part))

        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, Target | Form):
                sent.append(part)
            if type(part) is _CACHED_FUNCTION and part.__module__ in modules:  # cloudpickle would only name it
                return functools.cache, (part.__wrapped__,)
            if isinstance(part, CodeType):  # cloudpickle would drop its file's name, which an error states
                return marshal.loads, (marshal.dumps(part),)
            return super().reducer_override(part)

    with _by_value(modules), pickling():
        Packer(file := io.BytesIO()).dump(thing)
    return file.getvalue()


@contextmanager
def pickling() -> Iterator[None]:
    try:
        yield
    except (pickle.PicklingError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"your code cannot be sent to the workers ({error}); "
            "install its module as a package, here and on every worker"
        ) from error


def run_packed(job: bytes, modules: Set[str]) -> bytes:
    """On a worker: the packed result of a packed job."""
    try:
        work, received = unpacked(job)
    except ImportError as error:
        raise InputError(f"a worker cannot import {error.name}; install it on every worker") from error
    return _packed(work(), modules, received, [])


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
