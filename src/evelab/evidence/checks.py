"""Faults of a capture under which no test could find a leak."""

from collections.abc import Iterator, Sequence

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.targets import Hypotheses, Target
from evelab.core.arrays import ByteArray
from evelab.core.words import numbered
from evelab.evidence.doubts import Cause, Doubt
from evelab.preparation.capture import Capture
from evelab.preparation.design import FEWEST_INPUTS, Design
from evelab.preparation.identification import Identification
from evelab.preparation.sets import joined, keyed, known_text
from evelab.preparation.still_samples import StillSamples
from evelab.statistics.trends import follows_time, long_runs
from evelab.traces.dataset import TraceSet

ENOUGH_TRACES = 100
"""With fewer, a test that finds nothing says nothing."""
FEWEST_VALUES = 16
ONE_CLASS = "the target has the same value under every guess"


def capture_doubts(capture: Capture) -> list[Doubt]:
    """Those that hold for any test."""
    doubts = [doubt for still in capture.still for doubt in sample_doubts(still, capture.axis.captured_noun)]
    if capture.stays_misaligned:
        doubts.append(Doubt(Cause.MISALIGNED, _misalignment(capture)))
    return list({doubt.cause: doubt for doubt in doubts}.values())


def _misalignment(capture: Capture) -> str:
    if not capture.may_align:
        return "the traces look misaligned, which smears any leak; try --align"
    if capture.dataset.steps.max_shift is not None:
        return "the traces look misaligned and could not be aligned within --max-shift; leave that out"
    return (
        "the traces look misaligned and could not be aligned, which smears any leak; "
        "capture them with random delays and clock jitter off, and a trigger at the cipher's start"
    )


def key_doubts(capture: Capture, text_bytes: Sequence[int] | None, *, is_custom: bool) -> list[Doubt]:
    """Those that hold for tests of values that follow from the key.

    Args:
        text_bytes: those that must vary; None for all.
        is_custom: whether only a user's target is known, and so no lengths.
    """
    sets = keyed([part.data for part in capture.sets])
    if capture.design is None:
        reason = "the key is unknown, so no value could be searched for; give it with --key"
        return [Doubt(Cause.UNKNOWN_KEY, reason, of_values=True)]
    # A counter's bytes hardly vary by nature, which `Identification.not_tested` says.
    doubts = list(input_doubts(sets, capture.design, [] if capture.identification.input_is_counter else text_bytes))
    if is_custom:
        return doubts
    return [*size_doubts(sets[0], capture.algorithm), *text_doubts(capture.identification), *doubts]


def sample_doubts(still: StillSamples, noun: str) -> Iterator[Doubt]:
    if still.pinned:
        where = numbered(noun, still.pinned)
        yield Doubt(
            Cause.PINNED_SAMPLES,
            f"the capture is dead or pinned at the scope's limit at {where}; check the probe and the gain",
        )
    if still.dead:
        where = numbered(noun, still.dead)
        yield Doubt(
            Cause.DEAD_SAMPLES, f"the capture is dead at {where}; check the probe, or leave that out with --window"
        )


def text_doubts(found: Identification) -> Iterator[Doubt]:
    if found.matching is None or found.key_confirmed:
        return
    if found.matching:
        reason = (
            f"only {found.matching:.0%} of the plaintexts and ciphertexts match the stated key; rows may be out of step"
        )
        yield Doubt(Cause.ROWS_OUT_OF_STEP, reason)
    else:
        reason = "the texts do not match the stated key; check the key, the algorithm and the order of the rows"
        yield Doubt(Cause.WRONG_KEY, reason, of_values=True)


def size_doubts(data: TraceSet, algorithm: Algorithm) -> Iterator[Doubt]:
    """A single byte is taken as a question about that byte."""
    usual = {"plaintext": [algorithm.block_bytes], "ciphertext": [algorithm.block_bytes], "key": algorithm.key_lengths}
    for name, values in data.fields.items():
        if name in usual and values.shape[1] not in (1, *usual[name]):
            reason = f"the {name} has {values.shape[1]} bytes, so the device may not run {algorithm.name}"
            yield Doubt(Cause.WRONG_ALGORITHM, reason, of_values=True)
            return


