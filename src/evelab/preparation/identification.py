"""Telling the algorithm, the mode and the byte order from the key and the texts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.catalogue import BUILT_IN, named_algorithm
from evelab.core.arrays import Array, evenly_spaced
from evelab.preparation.conventions import Convention, can_check, has_pairs, likely_conventions
from evelab.preparation.modes import CTR, ECB
from evelab.traces.dataset import TraceSet

COMPARED_ROWS = 20_000
NEARLY_ALL = 0.98
"""A few texts may have been garbled on their way; they weaken no test."""


@dataclass(frozen=True)
class Identification:
    algorithm: Algorithm
    swaps_texts: bool
    """Whether the field `ciphertext` holds what went into the device."""
    matching: float | None
    """The share of the texts that fit the stated key, in the worst set; None where that cannot be checked."""
    direction_known: bool
    conventions: tuple[Convention, ...] = ()
    """Those of the sets, each once; empty where all record the cipher's own blocks and key."""

    @property
    def key_confirmed(self) -> bool:
        return self.matching is not None and self.matching >= NEARLY_ALL

    @property
    def input_is_counter(self) -> bool:
        return any(convention.mode is CTR for convention in self.conventions)

    @property
    def not_tested(self) -> tuple[str, ...]:
        if not self.input_is_counter:
            return ()
        return ("values that follow from the counter's fixed or slow bytes alone, which CTR mode hardly varies",)

    def notes(self, data: TraceSet, name: str) -> Iterator[str]:
        """What was recognised of a set, which they call `name`."""
        convention = self.convention_of(data)
        if convention.is_plain:
            return
        if can_check(data, self.algorithm):
            yield from convention.notes(name)
            return
        yield f"The {name} cannot be checked, so they were taken to have the other set's mode and byte order."
        if convention.mode is CTR or (convention.mode is not ECB and not has_pairs(data, self.algorithm)):
            yield f"The cipher's own input is unknown in the {name}, so no attack on it can succeed there."

    def convention_of(self, data: TraceSet) -> Convention:
        if len(self.conventions) > 1 and can_check(data, self.algorithm):
            return max(self.conventions, key=lambda convention: convention.fitting_rows(data, self.algorithm).mean())
        return self.conventions[0] if self.conventions else Convention()

    def fitting_rows(self, data: TraceSet) -> Array | None:
        """For each row as it was recorded, whether its texts fit its key; None where that cannot be checked."""
        if not self.matching or not _is_checked(data, self.algorithm):
            return None
        plain = Convention(decrypts=self.algorithm.decrypts != self.swaps_texts)
        return (self.convention_of(data) if self.conventions else plain).fitting_rows(data, self.algorithm)

    def oriented(self, data: TraceSet) -> TraceSet:
        """The set with the block cipher's input as its `plaintext`, and without a text that was never filled in."""
        fields = self.convention_of(data).applied(data, self.algorithm).fields
        if self.matching is None and _blank_output(data):
            del fields["ciphertext"]
        if self.swaps_texts:
            other = {"plaintext": "ciphertext", "ciphertext": "plaintext"}
            fields = {other.get(name, name): values for name, values in fields.items() if name != "labels"}
        return TraceSet(data.traces, **fields)


def identify(sets: Sequence[TraceSet], name: str | None) -> Identification:
    """
    Args:
        name: the algorithm that the user named, if any.
    """
    found = _under_any_convention(sets, named_algorithm(name), is_named=name is not None)
    if name is None and not found.matching:
        others = (_under_any_convention(sets, algorithm, is_named=False) for algorithm in list(BUILT_IN.values())[1:])
        return next((other for other in others if other.matching), found)
    return found


def _under_any_convention(sets: Sequence[TraceSet], algorithm: Algorithm, *, is_named: bool) -> Identification:
    plain = _identified(sets, algorithm, is_named=is_named)
    if plain.matching is None or plain.key_confirmed:
        return plain
    checked = [part for part in sets if _is_checked(part, algorithm)]
    conventions, shares = zip(*(_best_convention(part, algorithm) for part in checked), strict=True)
    if min(shares) <= plain.matching or all(convention.is_plain for convention in conventions):
        return plain
    # The search would take the recorded text of a keyed set for the cipher's input, and miss its leaks.
    if len(checked) < sum(part.key is not None for part in sets) and any(one.mode is not ECB for one in conventions):
        return plain
    if any(convention.mode.is_stream for convention in conventions):
        algorithm = replace(algorithm, decrypts=False)
    converted = [convention.applied(part, algorithm) for convention, part in zip(conventions, checked, strict=True)]
    found = _identified(converted, algorithm, is_named=is_named)
    return replace(found, matching=min(found.matching or 0, *shares), conventions=tuple(dict.fromkeys(conventions)))


def _best_convention(data: TraceSet, algorithm: Algorithm) -> tuple[Convention, float]:
    """With the share of the rows that fit it."""
    likely = likely_conventions(data, algorithm)
    shares = {convention: float(convention.fitting_rows(data, algorithm).mean()) for convention in likely}
    return max(shares.items(), key=lambda item: item[1], default=(Convention(), 0.0))


def _identified(sets: Sequence[TraceSet], algorithm: Algorithm, *, is_named: bool) -> Identification:
    lengths = {part.key.shape[1] for part in sets if part.key is not None}
    if len(lengths) == 1 and min(lengths) in algorithm.key_lengths:
        algorithm = replace(algorithm, key_length=min(lengths))
    stated = matching_share(sets, algorithm)
    opposite = matching_share(sets, algorithm.reversed)
    if stated is None or opposite is None:
        only_ciphertexts = sets[0].plaintext is None and sets[0].ciphertext is not None
        return Identification(algorithm, algorithm.decrypts and only_ciphertexts, None, is_named)
    if opposite <= stated:
        return Identification(algorithm, False, stated, True)
    # A file may name its texts by what they are, or by which went in.
    if not is_named:
        return Identification(algorithm.reversed, False, opposite, True)
    return Identification(algorithm, True, opposite, True)


def matching_share(sets: Sequence[TraceSet], algorithm: Algorithm) -> float | None:
    """Of the rows, those whose key turns `plaintext` into `ciphertext`."""
    shares = []
    for part in sets:
        if _is_checked(part, algorithm):
            rows = evenly_spaced(len(part), COMPARED_ROWS)
            plaintext, ciphertext, key = (part.fields[name][rows] for name in ("plaintext", "ciphertext", "key"))
            shares.append(float(np.mean((algorithm.run(plaintext, key) == ciphertext).all(axis=1))))
    return min(shares, default=None)


def _is_checked(data: TraceSet, algorithm: Algorithm) -> bool:
    return can_check(data, algorithm) and not _blank_output(data)


def _blank_output(data: TraceSet) -> bool:
    if data.plaintext is None or data.ciphertext is None:
        return False
    return bool(not data.ciphertext.any() and np.ptp(data.plaintext, axis=0).any())
