"""The .npy file that `predict` writes and `score` reads."""

import json
import os
from pathlib import Path
from typing import cast

import numpy as np

from evelab.core.arrays import FloatArray, Rows
from evelab.core.errors import InputError, reading
from evelab.core.files import replacing
from evelab.models.origin import Origin
from evelab.traces.formats.contents import Unreadable
from evelab.traces.formats.numpy_files import open_npy, open_records

_MARK = b"\nwritten by evelab predict\n"
"""It follows the array, where readers do not look. Another tool's predictions are otherwise just like ours."""
_ORIGIN = b"\nevelab model "
"""Before the mark, a line of JSON names the model's target. Files before version 0.3.0 have none."""
_MOST_ORIGIN_BYTES = 1 << 16


def write_predictions(path: Path, log_proba: FloatArray, origin: Origin) -> None:
    target = Origin(target=origin.target, target_digest=origin.target_digest, is_vetted=origin.is_vetted)
    with replacing(path) as partial, partial.open("wb") as file:
        np.save(file, log_proba)
        file.write(_ORIGIN + json.dumps(target.settings()).encode() + _MARK)


def origin_of_predictions(path: Path) -> Origin | None:
    with reading(path, "a file of predictions"), path.open("rb") as file:
        file.seek(max(path.stat().st_size - _MOST_ORIGIN_BYTES, 0))
        _, found, line = file.read().rpartition(_ORIGIN)
        return Origin.from_settings(json.loads(line.removesuffix(_MARK))) if found else None


def open_predictions(path: Path) -> Rows:
    """A matrix, or the (traces, bytes, 256) predictions of several bytes. Neither is read yet."""
    if not path.is_file():
        raise InputError(f"there is no file of predictions {path}")
    if isinstance(open_records(path).get(""), Unreadable) and (array := np.load(path, mmap_mode="r")).ndim == 3:
        return cast(Rows, array)
    return open_npy(path)


def are_our_predictions(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-len(_MARK), os.SEEK_END)
        return file.read() == _MARK
