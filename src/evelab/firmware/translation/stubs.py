"""Functions that are replaced, each as one instruction that returns."""

from evelab.firmware.binary.architectures import Architecture
from evelab.firmware.kernel.formats import ONES, Op, Transfer
from evelab.firmware.stand_ins import ConstantFunction, Filler, RandomFunction, Stub
from evelab.firmware.translation.effects import Effects
from evelab.firmware.translation.words import Node, Word


def stub_effects(stub: Stub, architecture: Architecture) -> Effects:
    effects = Effects(stub.address, ONES, f"(in place of {stub.name})", ONES, Transfer.RETURN)
    words = effects.words
    effects.target = words(Op.AND, effects.register(architecture.link), ONES - 1)
    low, high = architecture.arguments[:2]
    match stub:
        case ConstantFunction(value=value):
            effects.writes[low] = value
        case RandomFunction(bits=bits) if bits > 32:
            effects.writes[low] = Node(Op.DRAW)
            effects.writes[high] = words(Op.RIGHT, Node(Op.DRAW), 64 - bits)
        case RandomFunction(bits=bits, is_signed=is_signed):
            effects.writes[low] = words(Op.SIGNED_RIGHT if is_signed else Op.RIGHT, Node(Op.DRAW), 32 - bits)
        case Filler():
            _fill_one_byte(effects, stub, architecture)
    return effects


def _fill_one_byte(effects: Effects, stub: Filler, architecture: Architecture) -> None:
    """It runs again until no byte is left, and then returns 0."""
    words = effects.words
    pointer, size = (architecture.arguments[place] for place in (stub.buffer, stub.size))
    is_left = words(Op.LESS, 0, effects.register(size))
    effects.store(effects.register(pointer), 1, words(Op.RIGHT, Node(Op.DRAW), 24), is_left)
    changed: dict[str, Word] = {
        pointer: words(Op.ADD, effects.register(pointer), 1),
        size: words(Op.SUBTRACT, effects.register(size), is_left),
    }
    result = architecture.arguments[0]
    effects.writes = changed | {result: words.select(is_left, changed.get(result, effects.register(result)), 0)}
    effects.target = words.select(is_left, stub.address, effects.target)
    effects.transfer = Transfer.JUMP
