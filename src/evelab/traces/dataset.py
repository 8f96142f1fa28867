"""Traces with what is known about each, and the sets that make up an evaluation."""

import string
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from evelab.algorithms.targets import FIRST_ROUND, Hypotheses, Target
from evelab.core.arrays import (
    Array,
    ByteArray,
    IndexArray,
    Rows,
    as_bytes,
    as_mask_bytes,
    as_rows,
    evenly_spaced,
    mask_width,
    require_rows,
)
from evelab.core.disclosure import StatedKeys
from evelab.core.errors import InputError
from evelab.core.views import select_columns, select_rows
from evelab.traces.source_lines import SourceLines
from evelab.traces.steps import Steps
from evelab.traces.timing import Timing

FIELDS = ("plaintext", "ciphertext", "key", "masks", "labels", "permutation")
TEXTS = FIELDS[:2]
GUESSED_FIELDS = ("labels", "permutation")
"""Files use these names for other things too, so an array that does not fit is passed over."""
MOST_FIELD_BYTES = 4096
NARROW_BYTES = 256
"""Where a shape can be read in two ways, rows of up to this width are the likelier."""
FEWEST_KEY_BYTES = 8
MOST_SLOTS = 16
SIMULATED = "These traces are simulated."
EMULATED = "These traces are emulated."


