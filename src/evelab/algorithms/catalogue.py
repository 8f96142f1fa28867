"""The algorithms that have names, and those in a user's module."""

import sys
from importlib import import_module
from pathlib import Path

from evelab.algorithms.aes.algorithm import Aes
from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.custom import Custom
from evelab.algorithms.des.algorithm import Des
from evelab.algorithms.target import Target
from evelab.core.errors import InputError
from evelab.core.user_code import running_user_code

BUILT_IN: dict[str, Algorithm] = {"aes": Aes(), "des": Des()}
"""The first is the default. Another is taken unasked only where the stated key and the texts prove it."""
ALGORITHMS = BUILT_IN | {f"{name}-decrypt": algorithm.reversed for name, algorithm in BUILT_IN.items()}


def named_algorithm(name: str | None) -> Algorithm:
    """One of the catalogue, or for MODULE:NAME the `Target` of that name in a module that can be imported here."""
    if name is None:
        return next(iter(BUILT_IN.values()))
    if name.lower() in ALGORITHMS:
        return ALGORITHMS[name.lower()]
    module, _, attribute = name.rpartition(":")
    if not module or not attribute:
        raise InputError(f"there is no algorithm {name!r}; choose from {', '.join(sorted(ALGORITHMS))} or MODULE:NAME")
    found = _imported(module, attribute)
    if isinstance(found, Algorithm):
        return found
    if not isinstance(found, Target):
        raise InputError(f"{name} must be an evelab.Target, not a {type(found).__name__}")
    return Custom(given=found)


def algorithm_of(target: Target) -> str:
    """The name of the algorithm that has this target, which is one of evelab's own."""
    return next(name for name, algorithm in ALGORITHMS.items() if target in algorithm.named_targets.values())


def for_target(algorithm: Algorithm, target: Target | None) -> Algorithm:
    """What is searched where a target is asked about."""
    if target is None:
        return algorithm
    return Custom(given=target) if target.is_custom else algorithm.aimed_at(target)


def _imported(module: str, attribute: str) -> object:
    path = Path(module)
    folder, module = (path.parent, path.stem) if path.suffix == ".py" else (Path(), module)
    sys.path.insert(0, place := str(folder.resolve()))
    try:
        with running_user_code(f"cannot import {module}"):
            loaded = import_module(module)
    finally:
        sys.path.remove(place)
    if not hasattr(loaded, attribute):
        raise InputError(f"the module {module} has no {attribute!r}")
    return getattr(loaded, attribute)
