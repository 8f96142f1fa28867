"""All that the emulator knows of a processor. The meaning of its instructions comes from pypcode."""

from collections.abc import Mapping
from dataclasses import dataclass, field

THREAD_DATA = ".tdata"
"""In place of a symbol: where the thread-local variables begin."""


@dataclass(frozen=True)
class Processor:
    name: str
    language: str
    """In pypcode."""
    registers: tuple[str, ...]
    """Those whose values are observed. Any that is listed nowhere lasts for one instruction."""
    flags: tuple[str, ...]
    arguments: tuple[str, ...]
    """The first two also hold the result."""
    stack: str
    link: str
    quotient_by_zero: int
    symbol_registers: Mapping[str, str] = field(default_factory=dict)
    """Those that the start-up code sets to a symbol."""
    mode_bit: int = 0
    """Is set in the address of every function."""


def _numbered(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{number}" for number in range(count))


CORTEX_M = Processor(
    "Cortex-M",
    "ARM:LE:32:Cortex",
    registers=(*_numbered("r", 13), "sp", "lr", *_numbered("s", 32)),
    flags=("NG", "ZR", "CY", "OV", "Q", "GE1", "GE2", "GE3", "GE4"),
    arguments=_numbered("r", 4),
    stack="sp",
    link="lr",
    quotient_by_zero=0,
    mode_bit=1,
)
RISC_V = Processor(
    "RV32IMC",
    "RISCV:LE:32:RV32IMC",
    registers=("ra", "sp", "gp", "tp", *_numbered("t", 7), *_numbered("s", 12), *_numbered("a", 8)),
    flags=(),
    arguments=_numbered("a", 8),
    stack="sp",
    link="ra",
    quotient_by_zero=0xFFFFFFFF,
    symbol_registers={"gp": "__global_pointer$", "tp": THREAD_DATA},
)
ARCHITECTURES = {"EM_ARM": CORTEX_M, "EM_RISCV": RISC_V}
"""By the machine that an ELF file names."""
