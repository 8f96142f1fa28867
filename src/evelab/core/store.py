"""The file format of models, ciphers and checkpoints: safetensors, with a kind and a format version."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from evelab.core.arrays import Array
from evelab.core.errors import InputError, reading
from evelab.core.files import check_replaceable, replacing

FORMAT_VERSION = 3


@dataclass(frozen=True)
class Stored:
    tensors: Mapping[str, Array]
    settings: Mapping[str, Any]


def write_stored(path: Path, kind: str, stored: Stored, *, force: bool = False) -> None:
    """Without `force`, this replaces only an empty file or one of the same kind."""
    check_replaceable(path, f"a {kind} that evelab saved", lambda file: holds(file, kind), force=force)
    metadata = {
        "format": "evelab",
        "format_version": str(FORMAT_VERSION),
        "kind": kind,
        "settings": json.dumps(stored.settings, allow_nan=False),
    }
    tensors = {name: np.asarray(tensor, order="C") for name, tensor in stored.tensors.items()}
    with replacing(path) as partial:
        partial.write_bytes(save(tensors, metadata))


def holds(path: Path, kind: str) -> bool:
    """Whether evelab stored this kind of thing in a safetensors file."""
    with safe_open(path, framework="numpy") as file:
        metadata = file.metadata() or {}
    return (metadata.get("format"), metadata.get("kind")) == ("evelab", kind)


def require_known_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this evelab reads up to {FORMAT_VERSION}; upgrade evelab"
        )


def read_stored(path: Path, kind: str) -> Stored:
    if not path.is_file():
        raise InputError(f"there is no {kind} file {path}")
    with reading(path, f"an evelab {kind} file"), safe_open(path, framework="numpy") as file:
        metadata = file.metadata() or {}
        if metadata.get("format") != "evelab":
            raise InputError(f"{path} is a safetensors file, but evelab did not write it")
        if metadata["kind"] != kind:
            raise InputError(f"{path} holds a {metadata['kind']}, not a {kind}")
        require_known_version(path, int(metadata["format_version"]))
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict
        for name, tensor in tensors.items():
            if not np.isfinite(tensor).all():
                raise InputError(f"{path} is damaged: {name} holds values that are not finite")
        return Stored(tensors, json.loads(metadata["settings"]))
