"""The keys, texts and rates among the attributes of an HDF5 or Zarr node."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from evelab.core.arrays import Array
from evelab.traces.dataset import FIELDS
from evelab.traces.formats.contents import Arrays
from evelab.traces.formats.lines import HEX_CELL
from evelab.traces.formats.names import role_of
from evelab.traces.formats.rates import names_a_rate, rates_among


def arrays_among(node: str, attributes: Mapping[str, Any]) -> Arrays:
    """Only those are read whose names promise something."""
    arrays: Arrays = {}
    for name in attributes:
        if role_of(name) in FIELDS and _holds_bytes(values := np.atleast_1d(attributes[name])):
            arrays[name] = values
        elif names_a_rate(name):
            arrays |= {kind: np.array([hertz]) for kind, hertz in rates_among({name: attributes[name]}).items()}
    return {f"{node}/{name}".lstrip("/"): array for name, array in arrays.items()}


def _holds_bytes(attribute: Array) -> bool:
    """Unlike cipher = "AES"."""
    if attribute.size == 1 and isinstance(text := attribute.item(), str | bytes) and attribute.dtype.kind != "V":
        return bool(HEX_CELL.fullmatch(text if isinstance(text, str) else text.decode(errors="replace")))
    return attribute.size >= 8 or attribute.dtype.kind == "V"
