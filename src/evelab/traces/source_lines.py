"""The line of a firmware that each sample of an emulated trace comes from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from evelab.core.arrays import FloatArray, Rows

GROUP = "evelab_source"
"""Of an HDF5 file."""
MEAN_TRACES = 240


@dataclass(frozen=True, eq=False, repr=False)
class SourceLines:
    lines: Sequence[str]
    """`FILE:LINE` for each sample, or `FUNCTION@ADDRESS`."""
    mean: FloatArray
    """The mean trace that they belong to. Alignment may put the samples elsewhere, and this tells by how much."""
    most_shift: int
    """Of any trace against that mean. It is 0 until `convert` shifts them."""

    @classmethod
    def of(cls, lines: Sequence[str], traces: Rows, most_shift: int = 0) -> Self:
        return cls(lines, np.asarray(np.mean(traces[:MEAN_TRACES], axis=0), np.float32), most_shift)

    def write(self, file: Any) -> None:
        distinct = {line: number for number, line in enumerate(dict.fromkeys(self.lines))}
        file[f"{GROUP}/lines"] = np.array([line.encode() for line in distinct])
        file[f"{GROUP}/line_of_sample"] = np.array([distinct[line] for line in self.lines], np.int32)
        file[f"{GROUP}/mean"] = self.mean
        file[f"{GROUP}/most_shift"] = self.most_shift

    @classmethod
    def among(cls, arrays: dict[str, Any]) -> Self | None:
        """Takes its own arrays out of those of a file."""
        ours = {
            name.removeprefix(f"{GROUP}/"): arrays.pop(name) for name in list(arrays) if name.startswith(f"{GROUP}/")
        }
        if not ours:
            return None
        lines, numbers, mean = (np.ravel(ours[name]) for name in ("lines", "line_of_sample", "mean"))
        if len(mean) != len(numbers) or not np.isfinite(mean).all():
            raise ValueError("its source lines do not fit their mean trace")
        distinct = [line.decode(errors="replace") for line in lines]
        return cls([distinct[number] for number in numbers.tolist()], mean, abs(int(ours["most_shift"][0])))
