"""The LLVM code behind the vector operations of `simd.py`. It is imported when the first kernel is needed."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

from evelab.core.simd import ROUNDER, Vector
from evelab.core.symbols import with_unique_symbol


def _primitive(definition: Callable[..., Any]) -> Callable[..., Vector]:
    return cast(Callable[..., Vector], intrinsic(prefer_literal=True)(definition))


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, lanes: int) -> None:
        self.element = element
        self.lanes = lanes
        super().__init__(f"vector({element}, {lanes})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


register_model(_VectorType)(_VectorModel)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, pointee: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), pointee.as_pointer())


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: _VectorType) -> Any:
    if isinstance(kind, _VectorType):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    scalar = context.cast(builder, value, kind, vector.element)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(ir.IntType(32), vector.lanes), None))


@_primitive
def load(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """array[offset : offset + lanes]; `lanes` must be a constant."""
    vector = _VectorType(array.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointee = context.get_value_type(vector)
        return builder.load(_address(context, builder, signature, arguments, pointee), typ=pointee, align=1)

    return vector(array, offset, lanes), generate


@_primitive
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    """array[offset : offset + lanes] = vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, arguments[2].type), align=1)

    return (types.void(array, offset, vector), generate) if vector.element == array.dtype else None


@_primitive
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Ask for array[offset] to be brought into the cache; any offset is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, ir.IntType(8))
        word = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(2), word(1)])

    return types.void(array, offset), generate


@_primitive
def zeros(typing: Any, like: Any, lanes: Any) -> Any:
    """A vector of zeros with the element type of the array `like`."""
    vector = _VectorType(like.dtype, lanes.literal_value)
    return vector(like, lanes), lambda context, *_: ir.Constant(context.get_value_type(vector), None)


@_primitive
def convert(typing: Any, vector: Any, like: Any) -> Any:
    """The vector with the element type of the array `like`, which must be able to hold it; floats are rounded."""
    source = vector.element
    target = like.dtype
    result = _VectorType(target, vector.lanes)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if source == target:
            return arguments[0]
        if isinstance(source, types.Float):
            operation = "fpext" if source.bitwidth < target.bitwidth else "fptrunc"
        elif isinstance(target, types.Float):
            operation = "sitofp" if source.signed else "uitofp"
        else:
            operation = "sext" if source.signed else "zext"
        return getattr(builder, operation)(arguments[0], context.get_value_type(result))

    return result(vector, like), generate


