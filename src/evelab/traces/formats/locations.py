"""`FILE:ARRAY[A:B]`: a file, an array in it, and columns of that."""

import os
import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np

from evelab.core.arrays import Rows
from evelab.core.errors import InputError
from evelab.core.views import select_columns

_COLUMNS = re.compile(r"(.*)\[\s*(?::\s*,)?\s*(\d*)\s*(:?)\s*(\d*)\s*\]", re.DOTALL)


@dataclass(frozen=True)
class Location:
    path: Path
    array: str | None = None
    columns: slice | None = None

    @classmethod
    def parse(cls, given: str | PathLike[str]) -> Self:
        """A file that exists wins, since its name may hold colons and brackets.

        On Windows, a `Path` has turned the slashes of GROUP/ARRAY around.
        """
        text = os.fspath(given)
        columns = None
        if not os.path.lexists(text) and (found := _COLUMNS.fullmatch(text)) and (found[2] or found[3]):
            text, start, colon, stop = found.groups()
            columns = slice(int(start or 0), (int(stop) if stop else None) if colon else int(start) + 1)
        for end in (len(text), *reversed([index for index, letter in enumerate(text) if letter == ":"])):
            if os.path.lexists(text[:end]):
                return cls(Path(text[:end]), text[end + 1 :].replace(os.sep, "/") or None, columns)
        return cls(Path(given))

    def __str__(self) -> str:
        """Without its folder."""
        array = f":{self.array}" if self.array else ""
        columns = f"[{self.columns.start}:{self.columns.stop or ''}]" if self.columns else ""
        return f"{self.path.absolute().name}{array}{columns}"


def require_columns(columns: slice, width: int, where: object) -> None:
    stop = width if columns.stop is None else columns.stop
    if not columns.start < stop <= width:
        raise InputError(f"{where} has {width:,} columns, so [{columns.start}:{stop}] names none or too many")


def columns_within(array: Rows, columns: slice | None, where: object) -> Rows:
    if columns is None:
        return array
    matrix = array if len(array.shape) == 2 else np.atleast_2d(np.asarray(array))
    require_columns(columns, matrix.shape[1], where)
    return select_columns(matrix, columns)
