"""Whether a capture sees the device at all. One that does not would pass any device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from evelab.core.arrays import ByteArray, FloatArray, IndexArray, centred, evenly_spaced, spans
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.public_values import PublicValue, of_bytes, of_distances, shape_scores
from evelab.evidence.tails import z_at
from evelab.preparation.capture import Capture
from evelab.preparation.design import Design
from evelab.preparation.executions import both_texts
from evelab.preparation.framing import Framing
from evelab.preparation.sets import joined
from evelab.search.features import Features
from evelab.search.products import bounded
from evelab.search.reading import Reading
from evelab.traces.dataset import TraceSet

FALSE_SIGHT = 1e-4
"""The chance that noise alone passes for a leak of the texts."""
FIRST_LOOK = 4096
"""Traces. Texts mostly leak so loudly that these show it."""
MOST_TRACES = 500_000
AMPLE_Z = 20
STRETCHES = 8
LEAST_SLOPE = 0.25
"""Of the best stretch's. Under it, and so many standard errors under the best, a stretch does not see the device."""
CLEAR_DROP = 4.5
BATCH_BYTES = 64
LEAST_FLIPPING = 0.2
"""A bit that changes in fewer of the traces may follow a drift."""

NO_CONTROL = Doubt(
    Cause.NO_CONTROL,
    "no text and no recorded mask leaks anywhere in the file, so the traces may not show the device; capture its "
    "input or output too, or add --control with a capture that has the protection off",
)


def unconfirmed_key(*, is_custom: bool) -> Doubt:
    """A wrong key, another mode or another byte order would make every value that was tested the wrong one."""
    cure = "capture with the inputs of evelab plan" if is_custom else "give both the plaintexts and the ciphertexts"
    reason = (
        f"nothing confirms the key, the {'target' if is_custom else 'mode'} and the byte order; {cure}, or add "
        "--control with a capture under this key that has the protection off"
    )
    return Doubt(Cause.UNCONFIRMED_KEY, reason, of_values=True)


def control_doubts(capture: Capture) -> tuple[Doubt, ...]:
    """Bare groups, without texts, ask only whether they differ."""
    if not any(_known(part.data) for part in capture.sets):
        return ()
    looks = list(_looks(capture))
    doubt = NO_CONTROL
    for look in looks:
        if (sight := _sight(look, FALSE_SIGHT / len(looks))) is None:
            continue
        if (blind := sight.blind_rows()) is None:
            return ()
        reason = (
            f"the texts leak in other traces, but not in about the traces {blind[0]:,} to {blind[1]:,}; check the "
            "probe and the order of the rows there, or leave those traces out"
        )
        doubt = Doubt(Cause.ROWS_OUT_OF_STEP, reason)
        if len(look.sets) < len(capture.sets):  # the first set alone cannot answer for the second
            break
    return (doubt,)


@dataclass(frozen=True)
class _Look:
    sets: Sequence[TraceSet]
    known: Sequence[ByteArray]
    """The texts and masks of all their rows."""


@dataclass(frozen=True)
class _Sight:
    """The clearest leak of something public."""

    z: float
    rows: IndexArray
    observed: FloatArray
    shapes: FloatArray
    """(rows, shapes), orthonormal."""

    def blind_rows(self) -> tuple[int, int] | None:
        """The first and the last of the stretches in which it is missing."""
        observed = centred(self.observed)
        predicted = self.shapes @ (observed @ self.shapes)
        starts = np.linspace(0, len(observed), min(STRETCHES, len(observed)), endpoint=False).astype(np.intp)
        energies = np.add.reduceat(np.square(predicted), starts) + 1e-9
        slopes = np.add.reduceat(predicted * observed, starts) / energies
        errors = np.std(observed - predicted) / np.sqrt(energies)
        best = np.argmax(slopes - CLEAR_DROP * errors)
        is_clear = slopes[best] - slopes > CLEAR_DROP * np.hypot(errors, errors[best])
        if not len(blind := np.flatnonzero(is_clear & (slopes < slopes[best] * LEAST_SLOPE))):
            return None
        return int(self.rows[starts[blind[0]]]), int(self.rows[np.append(starts, len(observed))[blind[-1] + 1] - 1])


