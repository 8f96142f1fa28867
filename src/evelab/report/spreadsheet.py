"""A figure's curves as CSV."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from io import BytesIO, StringIO

import numpy as np
import orjson

from evelab.core.arrays import Array, FloatArray, spans
from evelab.core.batches import thread_stream
from evelab.report.curves import Panel, Scale

DIGITS = 9
BLOCK_VALUES = 1 << 16
_SCALES = 10.0 ** np.clip(DIGITS - 1 - np.floor((np.arange(2048) - 1023) * np.log10(2)), 0, 300)
"""By a float64's binary exponent: the power of ten that makes DIGITS of it whole."""
_FORMULA = re.compile(r"(^|[;\t\r\n])([\s\"']*[=+\-@\uff1d\uff0b\uff0d\uff20])")
"""Where the separator is a semicolon or a tab, a spreadsheet starts a new cell there."""


def as_text(cell: str) -> str:
    """Text that no spreadsheet takes for a formula."""
    return _FORMULA.sub(r"\1'\2", cell)


def as_csv(panels: Sequence[Panel]) -> bytes | None:
    """A column for each curve. A column of positions stands before the curves that share it."""
    header, columns = _columns(panels)
    if not columns:
        return None
    file = StringIO()
    csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n").writerow(map(as_text, header))
    text = file.getvalue()
    content = BytesIO()
    # Without the mark, Excel takes the file for Latin-1.
    content.write(text.encode("ascii" if text.isascii() else "utf-8-sig"))
    blocks = spans(max(map(len, columns)), BLOCK_VALUES // len(columns))
    content.writelines(thread_stream(partial(_lines, columns), blocks))
    return content.getvalue()


def _lines(columns: Sequence[Array], rows: slice) -> bytes:
    """A cell is empty past the end of its column, and where its number is not finite."""
    table = np.full((rows.stop - rows.start, len(columns)), np.nan)
    for cells, column in zip(table.T, columns, strict=True):
        cells[: len(column[rows])] = column[rows]
    # Python takes ten times as long to spell a number.
    lists = orjson.dumps(_rounded(table), option=orjson.OPT_SERIALIZE_NUMPY)
    lines = lists[2:-2].replace(b".0,", b",").replace(b"],[", b"\n") + b"\n"
    return lines if np.isfinite(table).all() else lines.replace(b"null", b"")


def _rounded(table: FloatArray) -> FloatArray:
    """To DIGITS or one more, which the shortest spelling then has. A huge number keeps its whole part."""
    scale = _SCALES.take(table.view(np.int64) >> 52 & 2047)
    return np.asarray(np.rint(table * scale) / scale)


def _columns(panels: Sequence[Panel]) -> tuple[list[str], list[Array]]:
    groups: list[tuple[Scale, Array, list[tuple[str, Array]]]] = []
    for panel in panels:
        for curve in (curve for curve in panel.curves if len(curve.x)):
            name = ": ".join(filter(None, [", ".join(filter(None, [panel.title, curve.label])), panel.y.label]))
            edges = {name: curve.y}
            if curve.low is not None and np.any(curve.low):
                edges = {f"{name}, lower edge": curve.low, f"{name}, upper edge": curve.y}
            for index, (scale, x, members) in enumerate(groups):
                if scale.label == panel.x.label and _start_alike(x, curve.x):
                    groups[index] = scale, max(x, curve.x, key=len), [*members, *edges.items()]
                    break
            else:
                groups.append((panel.x, curve.x, list(edges.items())))
    named = [column for scale, x, members in groups for column in [(scale.label or "x", x), *members]]
    seen = Counter[str]()
    header = []
    for name, _ in named:
        seen[name] += 1
        header.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return header, [values for _, values in named]


def _start_alike(first: Array, second: Array) -> bool:
    """Whether one begins the other. Among hundreds of curves, most differ at once."""
    shared = min(len(first), len(second))
    return bool(first[0] == second[0]) and np.array_equal(first[:shared], second[:shared], equal_nan=True)
