"""Functions that are replaced, each as one instruction that returns."""

from evelab.firmware.binary.architectures import Processor
from evelab.firmware.kernel.formats import ONES, Op, Transfer
from evelab.firmware.stand_ins import ConstantFunction, Filler, RandomFunction, Stub
from evelab.firmware.translation.effects import Effects
from evelab.firmware.translation.words import Node

FILLED = "bytes filled"
"""A register of our own, since a stub may change none of the firmware's."""


def stub_effects(stub: Stub, architecture: Processor, *, has_result: bool) -> Effects:
    effects = Effects(stub.address, ONES, f"(in place of {stub.name})", ONES, Transfer.RETURN)
    words = effects.words
    effects.target = words(Op.AND, effects.register(architecture.link), ONES - 1)
    low, high = architecture.arguments[:2]
    match stub:
        case ConstantFunction(value=value, returns=returns) if returns or has_result:
            effects.writes[low] = value
        case RandomFunction(bits=bits) if bits > 32:
            effects.writes[low] = Node(Op.DRAW)
            effects.writes[high] = words(Op.RIGHT, Node(Op.DRAW), 64 - bits)
        case RandomFunction(bits=bits, is_signed=is_signed):
            effects.writes[low] = words(Op.SIGNED_RIGHT if is_signed else Op.RIGHT, Node(Op.DRAW), 32 - bits)
        case Filler():
            _fill_one_byte(effects, stub, architecture, has_result)
    return effects


def _fill_one_byte(effects: Effects, stub: Filler, architecture: Processor, has_result: bool) -> None:
    """It runs again until no byte is left, and then returns 0."""
    words = effects.words
    arguments = [effects.register(name) for name in architecture.arguments]
    filled = effects.register(FILLED)
    is_left = words(Op.LESS, filled, stub.size if stub.size_place is None else arguments[stub.size_place])
    effects.store(words(Op.ADD, arguments[stub.buffer_place], filled), 1, words(Op.RIGHT, Node(Op.DRAW), 24), is_left)
    effects.writes[FILLED] = words.select(is_left, words(Op.ADD, filled, 1), 0)
    if has_result:
        effects.writes[architecture.arguments[0]] = words.select(is_left, arguments[0], 0)
    effects.target = words.select(is_left, stub.address, effects.target)
    effects.transfer = Transfer.JUMP