def _known(data: TraceSet) -> list[ByteArray]:
    return [table for table in (data.plaintext, data.ciphertext, data.masks) if table is not None]


def _looks(capture: Capture) -> Iterator[_Look]:
    """All sets, and then the first with what only it records. Each in every framing, and whole if there is a window."""
    whole = Framing.of(capture.dataset)
    views = [capture.framed_sets(framing) for framing in capture.framings]
    if capture.framings[0].ranges != whole.ranges:
        views.append([part.data.with_traces(whole.apply(part.data.traces)) for part in capture.sets])
    recorded = [
        part.take(cleaned.rows) for part, cleaned in zip(capture.dataset.sets.values(), capture.sets, strict=False)
    ]
    earlier: list[ByteArray] = []
    for count in range(len(capture.sets), 0, -1):
        tables = [*both_texts(joined(views[0][:count]), capture.algorithm), *_known(joined(recorded[:count]))]
        known = list({table.tobytes(): table for table in tables}.values())
        if len(known) > len(earlier):
            yield from (_Look(sets[:count], known) for sets in views)
        earlier = known


def _sight(look: _Look, level: float) -> _Sight | None:
    new_inputs = Design.of(look.sets).new_inputs
    if len(new_inputs) < 3:
        return None
    batches = list(_public_values([_fast_bits(table[new_inputs]) for table in look.known]))
    sight = None
    for most in dict.fromkeys([min(FIRST_LOOK, len(new_inputs)), min(MOST_TRACES, len(new_inputs))]):
        chosen = evenly_spaced(len(new_inputs), most)
        features = _features(look.sets, new_inputs[chosen])
        sights = (
            _clearest(features, [one.of_rows(chosen) for one in values], new_inputs[chosen], level / 2 / len(batches))
            for values in batches
        )
        if (sight := next(filter(None, sights), sight)) and sight.z > AMPLE_Z:
            break
    return sight


def _features(sets: Sequence[TraceSet], rows: IndexArray) -> Features:
    starts = np.cumsum([0, *map(len, sets)])
    by_set = np.split(rows, np.searchsorted(rows, starts[1:-1]))
    parts = [
        part.take(chosen - start) for part, chosen, start in zip(sets, by_set, starts, strict=False) if len(chosen)
    ]
    return bounded(Reading.of(parts, Design.of_rows(len(rows), None, None), 0).features)


def _clearest(features: Features, values: list[PublicValue], rows: IndexArray, level: float) -> _Sight | None:
    scores = shape_scores(values, features.values)
    if not scores.size or scores.max() <= z_at(2 * level / scores.size):
        return None
    group, column = np.unravel_index(scores.argmax(), scores.shape)
    value, basis = [(value, basis) for value in values for basis in value.bases][group]
    return _Sight(float(scores.max()), rows, features.values[:, column], basis[value.labels])


def _fast_bits(table: ByteArray) -> ByteArray:
    some = evenly_spaced(len(table) - 1, FIRST_LOOK)
    flipping = np.unpackbits(table[some] ^ table[some + 1], axis=1).mean(axis=0)
    return np.asarray(table & np.packbits(flipping >= LEAST_FLIPPING))


def _public_values(tables: list[ByteArray]) -> Iterator[list[PublicValue]]:
    """The likelier first: each by itself, and then against what it replaces on a bus or in a register."""
    pieces = [table[:, columns] for table in tables for columns in spans(table.shape[1], BATCH_BYTES)]
    yield from map(of_bytes, pieces)
    for piece in pieces:
        values = of_distances(piece, np.roll(piece, 1, axis=0))
        yield values + [value for step in (1, 4) for value in of_distances(piece[:, step:], piece)]
    if len(tables) > 1:
        first, second = (table[:, :BATCH_BYTES] for table in tables[:2])
        yield of_distances(first, second) + of_distances(first, np.roll(second, 1, axis=0))