@_primitive
def reinterpret(typing: Any, vector: Any, like: Any) -> Any:
    """The same bytes, as elements of the type of the array `like`."""
    result = _VectorType(like.dtype, vector.lanes * vector.element.bitwidth // like.dtype.bitwidth)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(vector, like), generate


def _picked(builder: Any, left: Any, right: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


@_primitive
def interleave(typing: Any, even: Any, odd: Any) -> Any:
    result = _VectorType(even.element, 2 * even.lanes)
    lanes = [index // 2 + index % 2 * even.lanes for index in range(result.lanes)]
    return result(even, odd), lambda _, builder, __, arguments: _picked(builder, arguments[0], arguments[1], lanes)


def _joined(builder: Any, parts: list[Any]) -> Any:
    """Vectors end to end; their number is a power of two."""
    while len(parts) > 1:
        lanes = range(2 * parts[0].type.count)
        parts = [_picked(builder, left, right, lanes) for left, right in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


@_primitive
def outer(typing: Any, array: Any, offset: Any, step: Any, rows: Any, vector: Any) -> Any:
    """array[offset + row * step] * vector for each row, end to end; `rows` is a constant power of two."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = context.get_value_type(vector.element)
        first = _address(context, builder, signature, arguments, element)
        factors = []
        for row in range(rows.literal_value):
            address = builder.gep(first, [builder.mul(arguments[2], arguments[2].type(row))])
            factors.append(_as_vector(context, builder, builder.load(address), vector.element, vector))
        repeated = _joined(builder, [arguments[4]] * len(factors))
        return builder.fmul(_joined(builder, factors), repeated, flags=["contract"])

    result = _VectorType(vector.element, vector.lanes * rows.literal_value)
    return result(array, offset, types.intp, rows, vector), generate


@_primitive
def swapped(typing: Any, vector: Any, distance: Any) -> Any:
    """Lane i holds the vector's lane i ^ distance, which must be a constant."""
    lanes = [index ^ distance.literal_value for index in range(vector.lanes)]
    return vector(vector, distance), lambda _, builder, __, given: _picked(builder, given[0], given[0], lanes)


_AES_INSTRUCTIONS = [
    ({"+vaes", "+avx512bw"}, "llvm.x86.aesni.aesenclast.512", 64, 8),
    ({"+vaes", "+avx2"}, "llvm.x86.aesni.aesenclast.256", 32, 8),
    ({"+aes", "+ssse3"}, "llvm.x86.aesni.aesenclast", 16, 8),
    ({"+aes", "+neon"}, "llvm.aarch64.crypto.aese", 16, 1),
]
"""The features that each needs, and the bytes of its operand and of one element. Each also shifts AES's rows."""


@_primitive
def aes_sbox(typing: Any, vector: Any, table: Any) -> Any:
    """Of each uint8 lane, in whole registers. Only a processor without an instruction reads the `table`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        features = set(context.codegen().magic_tuple()[2].split(","))
        for needed, name, size, element_size in _AES_INSTRUCTIONS:
            if needed <= features and size <= vector.lanes:
                return _by_aes_instruction(builder, arguments[0], name, size, element_size)
        entries = context.make_array(table)(context, builder, arguments[1]).data
        held = cgutils.alloca_once_value(builder, arguments[0])
        lanes = builder.bitcast(held, ir.IntType(8).as_pointer())
        with cgutils.for_range(builder, cgutils.intp_t(vector.lanes)) as loop:
            address = builder.gep(lanes, [loop.index])
            index = builder.zext(builder.load(address), cgutils.intp_t)
            builder.store(builder.load(builder.gep(entries, [index])), address)
        return builder.load(held)

    return vector(vector, table), generate


def _by_aes_instruction(builder: Any, whole: Any, name: str, size: int, element_size: int) -> Any:
    operand = ir.VectorType(ir.IntType(8 * element_size), size // element_size)
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(operand, [operand] * 2), name)
    parts = []
    for start in range(0, whole.type.count, size):
        unshifted = _picked(builder, whole, whole, [start + at // 16 * 16 + 13 * at % 16 for at in range(size)])
        result = builder.call(function, [builder.bitcast(unshifted, operand), operand(None)])
        parts.append(builder.bitcast(result, unshifted.type))
    return _joined(builder, parts)


_PAIR_INSTRUCTIONS = {
    (types.uint8, types.int8, 64): ("+avx512bw", "llvm.x86.avx512.pmaddubs.w.512"),
    (types.uint8, types.int8, 32): ("+avx2", "llvm.x86.avx2.pmadd.ub.sw"),
    (types.int16, types.int16, 32): ("+avx512bw", "llvm.x86.avx512.pmaddw.d.512"),
    (types.int16, types.int16, 16): ("+avx2", "llvm.x86.avx2.pmadd.wd"),
}
"""By the operands' elements and lanes, each with the feature that it needs."""


@_primitive
def pair_products(typing: Any, left: Any, right: Any) -> Any:
    """The products of whole lanes, each two neighbours added up. The sums must fit a signed type of twice the width."""
    result = _VectorType(types.Integer.from_bitwidth(2 * left.element.bitwidth), left.lanes // 2)
    needed, name = _PAIR_INSTRUCTIONS.get((left.element, right.element, left.lanes), (None, None))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if needed in context.codegen().magic_tuple()[2].split(","):
            shape = ir.FunctionType(context.get_value_type(result), [arguments[0].type] * 2)
            return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), arguments)
        wide = ir.VectorType(context.get_value_type(result.element), left.lanes)
        factors = [
            builder.sext(value, wide) if kind.element.signed else builder.zext(value, wide)
            for value, kind in zip(arguments, signature.args, strict=True)
        ]
        products = builder.mul(*factors)
        return builder.add(*(_picked(builder, products, products, range(first, left.lanes, 2)) for first in (0, 1)))

    return result(left, right), generate


@_primitive
def lane(typing: Any, vector: Any, index: Any) -> Any:
    return vector.element(vector, types.intp), lambda _, builder, __, arguments: builder.extract_element(*arguments)


@_primitive
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes of a vector whose length is a power of two."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[0]
        while half := value.type.count // 2:
            halves = (_picked(builder, value, value, range(start, start + half)) for start in (0, half))
            is_float = isinstance(vector.element, types.Float)
            value = builder.fadd(*halves, flags=["contract"]) if is_float else builder.add(*halves)
        return builder.extract_element(value, ir.IntType(32)(0))

    return vector.element(vector), generate


@_primitive
def multiply_add(typing: Any, vector: Any, factor: Any, term: Any) -> Any:
    """vector * factor + term in float32, as one instruction even where the compiler would share the product."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = [
            _as_vector(context, builder, *typed, vector) for typed in zip(arguments, signature.args, strict=True)
        ]
        name = f"llvm.fmuladd.v{vector.lanes}f32"
        shape = ir.FunctionType(operands[0].type, [operands[0].type] * 3)
        return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), operands)

    return vector(vector, factor, term), generate


@_primitive
def power_of_two(typing: Any, rounded: Any, limit: Any) -> Any:
    """2^n for float32 lanes that hold n + ROUNDER, with n clipped to ± the constant `limit`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = ir.VectorType(ir.IntType(32), rounded.lanes)
        middle = int(np.float32(ROUNDER).view(np.int32))
        bits = builder.bitcast(arguments[0], words)
        for beyond, end in (("<", middle - limit.literal_value), (">", middle + limit.literal_value)):
            bits = builder.select(builder.icmp_signed(beyond, bits, words(end)), words(end), bits)
        return builder.bitcast(builder.shl(bits, words(23)), arguments[0].type)

    return rounded(rounded, limit), generate


@_primitive
def signs(typing: Any, word: Any) -> Any:
    """The 16 bits of a word as float32 lanes of −1 and 1, the lowest first."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.VectorType(ir.IntType(1), 16))
        lanes = ir.VectorType(ir.FloatType(), 16)
        return builder.select(bits, lanes(1.0), lanes(-1.0))

    return _VectorType(types.float32, 16)(types.uint16), generate


@_primitive
def fetch_add(typing: Any, array: Any, offset: Any, amount: Any) -> Any:
    """Add to an element of an int64 array atomically, and return what it held."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, ir.IntType(64))
        return builder.atomic_rmw("add", address, arguments[2], "seq_cst")

    return types.int64(array, offset, types.int64), generate


def _lanewise(emit: Callable[[Any, bool, Any, Any], Any]) -> Callable[..., Vector]:
    """An operation on two vectors, or on a vector and a number."""

    def define(typing: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, _VectorType) else right

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            operands = (
                _as_vector(context, builder, value, kind, vector)
                for value, kind in zip(arguments, signature.args, strict=True)
            )
            return emit(builder, isinstance(vector.element, types.Float), *operands)

        return vector(left, right), generate

    return _primitive(define)


def _define_operator(name: str, *operators: Callable[..., Any]) -> None:
    def emit(builder: Any, floating: bool, left: Any, right: Any) -> Any:
        if floating:
            return getattr(builder, f"f{name}")(left, right, flags=["contract"])
        return getattr(builder, name)(left, right)

    operation = _lanewise(emit)

    def choose(left, right):  # type: ignore[no-untyped-def]  # numba compares the two signatures
        if isinstance(left, _VectorType) or isinstance(right, _VectorType):
            return with_unique_symbol(lambda left, right: operation(left, right))
        return None

    for symbol in operators:
        overload(symbol, jit_options={"forceinline": True})(choose)


_define_operator("add", operator.add, operator.iadd)
_define_operator("sub", operator.sub, operator.isub)
_define_operator("mul", operator.mul, operator.imul)
_define_operator("div", operator.truediv)
_define_operator("xor", operator.xor, operator.ixor)
_define_operator("and_", operator.and_, operator.iand)
_define_operator("or_", operator.or_, operator.ior)

shift_left = _lanewise(lambda builder, _, a, b: builder.shl(a, b))
shift_right = _lanewise(lambda builder, _, a, b: builder.lshr(a, b))
maximum = _lanewise(lambda builder, _, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))
shift_right_signed = _lanewise(lambda builder, _, a, b: builder.ashr(a, b))
quotient = _lanewise(lambda builder, _, a, b: builder.udiv(a, b))
is_equal = _lanewise(lambda builder, _, a, b: builder.zext(builder.icmp_unsigned("==", a, b), a.type))
is_less = _lanewise(lambda builder, _, a, b: builder.zext(builder.icmp_unsigned("<", a, b), a.type))


def _high_product(builder: Any, _: bool, left: Any, right: Any) -> Any:
    bits = left.type.element.width
    wide = ir.VectorType(ir.IntType(2 * bits), left.type.count)
    product = builder.mul(builder.zext(left, wide), builder.zext(right, wide))
    return builder.trunc(builder.lshr(product, wide(bits)), left.type)


high_product = _lanewise(_high_product)


def _counting(name: str, *flags: Any) -> Callable[..., Vector]:
    """One of LLVM's functions that count the bits of each lane."""

    def define(typing: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            operands = [*arguments, *flags]
            shape = ir.FunctionType(arguments[0].type, [operand.type for operand in operands])
            symbol = f"llvm.{name}.v{vector.lanes}i{vector.element.bitwidth}"
            return builder.call(cgutils.get_or_insert_function(builder.module, shape, symbol), operands)

        return vector(vector), generate

    return _primitive(define)


bit_count = _counting("ctpop")
leading_zeros = _counting("ctlz", ir.IntType(1)(0))


@_primitive
def pair_sums(typing: Any, left: Any, right: Any) -> Any:
    """In each half of the lanes: the sums of neighbours in that half of `left`, and then of `right`."""
    half = left.lanes // 2
    starts = (0, left.lanes, half, left.lanes + half)
    even = [start + place for start in starts for place in range(0, half, 2)]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, second = arguments
        return builder.add(*(_picked(builder, first, second, [lane + odd for lane in even]) for odd in (0, 1)))

    return left(left, right), generate
