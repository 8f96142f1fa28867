"""The layout of the published simple_model.bin: P (samples, 10), R and X (256, 10), as bare float32."""

from pathlib import Path

import numpy as np

from evelab.core.bits import VALUES
from evelab.core.errors import InputError
from evelab.core.files import check_replaceable, replacing
from evelab.models.graph.factors import ShareGraph
from evelab.models.templates.component import Component
from evelab.preparation.framing import Framing

DIMENSIONS = 10
MOST_SAMPLES = 10_000_000
ONLY_ONE_BYTE = "a .bin file holds the model of one byte; name it with --byte, or save several as .safetensors"
ONLY_AES = "a .bin file cannot name its target, and is taken for AES encryption; save this model as .safetensors"
_MARK = np.unpackbits(np.frombuffer(b"evelab train", np.uint8))
"""The layout has no header, so our files are told by the last bit of some values, which is below their precision."""
_MARKED = np.s_[-len(_MARK) :, 0]


def read(path: Path) -> Component:
    rows, spare = divmod(path.stat().st_size, 4 * DIMENSIONS)
    if spare or not 512 < rows <= 512 + MOST_SAMPLES:
        raise InputError(f"{path} is truncated or not a share model: its size is not 40 × (samples + 512) bytes")
    values = np.fromfile(path, "<f4").reshape(rows, DIMENSIONS)
    if not (np.abs(values) < 1e15).all():
        raise InputError(f"{path} is damaged or not a share model: it holds NaN or absurdly large values")
    return Component(values[:-512], values[-512:].reshape(2, 256, DIMENSIONS))


def as_pair(graph: ShareGraph, framing: Framing) -> Component:
    """The graph's one pair of shares, for whole captured traces."""
    factor = next(iter(graph.factors), None)
    templates = graph.templates()
    is_pair = len(graph.all_factors()) == 1 and sum(len(template.component.tables) for template in templates) == 2
    if not (is_pair and factor and np.array_equal(factor.forms, [VALUES]) and framing.only_selects) or graph.multiplier:
        raise InputError(
            "a .bin file holds exactly one pair of shares of the secret, and no alignment or filter; "
            "save this model as .safetensors"
        )
    parts = [template.component.sharpened(factor.weight) for template in templates]
    ends = np.cumsum([0, *(part.projection.shape[1] for part in parts)])
    projection = np.zeros((framing.samples, ends[-1]))
    tables = np.zeros((2, 256, ends[-1]))
    for index, (template, part) in enumerate(zip(templates, parts, strict=True)):
        dimensions = slice(*ends[index : index + 2])
        projection[framing.columns.start + template.columns, dimensions] = part.projection
        tables[index : index + len(part.tables), :, dimensions] = part.tables
        tables[0, :, dimensions] += template.centre @ part.projection
    return Component(projection, tables)


def write(path: Path, pair: Component, *, force: bool = False) -> None:
    check_replaceable(path, "a model that evelab saved", is_ours, force=force)
    values = np.concatenate([pair.projection, *pair.tables])
    if values.shape[1] > DIMENSIONS:
        raise InputError(
            f"a .bin file holds {DIMENSIONS} dimensions, and this model has {values.shape[1]}; "
            f"save it as .safetensors, or fit ShareModel(dimensions={DIMENSIONS})"
        )
    words = np.pad(values, ((0, 0), (0, DIMENSIONS - values.shape[1]))).astype("<f4").view("<u4")
    words[_MARKED] = words[_MARKED] >> 1 << 1 | _MARK
    with replacing(path) as partial:
        partial.write_bytes(words.tobytes())


def is_ours(path: Path) -> bool:
    words = np.memmap(path, "<u4", "r").reshape(-1, DIMENSIONS)
    return np.array_equal(words[_MARKED] & 1, _MARK)
