"""The .npy file that `predict` writes and `score` reads."""

import os
from pathlib import Path
from typing import cast

import numpy as np

from evelab.core.arrays import FloatArray, Rows
from evelab.core.errors import InputError
from evelab.core.files import replacing
from evelab.traces.formats.contents import Unreadable
from evelab.traces.formats.numpy_files import open_npy, open_records

_MARK = b"\nwritten by evelab predict\n"
"""It follows the array, where readers do not look. Another tool's predictions are otherwise just like ours."""


def write_predictions(path: Path, log_proba: FloatArray) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        np.save(file, log_proba)
        file.write(_MARK)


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
