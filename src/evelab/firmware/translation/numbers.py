"""P-code's arithmetic, on numbers of up to eight bytes, in terms of words."""

from typing import NamedTuple

from evelab.firmware.kernel.formats import ONES, Op
from evelab.firmware.translation.words import Node, Word, Words


class UnsupportedError(Exception):
    """The message completes "the instruction …"."""


class SizedNumber(NamedTuple):
    """The bits above its size are 0."""

    size: int
    low: Word
    high: Word = 0


_BITWISE = {
    "INT_XOR": Op.XOR,
    "INT_AND": Op.AND,
    "INT_OR": Op.OR,
    "BOOL_XOR": Op.XOR,
    "BOOL_AND": Op.AND,
    "BOOL_OR": Op.OR,
}


class Arithmetic:
    def __init__(self, words: Words, quotient_by_zero: int) -> None:
        self.words = words
        self._quotient_by_zero = quotient_by_zero
        self.divided: list[Word] = []
        """The operands of every division so far."""

    def result(self, name: str, size: int, a: SizedNumber, b: SizedNumber) -> SizedNumber:
        """Of the P-code operation with this name. One with a single operand ignores `b`."""
        words = self.words
        match name:
            case "COPY" | "INT_ZEXT":
                return SizedNumber(size, a.low, a.high)
            case "INT_SEXT":
                return self.cut(self.signed(a), size)
            case "SUBPIECE":
                return self.cut(self.shifted(a, -8 * _constant(b)), size)
            case "PIECE":
                return self.result("INT_OR", size, self.shifted(a._replace(size=size), 8 * b.size), b)
            case _ if name in _BITWISE:
                return SizedNumber(size, words(_BITWISE[name], a.low, b.low), words(_BITWISE[name], a.high, b.high))
            case "BOOL_NEGATE":
                return SizedNumber(1, words.negated(a.low))
            case "INT_NEGATE":
                return self.result("INT_XOR", size, a, self.cut(SizedNumber(8, ONES, ONES), size))
            case "INT_ADD":
                return self.cut(self.sum(a, b), size)
            case "INT_SUB":
                return self.cut(self.difference(a, b), size)
            case "INT_2COMP":
                return self.cut(self.difference(SizedNumber(size, 0), a), size)
            case "INT_MULT":
                return self.cut(self._product(a, b), size)
            case "INT_DIV" | "INT_SDIV" | "INT_REM" | "INT_SREM":
                return self.cut(self._division(a, b, signed=name[4] == "S", remainder=name.endswith("REM")), size)
            case "INT_LEFT" | "INT_RIGHT" | "INT_SRIGHT":
                return self._shift(name, a, b)
            case "LZCOUNT" if a.size == 4:
                return SizedNumber(size, words(Op.LEADING_ZEROS, a.low))
        return SizedNumber(1, self._condition(name, a, b))

    def _condition(self, name: str, a: SizedNumber, b: SizedNumber) -> Word:
        words = self.words
        match name:
            case "INT_EQUAL":
                return words.both(words(Op.EQUAL, a.low, b.low), words(Op.EQUAL, a.high, b.high))
            case "INT_NOTEQUAL":
                return words.negated(self._condition("INT_EQUAL", a, b))
            case "INT_LESS":
                return self._less(a, b, words(Op.LESS, a.high, b.high))
            case "INT_SLESS" if a.size <= 4:
                return words.signed_less(words.signed(a.low, a.size), words.signed(b.low, b.size))
            case "INT_SLESS":
                return self._less(a, b, words.signed_less(self.signed(a).high, self.signed(b).high))
            case "INT_LESSEQUAL" | "INT_SLESSEQUAL":
                return words.negated(self._condition(name.removesuffix("EQUAL"), b, a))
            case "INT_CARRY":
                return self._condition("INT_LESS", self.cut(self.sum(a, b), a.size), a)
            case "INT_SCARRY" | "INT_SBORROW":
                # A result overflows if it lies on the wrong side of `a`, for the sign of `b`.
                result = self.cut(self.sum(a, b) if name == "INT_SCARRY" else self.difference(a, b), a.size)
                lower, upper = (result, a) if name == "INT_SCARRY" else (a, result)
                is_negative = self._condition("INT_SLESS", b, SizedNumber(b.size, 0))
                return words(Op.XOR, self._condition("INT_SLESS", lower, upper), is_negative)
        if name.startswith("FLOAT"):
            raise UnsupportedError("computes with floating-point numbers")
        raise UnsupportedError(f"needs the P-code operation {name}")

    def _less(self, a: SizedNumber, b: SizedNumber, by_high: Word) -> Word:
        return self.words.select(self.words(Op.EQUAL, a.high, b.high), self.words(Op.LESS, a.low, b.low), by_high)

    def cut(self, number: SizedNumber, size: int) -> SizedNumber:
        if size <= 4:
            return SizedNumber(size, self.words.cut(number.low, size))
        return SizedNumber(size, number.low, self.words.cut(number.high, size - 4))

    def signed(self, number: SizedNumber) -> SizedNumber:
        if number.size > 4:
            return SizedNumber(8, number.low, self.words.signed(number.high, number.size - 4))
        low = self.words.signed(number.low, number.size)
        return SizedNumber(8, low, self.words(Op.SIGNED_RIGHT, low, 31))

    def sum(self, a: SizedNumber, b: SizedNumber) -> SizedNumber:
        words = self.words
        low = words(Op.ADD, a.low, b.low)
        if a.size <= 4:
            return SizedNumber(a.size, low)
        return SizedNumber(a.size, low, words(Op.ADD, words(Op.ADD, a.high, b.high), words(Op.LESS, low, a.low)))

    def difference(self, a: SizedNumber, b: SizedNumber) -> SizedNumber:
        words = self.words
        low = words(Op.SUBTRACT, a.low, b.low)
        if a.size <= 4:
            return SizedNumber(a.size, low)
        return SizedNumber(
            a.size, low, words(Op.SUBTRACT, words(Op.SUBTRACT, a.high, b.high), words(Op.LESS, a.low, b.low))
        )

    def _product(self, a: SizedNumber, b: SizedNumber) -> SizedNumber:
        words = self.words
        crossed = words(Op.ADD, words(Op.MULTIPLY, a.low, b.high), words(Op.MULTIPLY, a.high, b.low))
        return SizedNumber(
            8, words(Op.MULTIPLY, a.low, b.low), words(Op.ADD, words(Op.HIGH_PRODUCT, a.low, b.low), crossed)
        )

    def _division(self, a: SizedNumber, b: SizedNumber, *, signed: bool, remainder: bool) -> SizedNumber:
        words = self.words
        wide = [self.signed(number) if signed else number for number in (a, b)]
        signs = [words(Op.SIGNED_RIGHT, number.low, 31) if signed else 0 for number in wide]
        if [number.high for number in wide] != signs:
            raise UnsupportedError("divides numbers of more than 32 bits")

        def times_sign(word: Word, sign: Word) -> Word:
            return words(Op.SUBTRACT, words(Op.XOR, word, sign), sign)

        dividend, divisor = (number.low for number in wide)
        self.divided += [dividend, divisor]
        quotient = words(Op.DIVIDE, times_sign(dividend, signs[0]), times_sign(divisor, signs[1]))
        quotient = times_sign(quotient, words(Op.XOR, *signs))
        quotient = words.select(words(Op.EQUAL, divisor, 0), self._quotient_by_zero, quotient)
        result = words(Op.SUBTRACT, dividend, words(Op.MULTIPLY, quotient, divisor)) if remainder else quotient
        return self.signed(SizedNumber(4, result)) if signed else SizedNumber(8, result)

    def _shift(self, name: str, a: SizedNumber, distance: SizedNumber) -> SizedNumber:
        words = self.words
        if a.size > 4 and name == "INT_SRIGHT":
            sign = words(Op.SIGNED_RIGHT, self.signed(a).high, 31)
            signs = self.cut(SizedNumber(8, sign, sign), a.size)
            flipped = self.shifted(self.result("INT_XOR", a.size, a, signs), -_constant(distance))
            return self.result("INT_XOR", a.size, flipped, signs)
        if a.size > 4:
            return self.cut(
                self.shifted(a, _constant(distance) if name == "INT_LEFT" else -_constant(distance)), a.size
            )
        if name == "INT_RIGHT":
            return SizedNumber(a.size, words(Op.RIGHT, a.low, distance.low))
        if name == "INT_LEFT":
            return SizedNumber(a.size, words.cut(words(Op.LEFT, a.low, distance.low), a.size))
        return SizedNumber(a.size, words.cut(words(Op.SIGNED_RIGHT, words.signed(a.low, a.size), distance.low), a.size))

    def shifted(self, number: SizedNumber, bits: int) -> SizedNumber:
        """To the left within eight bytes, or to the right by a negative number."""

        def moved(word: Word, distance: int) -> Word:
            return 0 if abs(distance) >= 32 else self.words(Op.LEFT if distance > 0 else Op.RIGHT, word, abs(distance))

        low = self.words(Op.OR, moved(number.low, bits), moved(number.high, bits + 32))
        return SizedNumber(number.size, low, self.words(Op.OR, moved(number.low, bits - 32), moved(number.high, bits)))


def _constant(number: SizedNumber) -> int:
    if isinstance(number.low, Node):
        raise UnsupportedError("shifts more than 32 bits by a register")
    return number.low