def input_doubts(sets: Sequence[TraceSet], design: Design, text_bytes: Sequence[int] | None) -> Iterator[Doubt]:
    """Of sets whose keys are known."""
    whole = joined(sets)
    text = known_text(whole)
    if text is None or whole.key is None:
        return
    width = min(text.shape[1], whole.key.shape[1])
    checked = [byte for byte in range(width) if text_bytes is None or byte in text_bytes]
    with_key = {byte: text[:, byte] ^ whole.key[:, byte] for byte in checked}
    inputs = len(design.repeats.counts)
    # One byte that has taken nearly all its values, and often, cannot be tested better.
    exhausted = design.is_one_byte and inputs > 200 and len(whole) >= FEWEST_INPUTS
    if inputs < FEWEST_INPUTS and not exhausted:
        what = "traces" if inputs == len(whole) else "distinct inputs"
        yield Doubt(Cause.TOO_FEW_INPUTS, f"there are only {inputs} {what}, and a pass needs {FEWEST_INPUTS}")
    if len(whole) >= FEWEST_INPUTS and (few := [byte for byte, values in with_key.items() if _hardly_varies(values)]):
        yield Doubt(Cause.TOO_FEW_INPUTS, f"the input takes under {FEWEST_VALUES} values in {numbered('byte', few)}")
    if ordered := [byte for byte, values in with_key.items() if _comes_in_order(values, design)]:
        reason = (
            f"the inputs come in order in {numbered('byte', ordered)}, so a leak cannot be told from a drift; "
            "capture them in random order"
        )
        yield Doubt(Cause.DRIFT, reason)


def _comes_in_order(values: ByteArray, design: Design) -> bool:
    """Also where it changes from one long run to another, since the search takes each epoch's mean out."""
    values = values[design.new_inputs]
    starts, _ = long_runs(values)
    return len(np.unique(values[starts])) > 1 or follows_time(values)


def _hardly_varies(values: ByteArray) -> bool:
    return int(np.count_nonzero(np.bincount(values))) < FEWEST_VALUES


def untestable(hypotheses: Hypotheses, design: Design) -> str | None:
    """Why no test on these traces could tell the key from the public input, if that is so."""
    keyed = (hypotheses.public ^ hypotheses.offset).astype(np.uint8)
    distinct = len(np.unique(keyed))
    bits = hypotheses.public_bits(slice(1)).shape[1]
    if distinct == 1 and len(hypotheses) > 1:
        return "the public byte is the same in every trace"
    if len(hypotheses) < FEWEST_VALUES + 10:
        return f"there are only {len(hypotheses)} traces to test on"
    if distinct < min(FEWEST_VALUES, 2**bits):
        return f"the public byte takes only {distinct} values"
    if _comes_in_order(keyed, design):
        return "the inputs come in order, so a drift would look like a leak; capture them in random order"
    return None


def target_doubts(capture: Capture, target: Target, parts: Sequence[int] | None) -> Iterator[Doubt]:
    """Of a user's target, which may not be testable at all."""
    sets = keyed([part.data for part in capture.sets])
    if capture.design is None or not {"key", target.field} <= (whole := joined(sets)).fields.keys():
        return
    reasons: dict[str, list[int]] = {}
    for part in parts or range(whole.byte_count(target)):
        hypotheses = whole.hypotheses(target, part)
        if reason := untestable(hypotheses, capture.design) or (ONE_CLASS if len(hypotheses.classes) == 1 else None):
            reasons.setdefault(reason, []).append(part)
    for reason, affected in reasons.items():
        yield Doubt(Cause.UNTESTABLE_TARGET, f"{reason} ({numbered('part', affected)})")
