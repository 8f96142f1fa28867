"""Whether a capture sees the device at all. One that does not would pass any device."""

from collections.abc import Iterator

import numpy as np

from evelab.core.arrays import ByteArray, IndexArray, evenly_spaced, spans
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.public_values import PublicValue, of_bytes, of_distances, shape_scores
from evelab.evidence.tails import z_at
from evelab.preparation.capture import Capture
from evelab.preparation.design import Design
from evelab.preparation.executions import both_texts
from evelab.preparation.framing import Framing
from evelab.search.features import Features
from evelab.search.products import bounded
from evelab.search.reading import Reading
from evelab.traces.dataset import TraceSet

FALSE_SIGHT = 1e-4
"""The chance that noise alone passes for a leak of the texts."""
FIRST_LOOK = 2048
"""Traces. Texts mostly leak so loudly that these show it."""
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
    for most in (FIRST_LOOK, None):
        for data, known in looks:
            rows = Design.of([data]).new_inputs
            if most is not None or len(rows) > FIRST_LOOK:
                rows = rows[:most]
                if _shows(data.take(slice(rows[-1] + 1)), known, rows, FALSE_SIGHT / 2 / len(looks)):
                    return ()
    return (NO_CONTROL,)


def _known(data: TraceSet) -> list[ByteArray]:
    return [table for table in (data.plaintext, data.ciphertext, data.masks) if table is not None]


def _looks(capture: Capture) -> Iterator[tuple[TraceSet, list[ByteArray]]]:
    """Each set in each framing, and whole if there is a window; with the cipher's texts and the recorded ones."""
    whole = Framing.of(capture.dataset)
    for index, (cleaned, recorded) in enumerate(zip(capture.sets, capture.dataset.sets.values(), strict=False)):
        data = cleaned.data
        known = both_texts(data, capture.algorithm)
        for table in _known(recorded):
            if not any(np.array_equal(table[cleaned.rows], other) for other in known):
                known.append(table[cleaned.rows])
        for framing in capture.framings if known else ():
            yield capture.framed_sets(framing)[index], known
        if known and capture.framings[0].captured != whole.captured:
            yield data.with_traces(whole.apply(data.traces)), known


def _shows(data: TraceSet, known: list[ByteArray], rows: IndexArray, level: float) -> bool:
    if len(rows) < 3:
        return False
    features = bounded(Reading.of([data], Design.of([data]), 0).features.of_rows(rows))
    batches = list(_public_values([_fast_bits(table[rows]) for table in known]))
    return any(_follow(features, values, level / len(batches)) for values in batches)


def _follow(features: Features, values: list[PublicValue], level: float) -> bool:
    scores = shape_scores(values, features.values)
    return bool(scores.size and scores.max() > z_at(2 * level / scores.size))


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
