"""The .npy file that `predict` writes."""

import os
from pathlib import Path

import numpy as np

from evelab.core.arrays import FloatArray
from evelab.core.files import replacing

_MARK = b"\nwritten by evelab predict\n"
"""It follows the array, where readers do not look. Another tool's predictions are otherwise just like ours."""


def write_predictions(path: Path, log_proba: FloatArray) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        np.save(file, log_proba)
        file.write(_MARK)


def are_our_predictions(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-len(_MARK), os.SEEK_END)
        return file.read() == _MARK
