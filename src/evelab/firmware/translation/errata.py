"""Where pypcode 3.3's P-code for Thumb differs from a Cortex-M, as the comparison with unicorn shows."""

import re
from collections.abc import Mapping

from evelab.firmware.translation.pcode import Cell

_WRONG = re.compile(r"vmov\S* d\d+\[.*|lsrs?\S* \w+,\w+,#0x0")
_BLIND_TO_IT = ("nop", "ssat", "ssat16", "usat", "usat16")
_SIGNED = {"INT_ZEXT": "INT_SEXT", "UnsignedSaturate": "SignedSaturate"}
_MOVES = {2: bytes.fromhex("c046"), 4: bytes.fromhex("4fea0808")}
"""`mov r8, r8` in each length."""
FORGOTTEN_CARRY = ("shift_carry", "ZR", "CY")
"""Some instructions compute the first, and set flags such as the second, but do not copy it to the third."""


def is_wrong(text: str) -> bool:
    return bool(_WRONG.fullmatch(text))


def sound_twin(text: str, content: bytes) -> tuple[bytes, Mapping[str, str]]:
    """The instruction to take the P-code from, and the operations to replace in that.

    Three saturating sums mix up their halves. Their unsigned twins, which differ in one bit, do not.
    """
    if not text.startswith(("qadd16", "qasx", "qsax")):
        return content, {}
    return bytes([*content[:2], content[2] | 0x40, content[3]]), _SIGNED


def carrier_of_condition(text: str, length: int) -> bytes | None:
    """For an instruction that would ignore its IT block: one that does nothing, and has the condition in its place."""
    return _MOVES[length] if text.split()[0] in _BLIND_TO_IT else None


def cells_of(text: str, cells: Mapping[int, Cell]) -> Mapping[int, Cell]:
    """Single registers of the FPU are pushed and popped in reverse order."""
    if not text.startswith(("vpush", "vpop")):
        return cells
    listed = re.findall(r"\bs\d+", text)
    mirrored = dict(zip(listed, reversed(listed), strict=True))
    return {offset: cell._replace(name=mirrored.get(cell.name, cell.name)) for offset, cell in cells.items()}
