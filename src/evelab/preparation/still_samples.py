"""Samples that stand still: padding, markers and idle simulations, or a dead probe and a scope at its limit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from evelab.core.arrays import Array, IndexArray, evenly_spaced, take_rows
from evelab.core.views import select_columns
from evelab.core.words import numbered
from evelab.traces.dataset import TraceSet

FEWEST_TRACES = 20
DEAD_SHARE = 0.99
PINNED_SHARE = 0.5
FEWEST_LEVELS = 8
"""A capture with fewer levels sits at its lowest or highest without being clipped."""
FEWEST_LIVE = 16
"""Fewer noisy samples amid still ones are no padded trace, but what is left of a dead one."""
MOST_MARKERS = 2
"""More could be the peaks of a clock, all clipped."""
NOISELESS_LEVELS = 33
"""The weights of a 32-bit word."""
MOST_FITTED = 256


@dataclass(frozen=True)
class StillSamples:
    """In numbers of captured samples."""

    pinned: tuple[int, ...] = ()
    dead: tuple[int, ...] = ()
    padding: tuple[int, ...] = ()
    markers: tuple[int, ...] = ()
    unpadded: tuple[int, int] | None = None
    """Where padding varies in length: the start and the stop of the samples that it hardly ever reaches."""
    is_noiseless: bool = False

    def notes(self, noun: str) -> Iterator[str]:
        if self.is_noiseless:
            yield "The traces seem to hold no noise, so samples that never change were taken as idle."
        if self.padding:
            yield f"Took the constant level at {numbered(noun, self.padding)} for padding."
        if self.markers:
            yield f"Took the constant level at {numbered(noun, self.markers)} for a marker."


def still_samples(data: TraceSet, window: slice | IndexArray) -> StillSamples:
    if len(data) < FEWEST_TRACES:
        return StillSamples()
    samples = np.arange(data.samples)[window]
    rows = evenly_spaced(len(data), int(np.clip(4_000_000 // len(samples), 200, 2000)))
    examples = take_rows(select_columns(data.traces, window), rows)

    def numbers(chosen: Array) -> tuple[int, ...]:
        return tuple(samples[chosen].tolist())

    constant = _constant(examples)
    pinned = _pinned(examples)
    if not (constant | pinned).any():
        return StillSamples()
    if _is_noiseless(examples, constant, data.take(rows)):
        return StillSamples(numbers(pinned & _is_limit_of_type(_usual(examples))), is_noiseless=True)
    padded = np.zeros(examples.shape, bool)
    markers = np.zeros_like(constant)
    if np.count_nonzero(~constant) >= min(FEWEST_LIVE, len(constant) / 2):
        first, last = (take_rows(data.traces, rows, slice(end, end + 1)) for end in (0, data.samples - 1))
        padded = _leading_padding(examples, first) | _leading_padding(examples[:, ::-1], last)[:, ::-1]
        markers = _markers(examples, constant & (padded.mean(axis=0) < PINNED_SHARE))
    padding = padded.mean(axis=0) >= PINNED_SHARE
    pinned = _pinned(examples, ~padded & ~markers)
    dead = constant & ~(pinned | padding | markers)
    body = numbers(padded.mean(axis=0) <= 1 - DEAD_SHARE)
    unpadded = (body[0], body[-1] + 1) if body and len(body) < np.count_nonzero(~padded.all(axis=0)) else None
    return StillSamples(numbers(pinned), numbers(dead), numbers(padding), numbers(markers), unpadded)


def _usual(examples: Array) -> Array:
    """Each sample's median, which is its level if it has one in most traces."""
    return np.asarray(np.partition(examples, len(examples) // 2, axis=0)[len(examples) // 2])


def _shares(marked: Array) -> Array:
    """Of the examples, for each sample. They are few enough to be counted in 16 bits, which is far quicker."""
    return np.asarray(marked.sum(axis=0, dtype=np.uint16) / len(marked))


def _constant(examples: Array) -> Array:
    constant = _shares(examples[1:] == examples[:-1]) >= 0.9  # only these are worth a median
    constant[constant] = np.mean(examples[:, constant] == _usual(examples[:, constant]), axis=0) >= DEAD_SHARE
    return np.asarray(constant)


def _pinned(examples: Array, measured: Array | None = None) -> Array:
    values = examples if measured is None else examples[measured]
    extreme = (examples == values.min()) | (examples == values.max())
    pinned = _shares(extreme if measured is None else extreme & measured) >= PINNED_SHARE
    return np.asarray(pinned & (pinned.any() and len(np.unique(examples[:FEWEST_TRACES])) >= FEWEST_LEVELS))


def _is_limit_of_type(levels: Array) -> Array:
    if levels.dtype.kind not in "iu":
        return np.zeros(levels.shape, bool)
    limits = np.iinfo(levels.dtype)
    return np.asarray(((levels == limits.min) | (levels == limits.max)) & (levels != 0))


def _is_clipping_level(level: Array, others: Array) -> bool:
    """Whether other values reach up to the level, and never pass it."""
    if not others.size or others.min() < level < others.max():
        return False
    distances = np.abs(others.astype(float) - float(level))
    return bool(np.mean(distances <= 0.25 * distances.std() + (others.dtype.kind != "f")) >= 0.02)


def _leading_padding(examples: Array, outermost: Array) -> Array:
    """(traces, samples): the run with which each trace starts, of the level that most have at the capture's edge."""
    level = _usual(outermost)[0]
    padded = np.logical_and.accumulate(examples == level, axis=1)
    columns = padded.mean(axis=0) >= PINNED_SHARE
    is_clipped = _is_clipping_level(level, examples[:, columns][~padded[:, columns]])
    is_clipped |= bool(_is_limit_of_type(level) and np.count_nonzero(columns) > 1)
    return np.asarray(padded & (columns.any() and not is_clipped))


def _markers(examples: Array, constant: Array) -> Array:
    """Single constant samples, at a level that is not the scope's limit."""
    beside = np.pad(constant, 1)
    markers = constant & ~beside[:-2] & ~beside[2:]
    if np.count_nonzero(markers) > MOST_MARKERS:
        return np.zeros_like(constant)
    live = examples[:, ~constant]
    for sample, level in zip(np.flatnonzero(markers), _usual(examples[:, markers]), strict=True):
        clips_others = level in (live.min(), live.max()) and np.count_nonzero(live == level) > 1
        markers[sample] = not (clips_others or _is_limit_of_type(level))
    return np.asarray(markers)


def _is_noiseless(examples: Array, constant: Array, data: TraceSet) -> bool:
    live = np.flatnonzero(~constant)
    if not len(live):
        return False
    values = examples[:, live[evenly_spaced(len(live), MOST_FITTED)]].astype(float)
    # Quantised noise has few levels too, but it does not come in short bursts.
    in_bursts = len(live) < FEWEST_LIVE or np.count_nonzero(np.diff(live) > 1) > MOST_MARKERS
    levels = 1 + np.count_nonzero(np.diff(np.sort(values, axis=0), axis=0), axis=0).max()
    if constant.mean() > 0.5 and in_bursts and levels <= min(NOISELESS_LEVELS, len(values) / 4):
        return True
    return _follows_exactly(values, data)


def _follows_exactly(values: Array, data: TraceSet) -> bool:
    """Whether some sample is a weighted sum of the bits of the texts, with nothing left over."""
    texts = [text[:, :16] for text in (data.plaintext, data.ciphertext) if text is not None]
    if not texts:
        return False
    bits = np.unpackbits(np.hstack(texts), axis=1).astype(float)
    bits -= bits.mean(axis=0)
    if len(values) < 1.5 * bits.shape[1]:
        return False
    values = values - values.mean(axis=0)
    weights = np.linalg.solve(bits.T @ bits + 1e-6 * np.eye(bits.shape[1]), bits.T @ values)
    return bool(((values - bits @ weights).var(axis=0) < 1e-9 * values.var(axis=0)).any())
