"""What is known of each run of the cipher, from which every variable follows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.candidates import Candidate
from evelab.algorithms.values import Values
from evelab.algorithms.variable import Variable, previous_field
from evelab.core.arrays import Array, ByteArray, IndexArray
from evelab.preparation.design import Design, Repeats, common_columns
from evelab.traces.dataset import TraceSet


@dataclass(frozen=True, eq=False)
class Executions:
    algorithm: Algorithm
    fields: Mapping[str, ByteArray]
    """(traces, bytes), or one row for one key. The `ciphertext` is computed, and empty where that is impossible."""
    design: Design
    _varying: dict[Variable, bool] = field(default_factory=dict)
    """For each subkey. Parts of the traces share it with the whole."""

    @classmethod
    def of(cls, sets: Sequence[TraceSet], algorithm: Algorithm, design: Design) -> Self:
        keys = [part.fields["key"] for part in sets]
        texts = [algorithm.inputs_of(part.plaintext, part.ciphertext, part.fields["key"]) for part in sets]
        inputs = common_columns(texts)
        key = common_columns(keys)
        if not design.key_numbers.any():
            key = key[:1]
        is_whole = all(map(algorithm.can_run, texts, keys))
        outputs = algorithm.run(inputs, key) if is_whole else inputs[:, :0]
        fields = {"plaintext": inputs, "ciphertext": outputs, "key": key}
        fields |= {previous_field(name): np.roll(table, 1, axis=0) for name, table in fields.items()}
        return cls(algorithm, fields, design)

    def __len__(self) -> int:
        return len(self.design)

    def take(self, rows: IndexArray | slice) -> Self:
        fields = {name: table if len(table) == 1 else table[rows] for name, table in self.fields.items()}
        return replace(self, fields=fields, design=self.design.take(rows))

    def distinct(self) -> Self:
        """One for each input."""
        return self.take(self.design.repeats.firsts) if self.design.repeats.exist else self

    @property
    def is_whole(self) -> bool:
        """Whether the cipher can be run. If not, only its first S-boxes or a user's target are known."""
        return bool(self.fields["ciphertext"].shape[1])

    @cached_property
    def texts(self) -> ByteArray:
        """(bytes, traces): those of the input, and then of the output."""
        return np.ascontiguousarray(np.hstack([self.fields["plaintext"], self.fields["ciphertext"]]).T)

    @cached_property
    def varying_input(self) -> list[tuple[ByteArray, int]]:
        """The (traces,) bytes of the input that vary, each with the number of its values."""
        counted = [(byte, int(np.count_nonzero(np.bincount(byte)))) for byte in self.fields["plaintext"].T]
        return [(byte, values) for byte, values in counted if values > 1]

    @cached_property
    def values(self) -> Values:
        return Values(self.fields)

    def candidates(self) -> list[Candidate]:
        candidates = self.algorithm.candidates(self.fields["plaintext"], self.fields["key"])
        if self.is_whole:
            return candidates
        return [one for one in candidates if one.key_parts and self.values.knows(one.variable)]

    def key_varies(self, variable: Variable) -> bool:
        """Whether any subkey of it does."""
        if not self.design.keys_vary:
            return False
        for subkey in variable.subkeys.values():
            if subkey not in self._varying:
                self._varying[subkey] = self.design.varies(self.values[subkey])
            if self._varying[subkey]:
                return True
        return False

    def under_decoys(self, count: int, rng: np.random.Generator) -> Values:
        """(count, traces) values under wrong keys that vary just as the true ones do.

        The keys are rotated among themselves, which keeps their course in time, such as that of a counter.
        Each subkey is then moved by a random offset.
        """
        lenders = self._lenders(count, rng)
        offsets: dict[object, Array] = {}  # a subkey has the same in the previous block

        def decoy(subkey: Variable) -> Array:
            true = self.values[subkey]
            if subkey.operation not in offsets:
                offsets[subkey.operation] = rng.integers(subkey.domain.size, size=(count, 1), dtype=subkey.domain.dtype)
            return subkey.domain.add(true if lenders is None else true.take(lenders), offsets[subkey.operation])

        return Values(self.fields, decoy)

    def _lenders(self, count: int, rng: np.random.Generator) -> IndexArray | None:
        """(count, traces): for each trace, the one whose key it gets."""
        if len(self.fields["key"]) == 1:
            return None
        keys = self._keys
        # Without a turn, an offset only renames the classes of a value, and any function of them fits as before.
        turns = rng.integers(1, max(len(keys.firsts), 2), size=(count, 1))
        return np.asarray(keys.firsts.take(keys.numbers + turns, mode="wrap"))

    @cached_property
    def _keys(self) -> Repeats:
        return Repeats(self.design.key_numbers)


def both_texts(data: TraceSet, algorithm: Algorithm) -> list[ByteArray]:
    """The input and the output, as far as they are recorded or follow from the key."""
    texts = [text for text in (data.plaintext, data.ciphertext) if text is not None]
    if len(texts) == 1 and data.key is not None and algorithm.can_run(texts[0], data.key):
        inputs = algorithm.inputs_of(data.plaintext, data.ciphertext, data.key)
        return [inputs, algorithm.run(inputs, data.key)]
    return texts
