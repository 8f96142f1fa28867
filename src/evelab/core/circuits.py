"""Circuits of gates, for kernels that keep one bit of many inputs in each vector."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

Wire = TypeVar("Wire")


@dataclass(frozen=True)
class Circuit:
    """From the wires x0, x1, … to as many wires s0, s1, …

    Args:
        gates: such as `t=x0^x1 s0=t&x1 s1=~t`, each after those that it reads.
    """

    bits: int
    gates: str

    def outputs(self, inputs: Sequence[Wire], gate: Callable[..., Wire]) -> list[Wire]:
        """
        Args:
            gate: is called with `^`, `&` or `~`, and the operands.
        """
        wires = {f"x{bit}": wire for bit, wire in enumerate(inputs)}
        for line in self.gates.split():
            name, expression = line.split("=")
            symbol = next((symbol for symbol in "^&~" if symbol in expression), None)
            if symbol is None:
                wires[name] = wires[expression]
            else:
                wires[name] = gate(symbol, *(wires[operand] for operand in expression.split(symbol) if operand))
        return [wires[f"s{bit}"] for bit in range(self.bits)]
