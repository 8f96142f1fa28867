"""How the inputs and the keys of a capture vary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import scipy

from evelab.algorithms.hypotheses import Hypotheses
from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, centred, distinct_rows
from evelab.statistics.trends import long_runs
from evelab.statistics.uniformity import is_uniform
from evelab.traces.dataset import TraceSet

FEWEST_KEYS = 16
"""Under fewer, a leak of the key cannot be told from a difference between captures."""
FEWEST_INPUTS = 500
"""With fewer, even two shares without any noise would often be missed."""
CHANCE_MARGIN = 1.5
"""Keys count as unrelated if they agree at most so many times as often as random ones."""
STEADY_INPUTS = 256
"""Over so many inputs, the level of the traces is taken as steady."""
MOST_REPEATS = 3
"""In multiples of the median input's."""
SHORTEST_EPOCH = 16
"""In inputs. The mean of fewer would hold much of any leak."""


class Repeats:
    """The traces that share an input. They are one observation, since they share whatever else it leaks.

    Args:
        numbers: (traces,), equal for equal inputs.
    """

    def __init__(self, numbers: IndexArray) -> None:
        if (numbers[1:] > numbers[:-1]).all():  # as is usual, and known without sorting
            self.firsts = self.numbers = np.arange(len(numbers))
            self.counts = np.ones(len(numbers), np.intp)
        else:
            _, self.firsts, self.numbers, self.counts = np.unique(numbers, True, True, True)
        self.exist = len(self.counts) < len(self.numbers)

    @cached_property
    def _averaging(self) -> "scipy.sparse.csr_array":
        weights = (1 / self.counts[self.numbers]).astype(np.float32)
        return scipy.sparse.csr_array((weights, (self.numbers, np.arange(len(weights)))))

    def averaged(self, values: Array) -> Array:
        """(inputs, ...) from (traces, ...)"""
        return np.asarray(self._averaging @ values) if self.exist else values

    def spread(self, weights: Array) -> Array:
        """(traces,) weights that average each input's traces, from (inputs,) weights."""
        return np.asarray((weights / self.counts)[self.numbers], np.float32) if self.exist else weights