class TraceSet:
    """A (traces, samples) matrix and, for each trace, the bytes that are known.

    Args:
        traces: an array, or anything that can be sliced like one; it is not copied.
        plaintext, ciphertext: (traces, bytes) with up to 4,096 bytes, or (traces,) for a single byte.
        key: the same, or one key for all traces as bytes, hex text or a (bytes,) array.
        masks: the same as the texts, or wider integers; each column of those becomes its bytes, lowest first.
        labels: (traces,) S-box outputs of one byte, as in ASCAD; they only say which byte is meant.
        permutation: (traces, slots) the order of a shuffled loop: column j holds the byte that was handled j-th.

    >>> data = TraceSet(np.zeros((4, 50)), plaintext=np.zeros((4, 16), np.uint8), key="00" * 16)
    >>> len(data), data.samples, data.key.shape
    (4, 50, (4, 16))
    """

    def __init__(
        self,
        traces: Any,
        plaintext: Any = None,
        key: Any = None,
        ciphertext: Any = None,
        masks: Any = None,
        labels: Any = None,
        permutation: Any = None,
    ) -> None:
        self.traces: Rows = as_rows(traces)
        self.plaintext = self._field("plaintext", plaintext)
        self.ciphertext = self._field("ciphertext", ciphertext)
        self.key = self._field("key", None if key is None else self._for_each_trace(key))
        self.masks = self._field("masks", None if masks is None else as_mask_bytes(masks, "masks"))
        self.mask_width = 1 if masks is None else mask_width(masks, "masks")
        """The bytes of `masks` that each given column became."""
        # Kept since the other set of a dataset may need more bytes for each.
        self._given_masks = None if masks is None else np.asarray(masks).reshape(len(self), -1)
        self.labels = self._field("labels", labels)
        self.permutation = self._field("permutation", permutation)
        if self.permutation is not None and not is_order(self.permutation):
            raise InputError("each row of the permutation must list bytes from 0 to 15, none of them twice")

    def __len__(self) -> int:
        return len(self.traces)

    def __repr__(self) -> str:
        return f"TraceSet({len(self):,} × {self.samples:,} {self.traces.dtype}; {', '.join(self.fields)})"

    @property
    def samples(self) -> int:
        """Of each trace."""
        return self.traces.shape[1]

    @property
    def fields(self) -> dict[str, ByteArray]:
        """The (traces, bytes) arrays that it has, by name."""
        return {name: values for name in FIELDS if (values := getattr(self, name)) is not None}

    @property
    def fixed_key(self) -> ByteArray | None:
        """The key, if it is known and the same for every trace."""
        return None if self.key is None or (self.key != self.key[0]).any() else self.key[0]

    def take(self, rows: IndexArray | slice) -> "TraceSet":
        fields = {name: values[rows] for name, values in self.fields.items()}
        return TraceSet(select_rows(self.traces, rows), **fields)

    def with_traces(self, traces: Rows) -> "TraceSet":
        return TraceSet(traces, **self.fields)

    def cut(self, samples: int) -> "TraceSet":
        """The first so many samples of each trace."""
        shorter = copy(self)
        shorter.traces = select_columns(self.traces, slice(samples))
        return shorter

    def public(self, target: Target) -> ByteArray:
        if target.field not in self.fields:
            raise InputError(
                f"the {target.name} target needs the {target.field} of each trace; give it with --{target.field}"
            )
        return self.fields[target.field]

    def hypotheses(self, target: Target, byte: int) -> Hypotheses:
        return target.hypotheses(self.public(target), self.key, byte)

    def byte_count(self, target: Target) -> int:
        return target.part_count(self.public(target), self.key)

    def labelled_byte(self, target: Target = FIRST_ROUND) -> int | None:
        """The byte whose first-round S-box output the labels are. They say nothing of a target on the ciphertext."""
        if target.field != "plaintext" or self.labels is None or self.plaintext is None or self.key is None:
            return None
        for byte in range(self.byte_count(FIRST_ROUND)):
            if np.mean(self.hypotheses(FIRST_ROUND, byte).secret() == self.labels[:, 0]) > 0.9:
                return byte
        return None

    def with_masks_as_wide_as(self, other: "TraceSet") -> "TraceSet":
        """So that a column of `masks` means the same in both."""
        if self._given_masks is None or other._given_masks is None or other.mask_width <= self.mask_width:
            return self
        if self._given_masks.shape[1] != other._given_masks.shape[1]:
            return self
        widened = copy(self)
        widened.masks = self._field("masks", as_mask_bytes(self._given_masks, "masks", other.mask_width))
        widened.mask_width = other.mask_width
        return widened

    def _for_each_trace(self, key: Any) -> ByteArray:
        values = as_bytes(
            parse_key(key) if isinstance(key, str) else list(key) if isinstance(key, bytes) else key, "key"
        )
        single_bytes = self.plaintext is not None and self.plaintext.shape[1] == 1
        wide_texts = any(text.shape[1] > NARROW_BYTES for text in (self.plaintext, self.ciphertext) if text is not None)
        like_one_key = isinstance(key, str | bytes) or wide_texts or values.shape in ((16,), (24,), (32,))
        if values.shape == (len(self),) and (single_bytes or not like_one_key):
            return values
        values = np.atleast_2d(values)
        return np.broadcast_to(values, (len(self), *values.shape[1:])) if len(values) == 1 else values

    def _field(self, name: str, given: Any) -> ByteArray | None:
        if given is None:
            return None
        values = as_bytes(given, name)
        values = values[:, None] if values.ndim == 1 else values
        if values.ndim != 2:
            raise InputError(f"{name} must hold one row of bytes a trace, not an array of shape {values.shape}")
        require_rows(name, values, len(self))
        if not 1 <= values.shape[1] <= MOST_FIELD_BYTES:
            raise InputError(f"{name} must have 1 to {MOST_FIELD_BYTES:,} bytes a trace, not {values.shape[1]:,}")
        return values


def is_order(table: Array) -> bool:
    """Whether each row lists places in a block, none of them twice."""
    return bool(np.isin(table, range(MOST_SLOTS)).all() and np.diff(np.sort(table, axis=1), axis=1).all())


def parse_key(text: str) -> ByteArray:
    """A key from hex digits, with or without separators and 0x."""
    digits = text.lower().replace("0x", "").translate(dict.fromkeys(map(ord, " ,:-")))
    is_hex = set(digits) <= set(string.hexdigits)
    if not is_hex or len(digits) not in range(2 * FEWEST_KEY_BYTES, 2 * MOST_FIELD_BYTES + 1, 2):
        flaw = f"{len(digits):,} digits" if is_hex else "a character that is no hex digit"
        raise InputError(
            f"the key is neither a file nor {FEWEST_KEY_BYTES} to {MOST_FIELD_BYTES:,} bytes in hex digits "
            f"(AES has 32, 48 or 64 digits): it has {flaw}"
        )
    return np.frombuffer(bytes.fromhex(digits), np.uint8)


