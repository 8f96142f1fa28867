"""The targets that have names, and those that a user gives."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from evelab.algorithms.aes.targets import TARGETS as AES_TARGETS
from evelab.algorithms.aes.targets import ByteTarget
from evelab.algorithms.des.targets import TARGETS as DES_TARGETS
from evelab.algorithms.hypotheses import Hypotheses
from evelab.algorithms.target import Target
from evelab.core.arrays import as_bytes
from evelab.core.bits import VALUES
from evelab.core.errors import InputError
from evelab.core.user_code import running_user_code

__all__ = [
    "FIRST_ROUND",
    "TARGETS",
    "Hypotheses",
    "Target",
    "TargetLike",
    "as_target",
]

_BY_DIRECTION: list[Mapping[str, Target]] = [*AES_TARGETS.values(), *DES_TARGETS.values()]
TARGETS = {target.name: target for named in _BY_DIRECTION for target in named.values()}
"""By the names that results and stored models carry."""
FIRST_ROUND = TARGETS["first-round"]

TargetLike: TypeAlias = str | Target | Callable[[Any, Any], Any]


def as_target(target: Target | Callable[[Any, Any], Any]) -> Target:
    """A function is one of a plaintext byte and its key byte, and is called on uint8 arrays."""
    if isinstance(target, Target):
        return target
    with running_user_code("the target fails on (256, 256) arrays"):
        result = target(*np.meshgrid(VALUES, VALUES, indexing="ij"))
    table = as_bytes(result, "the target's result")
    if table.shape != (256, 256):
        raise InputError(f"a target must work element by element, but it turned (256, 256) arrays into {table.shape}")
    return ByteTarget("custom", table)