@dataclass(frozen=True, eq=False)
class Design:
    """An input is a text with its key. Numbers are equal for equal ones, and rise with their first appearance."""

    key_numbers: IndexArray
    input_numbers: IndexArray
    has_rare_key: Array
    """For each trace, whether its key is one of many."""
    keys_vary: bool
    """Whether so many traces have a rare key that a text XOR the key no longer looks like the text."""
    varying_bytes: int
    """How many bytes of the text do."""
    epochs: IndexArray
    """For each trace, its epoch: a time in which no slow part of the input changes, like a counter's second byte."""

    @classmethod
    def of(cls, sets: Sequence[TraceSet]) -> Self:
        texts = _field(sets, "plaintext")
        if texts is None:
            texts = _field(sets, "ciphertext")
        return cls.of_rows(sum(map(len, sets)), texts, _field(sets, "key"))

    @classmethod
    def of_rows(cls, traces: int, texts: ByteArray | None, keys: Array | None) -> Self:
        key_numbers = np.zeros(traces, np.intp) if keys is None else _row_numbers(keys)
        has_rare_key = np.bincount(key_numbers)[key_numbers] <= max(traces / FEWEST_KEYS, 1)
        keys_vary = np.count_nonzero(has_rare_key) >= min(traces / 5, FEWEST_INPUTS)
        if texts is None:
            return cls(key_numbers, np.arange(traces), has_rare_key, bool(keys_vary), 0, np.zeros(traces, np.intp))
        input_numbers = _row_numbers(np.hstack([texts, key_numbers.astype(np.uint32)[:, None].view(np.uint8)]))
        varying_bytes = int(np.count_nonzero(np.ptp(texts, axis=0)))
        epochs = _epochs(texts if keys is None or keys_vary else np.hstack([texts, keys]), input_numbers)
        return cls(key_numbers, input_numbers, has_rare_key, bool(keys_vary), varying_bytes, epochs)

    def __len__(self) -> int:
        return len(self.key_numbers)

    def take(self, rows: IndexArray | slice) -> Self:
        """Some of the traces. What is known of the whole capture stays."""
        return replace(
            self,
            key_numbers=self.key_numbers[rows],
            input_numbers=self.input_numbers[rows],
            has_rare_key=self.has_rare_key[rows],
            epochs=self.epochs[rows],
        )

    @cached_property
    def repeats(self) -> Repeats:
        return Repeats(self.input_numbers)

    @cached_property
    def _by_epoch(self) -> Repeats:
        return Repeats(self.epochs)

    def within_epochs(self, values: Array) -> FloatArray:
        """(..., traces) values less each epoch's mean, in which a drift cannot be told from a leak."""
        if len(self._by_epoch.counts) == 1:
            return centred(values)
        result = values.astype(np.float32)
        result -= self._by_epoch.averaged(result.T)[self._by_epoch.numbers].T
        return result

    @cached_property
    def new_inputs(self) -> IndexArray:
        """The traces whose input differs from the one before."""
        return _new_inputs(self.input_numbers)

    @cached_property
    def without_dominant_inputs(self) -> IndexArray:
        """The traces, with only the first few of an input that is far commoner than most."""
        counts = self.repeats.counts
        order = np.argsort(self.repeats.numbers, kind="stable")
        earlier = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
        return np.sort(order[earlier < MOST_REPEATS * np.median(counts)])

    @property
    def is_one_byte(self) -> bool:
        """Whether one byte is the whole input. Its repeats are then the only measure of the noise."""
        return self.varying_bytes <= 1

    def varies(self, subkeys: Array) -> bool:
        """Whether keys vary, and this part of them does too, from its (traces,) values."""
        return self.keys_vary and len(subkeys) > 1 and len(np.unique(subkeys[self.has_rare_key])) > 1

    @cached_property
    def under_one_key(self) -> IndexArray:
        """The most traces in which every part of the key that does not vary has one value."""
        if self.keys_vary:
            return np.flatnonzero(self.has_rare_key)
        return np.flatnonzero(self.key_numbers == np.bincount(self.key_numbers).argmax())

    def steady_stretches(self, set_sizes: Sequence[int]) -> list[slice]:
        """Each holds many inputs, and many keys if those vary, so that its mean holds little of any leak."""
        new_keys = np.flatnonzero(np.diff(self.key_numbers, prepend=-1))
        stretches: list[slice] = []
        for start, stop in pairwise([0, *np.cumsum(set_sizes).tolist()]):
            changes = self.new_inputs[(start <= self.new_inputs) & (self.new_inputs < stop)]
            key_changes = new_keys[(start <= new_keys) & (new_keys < stop)]
            step = STEADY_INPUTS
            if FEWEST_KEYS <= len(key_changes) < len(changes) * FEWEST_KEYS / STEADY_INPUTS:
                changes = key_changes
                step = FEWEST_KEYS
            cuts = [start, *changes[step : 1 - step // 2 : step].tolist(), stop]
            stretches += map(slice, cuts, cuts[1:])
        return stretches


def has_random_keys(hypotheses: Hypotheses) -> bool:
    return hypotheses.key_varies and is_uniform(np.bincount(hypotheses.offset, minlength=hypotheses.guesses))


def keys_are_unrelated(profiling: Hypotheses, attack: Hypotheses) -> bool:
    """Whether the subkeys of two sets are known, and agree about as seldom as random ones."""
    if profiling.truth is None or attack.truth is None:
        return False
    first = np.bincount(profiling.offset ^ profiling.truth, minlength=profiling.guesses) / len(profiling)
    second = np.bincount(attack.offset ^ attack.truth, minlength=attack.guesses) / len(attack)
    return bool(first @ second <= CHANCE_MARGIN / profiling.guesses)


def common_columns(tables: Sequence[ByteArray]) -> ByteArray:
    """The rows of all the tables, as wide as the narrowest."""
    width = min(table.shape[1] for table in tables)
    return np.concatenate([table[:, :width] for table in tables])


def _field(sets: Sequence[TraceSet], name: str) -> ByteArray | None:
    if all(name in part.fields for part in sets):
        return common_columns([part.fields[name] for part in sets])
    return None


def _epochs(table: Array, input_numbers: IndexArray) -> IndexArray:
    """From (traces, columns) of the inputs. A new one begins wherever a long run of one column begins or ends."""
    new_inputs = _new_inputs(input_numbers)
    cuts = np.unique(np.hstack([long_runs(column) for column in table[new_inputs].T]))
    cuts = cuts[np.diff(cuts, append=len(new_inputs)) >= SHORTEST_EPOCH]
    return np.searchsorted(new_inputs[cuts], np.arange(len(table)), side="right")


def _new_inputs(input_numbers: IndexArray) -> IndexArray:
    return np.flatnonzero(np.diff(input_numbers, prepend=-1))


def _row_numbers(table: Array) -> IndexArray:
    if (table == table[0]).all():
        return np.zeros(len(table), np.intp)
    rows = np.ascontiguousarray(table).view(np.uint8)
    # Numbers sort far quicker than rows do, and the first eight bytes mostly tell all rows apart.
    if rows.shape[1] >= 8 and np.diff(np.sort(rows[:, :8].view(np.uint64), axis=None)).all():
        return np.arange(len(table))
    firsts, numbers, _ = distinct_rows(rows)
    return np.asarray(np.argsort(np.argsort(firsts))[numbers])