@dataclass(frozen=True)
class Dataset:
    """Traces to fit a model on and, optionally, separate traces to attack.

    >>> data = Dataset(TraceSet(np.zeros((80, 50))), attack=TraceSet(np.zeros((20, 50))))
    >>> {name: len(part) for name, part in data.sets.items()}
    {'profiling': 80, 'attack': 20}
    """

    profiling: TraceSet
    """A `TraceSet`. Without attack traces, `evaluate` holds out its last fifth."""
    attack: TraceSet | None = None
    """A `TraceSet`. The longer traces are cut to the length of the shorter."""
    name: str = "arrays in memory"
    notes: tuple[str, ...] = ()
    """What was taken for what, and what was assumed or mended while reading."""
    sources: tuple[Path, ...] = ()
    """The files that were read, which no output may replace."""
    steps: Steps = field(default_factory=Steps)
    """How every job prepares the traces. The sets themselves stay as they were captured."""
    timing: Timing = field(default_factory=Timing)
    """The capture's time base."""
    uneven: str | None = None
    """How the traces differed in length, if they were cut to the shortest. Every job then needs a window."""
    texts_are_unnamed: bool = False
    """Whether `plaintext` is only the first bytes of each trace's record, and may be two texts of a smaller block."""
    source: SourceLines | None = field(default=None, repr=False)
    """Of emulated traces: `source.lines` has the line of the firmware that each sample comes from."""

    def __post_init__(self) -> None:
        if self.attack is not None and self.attack.samples != self.profiling.samples:
            shortest = min(self.attack.samples, self.profiling.samples)
            uneven = (
                f"the attack traces have {self.attack.samples:,} samples, "
                f"and the profiling traces have {self.profiling.samples:,}"
            )
            vars(self).update(profiling=self.profiling.cut(shortest), attack=self.attack.cut(shortest), uneven=uneven)
        if self.attack is not None:
            object.__setattr__(self, "profiling", self.profiling.with_masks_as_wide_as(self.attack))
            object.__setattr__(self, "attack", self.attack.with_masks_as_wide_as(self.profiling))
        width = max(part.mask_width for part in self.sets.values())
        note = f"The masks are wider than a byte, so each of their columns became {width} bytes, lowest first."
        if width > 1 and note not in self.notes:
            object.__setattr__(self, "notes", (*self.notes, note))

    @property
    def sets(self) -> dict[str, TraceSet]:
        """By name: `profiling` and `attack`, or `traces` alone."""
        if self.attack is None:
            return {"traces": self.profiling}
        return {"profiling": self.profiling, "attack": self.attack}

    @property
    def stated_keys(self) -> StatedKeys:
        """For no text to spell. Where every trace has another key, only some of them."""
        tables = [part.key for part in self.sets.values() if part.key is not None]
        return StatedKeys.of({row.tobytes().hex() for keys in tables for row in keys[evenly_spaced(len(keys), 64)]})

    def in_blocks_of(self, block_bytes: int) -> "Dataset":
        """With unnamed texts split into the plaintext and the ciphertext, if they are two such blocks."""
        if not self.texts_are_unnamed:
            return self
        halved = {
            name: TraceSet(part.traces, **part.fields | dict(zip(TEXTS, np.hsplit(part.plaintext, 2), strict=True)))
            for name, part in (("profiling", self.profiling), ("attack", self.attack))
            if part is not None and part.ciphertext is None and part.plaintext is not None
            if part.plaintext.shape[1] == 2 * block_bytes
        }
        if not halved:
            return self
        note = f"Took those bytes as a plaintext and a ciphertext of {block_bytes} each."
        return replace(
            self,
            profiling=halved.get("profiling", self.profiling),
            attack=halved.get("attack", self.attack),
            notes=(*self.notes, note),
            texts_are_unnamed=False,
        )
