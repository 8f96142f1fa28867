"""The operations that a processor's P-code only names."""

from collections.abc import Sequence

from evelab.firmware.kernel.formats import ONES, Op
from evelab.firmware.translation.numbers import Arithmetic, SizedNumber, UnsupportedError
from evelab.firmware.translation.words import Node, Word

_WITHOUT_EFFECT = (
    "setISAMode",
    "Barrier",
    "fence",
    "Hint",
    "interrupts",
    "ExclusiveAccess",
    "ClearExclusiveLocal",
    "setBasePriority",
    "SendEvent",
)
"""Parts of names. One thread runs alone, with no interrupt, cache or other core."""
_ANSWERS = {
    "hasExclusiveAccess": 1,
    "isCurrentModePrivileged": 1,
    "isIRQinterruptsEnabled": 0,
    "isFIQinterruptsEnabled": 0,
    "getBasePriority": 0,
    "getCurrentExceptionNumber": 0,
}
_TRAPS = ("software_", "ecall", "ebreak", "trap", "unimp")


def user_operation(
    name: str, operands: Sequence[SizedNumber], size: int, arithmetic: Arithmetic, mnemonic: str
) -> SizedNumber | None:
    words = arithmetic.words
    if name in _ANSWERS:
        return SizedNumber(size, _ANSWERS[name])
    if not size and any(part in name for part in _WITHOUT_EFFECT):
        return None
    if name == "Absolute":
        word = operands[0].low
        return SizedNumber(size, words.select(words(Op.RIGHT, word, 31), words(Op.SUBTRACT, 0, word), word))
    if name.endswith("Saturate") and isinstance(bits := operands[1].low if operands[1:] else 8 * size, int):
        return _saturation(name, operands[0], bits, arithmetic, mnemonic)
    if name.startswith(_TRAPS):
        raise UnsupportedError("calls the debugger or the system, or is a failed assertion")
    if name.startswith("WaitFor") or name == "wfi":
        raise UnsupportedError("waits for an interrupt, which never comes")
    raise UnsupportedError(f"needs the operation {name}")


def _saturation(name: str, number: SizedNumber, bits: int, arithmetic: Arithmetic, mnemonic: str) -> SizedNumber:
    """The P-code leaves much to this operation, and what exactly depends on the instruction."""
    words = arithmetic.words
    is_signed = name.startswith("Signed")
    magnitude = bits if mnemonic.startswith("ssat") else bits - is_signed  # that passes its field, which is one less
    if mnemonic.endswith("sat16"):
        values = [arithmetic.signed(SizedNumber(2, words(Op.RIGHT, number.low, shift))) for shift in (0, 16)]
    else:
        values = [_unwrapped(number, arithmetic) if mnemonic[0] == "q" else arithmetic.signed(number)]
    size = number.size // len(values)
    result: Word = 0
    for place, value in enumerate(values):
        saturated, overflows = _saturated(value, magnitude, is_signed, arithmetic)
        part = overflows if "Does" in name else words(Op.LEFT, words.cut(saturated, size), 8 * size * place)
        result = words(Op.OR, result, part)
    return SizedNumber(1 if "Does" in name else number.size, result)


def _unwrapped(number: SizedNumber, arithmetic: Arithmetic) -> SizedNumber:
    """The exact result of the signed operation that gave this number."""
    node = number.low
    if isinstance(node, Node) and node.op == Op.AND and number.size < 4:
        node = node.operands[0]
    names = {Op.ADD: "INT_ADD", Op.SUBTRACT: "INT_SUB", Op.MULTIPLY: "INT_MULT"}
    if not isinstance(node, Node) or node.op not in names:
        return arithmetic.signed(number)
    a, b = (arithmetic.signed(SizedNumber(number.size, operand)) for operand in node.operands)
    return arithmetic.result(names[node.op], 8, a, b)


def _saturated(value: SizedNumber, bits: int, is_signed: bool, arithmetic: Arithmetic) -> tuple[Word, Word]:
    words = arithmetic.words
    highest = SizedNumber(8, (1 << bits) - 1)
    lowest = SizedNumber(8, -(1 << bits) & ONES, ONES) if is_signed else SizedNumber(8, 0)
    is_above = arithmetic.result("INT_SLESS", 1, highest, value).low
    is_below = arithmetic.result("INT_SLESS", 1, value, lowest).low
    saturated = words.select(is_above, highest.low, words.select(is_below, lowest.low, value.low))
    return saturated, words(Op.OR, is_above, is_below)
