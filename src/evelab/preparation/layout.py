"""How a capture recorded its texts, so that a model can read those of an unknown key alike."""

from dataclasses import dataclass, replace
from typing import Self

from evelab.algorithms.algorithm import Algorithm
from evelab.preparation.byte_orders import ByteOrder
from evelab.preparation.conventions import Convention
from evelab.preparation.identification import Identification
from evelab.preparation.modes import MODES
from evelab.traces.dataset import TraceSet

_MODES = {mode.name: mode for mode in MODES}


@dataclass(frozen=True)
class Layout:
    """An `Identification` and a `Convention`, as a file can hold them."""

    key_length: int
    swaps_texts: bool
    mode: str
    decrypts: bool
    text_order: str
    key_order: str

    def __post_init__(self) -> None:
        if self.mode not in _MODES or not {self.text_order, self.key_order} <= ByteOrder.__members__.keys():
            raise ValueError("its mode or its byte order is unknown")

    @classmethod
    def of(cls, identification: Identification, data: TraceSet) -> Self:
        convention = identification.convention_of(data)
        return cls(
            identification.algorithm.key_length,
            identification.swaps_texts,
            convention.mode.name,
            convention.decrypts,
            convention.text_order.name,
            convention.key_order.name,
        )

    def assumed(self, algorithm: Algorithm) -> Identification:
        if self.key_length in algorithm.key_lengths:
            algorithm = replace(algorithm, key_length=self.key_length)
        convention = Convention(_MODES[self.mode], self.decrypts, ByteOrder[self.text_order], ByteOrder[self.key_order])
        return Identification(algorithm, self.swaps_texts, None, True, () if convention.is_plain else (convention,))
