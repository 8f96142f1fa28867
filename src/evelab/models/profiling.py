"""What models are fitted on: traces, and all that is known of each while profiling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from evelab.algorithms.target import SECRET, Form
from evelab.algorithms.targets import Hypotheses
from evelab.core.arrays import Array, ByteArray, IndexArray, Rows
from evelab.core.parallel import Mapper, thread_map
from evelab.models.plaintext_leak import traces_to_fit


@dataclass(frozen=True)
class Profiling:
    traces: Rows
    secrets: Mapping[int, ByteArray]
    """By byte: (traces,). A shuffled loop needs every byte's, whichever are wanted."""
    wanted: Sequence[int]
    """The bytes to fit a model of."""
    masks: ByteArray | None = None
    """(traces, columns)"""
    order: ByteArray | None = None
    """(traces, slots): the byte in each slot of a shuffled loop."""
    forms: Sequence[Form] = (SECRET,)
    hypotheses: Mapping[int, Hypotheses] = field(default_factory=dict)
    """By byte, where the texts and keys behind the secrets are known."""
    attacked: Mapping[int, Hypotheses] = field(default_factory=dict)
    """The same of the attack traces."""
    inputs: Array | None = None
    """(traces,) numbers that repeated measurements share, so that validation keeps them together."""
    keys_vary: bool = False
    """Whether the wanted key bytes vary so much that a leak of the text cannot pass for one of the secret."""
    found: Mapping[int, IndexArray] = field(default_factory=dict)
    """For each byte that the search found: the samples in which it did."""
    confirmed: Mapping[tuple[int, Form], IndexArray] = field(default_factory=dict)
    """By byte and form: the samples in which the search told that form from the text."""
    allowed: Mapping[int, IndexArray] = field(default_factory=dict)
    """By byte: the only samples in which any leak of it counts."""
    chosen: Mapping[int, IndexArray] = field(default_factory=dict)
    """By byte: the only samples for a model that does not pick its own."""
    mapper: Mapper = thread_map
    """Where passes over the traces run."""
    hidden: set[int] = field(default_factory=set)
    """The bytes for which a model was fitted with the text's leak hidden."""

    def of_byte(self, byte: int) -> "Profiling":
        """With one byte of each wide value as its secret."""
        hypotheses = {part: whole.of_byte(byte) for part, whole in self.hypotheses.items()}
        return replace(self, secrets={part: one.secret() for part, one in hypotheses.items()}, hypotheses=hypotheses)

    def samples_allowed(self, byte: int | None, form: Form) -> IndexArray | None:
        """Where a leak of this form of a byte, or of a slot, counts; None for anywhere."""
        if byte is not None and byte in self.allowed:
            return self.allowed[byte]
        if self.keys_vary or not form.holds_linear or not self.hypotheses:
            return None
        nowhere = np.empty(0, np.intp)
        return nowhere if byte is None else self.confirmed.get((byte, form), nowhere)

    def inputs_of(self, rows: IndexArray) -> Array | None:
        return None if self.inputs is None else np.unique(self.inputs[rows], return_inverse=True)[1]

    def without_text_leak(
        self, traces: Array, rows: IndexArray, byte: int, form: Form, seed: int, *, foreign: bool = False
    ) -> Array:
        """Some samples of these rows, from which a model of this form cannot learn the text's leak instead."""
        if (form.linear and (byte, form) in self.confirmed) or byte not in self.hypotheses:
            return traces
        profiled = self.hypotheses[byte].take(rows)
        found = byte in self.found
        attacked = self.attacked.get(byte, profiled)
        inputs = self.inputs_of(rows)
        shown = traces_to_fit(traces, profiled, attacked, found=found, foreign=foreign, seed=seed, inputs=inputs)
        if shown is not traces:
            self.hidden.add(byte)
        return np.asarray(shown)
