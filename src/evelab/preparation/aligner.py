"""What every kind of alignment does."""

from typing import ClassVar, Protocol, Self

from evelab.core.arrays import Array, FloatArray, Rows
from evelab.core.store import Stored


class Aligner(Protocol):
    """Each trace is aligned by itself, and keeps its length."""

    kind: ClassVar[str]
    """Its name in a model's file."""

    @property
    def reference(self) -> FloatArray:
        """The mean of the aligned traces."""

    def in_words(self) -> str:
        """What follows "Aligned the traces"."""

    def shifts(self, traces: Rows) -> Array:
        """(traces, pieces): how much later than the reference each piece comes."""

    def with_gaps(self, examples: FloatArray, shifts: Array) -> FloatArray:
        """The shifted traces, with NaN for samples from outside."""

    def apply(self, traces: Rows) -> Rows:
        """The aligned traces, lazily. Samples shifted in from outside take the reference's value."""

    def reaching(self, traces: Rows, most: int | None = None) -> "Aligner":
        """The same, with a longer reach if these traces need it."""

    def stored(self) -> Stored: ...

    @classmethod
    def from_stored(cls, stored: Stored) -> Self:
        """Raises ValueError for what no fit could have given."""
