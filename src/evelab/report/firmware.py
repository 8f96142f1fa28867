"""The report of `firmware`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import PurePosixPath

from evelab.core.words import sentence
from evelab.firmware.listings import MOST_LISTED, CodeListing
from evelab.firmware.results import FirmwareRun, LeakingLine, Observation
from evelab.firmware.translation.leakage import DIVIDER
from evelab.report.document import Document, Excerpt, ExcerptLine, Table, chance, counted, doubts_data

SHOWN = 30
"""Of the leaks, and a third as many of the stretches that never ran, in the terminal."""
LONGEST_NAME = 40
CURES = {
    "value": "Keep the shares apart, or add a fresh mask before they are combined.",
    "overwrite": "Use another register, or put a random word into it first.",
    "bus": "Load or store a random word between the two.",
    "operand": "Swap the operands, or run an instruction on a random word between the two.",
    "memory": "Store to another place, or put a random word there first.",
    "branch": "Compute both results, and choose by a bit mask.",
    "address": "Mask the index, or compute the entry without a table.",
}
_DIVISION_CURE = "Multiply by the reciprocal, and shift."


def firmware_document(run: FirmwareRun) -> Document:
    headline = _headline(run)
    passes = run.verdict == "no-leak-found"
    data = {
        "verdict": run.verdict,
        "headline": headline,
        "firmware": run.path.name,
        "function": run.function,
        "architecture": run.architecture,
        "runs": run.runs,
        "instructions": run.instructions,
        "leaks": [asdict(leak) for leak in run.leaks],
        "scope": "leakage-model" if passes else None,
        **doubts_data(run.doubts),
        "tested": run.tested,
        "not_tested": run.not_tested,
        "never_ran": [asdict(part) for part in run.never_ran],
        "saved_traces": run.saved and asdict(run.saved) | {"path": run.saved.path.name},
    }
    lists = {"Tested": run.tested, "Not tested": run.not_tested, "Code that never ran": list(map(str, run.never_ran))}
    return Document(
        f"{run.function} in {run.path.name}",
        run.verdict,
        headline,
        data,
        [
            _causes_table(run),
            Table("Doubts", ["doubt"], [[sentence(one.reason)] for one in run.doubts]),
            _leaks_table(run),
        ],
        lists=lists,
        notes=list(_notes(run)),
        settings=run.settings,
        diagnostics=list(_diagnostics(run)),
        excerpts=[_excerpt(listing, run.leaks[:MOST_LISTED]) for listing in run.listings],
    )


def _headline(run: FirmwareRun) -> str:
    name = run.function[:LONGEST_NAME]
    timing_only = run.settings["timing_only"]
    if run.leaks:
        first = run.leaks[0]
        place = (
            f"{PurePosixPath(first.file).name[-LONGEST_NAME:]}:{first.line}" if first.file else f"{first.address:#x}"
        )
        lines = len(set(map(str, run.leaks)))
        where = f"at {place}" if lines == 1 else f"at {lines:,} {'lines' if first.file else 'places'}, first at {place}"
        if timing_only:
            return f"{name} is not constant-time: the key decides what it does {where}."
        return f"{name} leaks its key{' at order 2' if first.order == 2 else ''} {where}."
    if run.doubts:
        return f"No leak of {name} was found, but this call could not have shown one."
    runs = counted(run.runs, "emulated run")
    if timing_only:
        return (
            f"No branch, address or division in {name} depends on the key, in {runs}. That holds under evelab's model."
        )
    return f"No leak of {name} was found in {runs}. That holds under evelab's model, and a real chip may leak more."


def _where(seen: Observation) -> str:
    """Completes "the key leaks"."""
    instruction = f"`{seen.instruction}`"
    quantities = {"value": "result", "branch": "target", "address": "address"}
    if quantity := "time" if seen.subject == DIVIDER else quantities.get(seen.cause):
        return f"in the {quantity} of {instruction}"
    place = {"overwrite": f"in {seen.subject}", "memory": "in memory"}.get(seen.cause, f"on the {seen.subject}")
    if seen.meets is None:
        return f"where {instruction} replaces what was {place} before the call"
    return f"where {instruction} meets `{seen.meets.instruction}` ({seen.meets}) {place}"


def _described(leak: LeakingLine) -> str:
    together = f", together with {leak.partner}, {_where(leak.partner)}" if leak.partner else ""
    return f"the key leaks {_where(leak)}{together}"


def _stack(leak: LeakingLine) -> str:
    return f"in {leak.function}" + "".join(f", from {frame.function} at {frame}" for frame in leak.stack)


def _diagnostics(run: FirmwareRun) -> Iterator[str]:
    for leak in run.leaks[:SHOWN]:
        yield f"{leak}: warning: {_described(leak)}{f'; {_stack(leak)}' if leak.stack else ''} [{leak.cause}]"
    if len(run.leaks) > SHOWN:
        yield f"… and {len(run.leaks) - SHOWN:,} more, in the report."
    if run.verdict != "no-leak-found":
        return
    yield f"Tested: {'; '.join(run.tested)}."
    yield f"Not tested: {'; '.join(run.not_tested)}."
    yield "Code that never ran:" if run.never_ran else "All code of the functions that were called has run."
    yield from (f"  {part}" for part in run.never_ran[: SHOWN // 3])
    if len(run.never_ran) > SHOWN // 3:
        yield f"  … and {len(run.never_ran) - SHOWN // 3:,} more, in the report."


def _causes_table(run: FirmwareRun) -> Table:
    cures = CURES | ({"operand": _DIVISION_CURE} if run.settings["timing_only"] else {})
    counts = Counter(leak.cause for leak in run.leaks if leak.order == 1)
    rows = [[cause, f"{counts[cause]:,}", cure] for cause, cure in cures.items() if counts[cause]]
    if pairs := sum(leak.order == 2 for leak in run.leaks):
        rows.append(["at order 2", f"{pairs:,}", "Use a third share, and let no two of them meet."])
    return Table("What to change", ["cause", "lines", "cure"], rows)


def _leaks_table(run: FirmwareRun) -> Table:
    rows = [
        [
            str(leak),
            leak.cause,
            leak.instruction,
            str(leak.meets or "–"),
            _stack(leak),
            f"order 2, with {leak.partner}" if leak.partner else "weight" if leak.bit is None else f"bit {leak.bit}",
            "certain" if leak.z is None else f"{leak.z:.1f}",
            chance(leak.p_value),
        ]
        for leak in run.leaks[:MOST_LISTED]
    ]
    header = ["line", "cause", "instruction", "meets", "call stack", "clearest in", "z", "p"]
    is_certain = any(leak.z is None for leak in run.leaks)
    caption = "A leak is certain where a value varies with the key, and with nothing random." if is_certain else ""
    return Table("Everything that leaks", header, rows, in_terminal=False, caption=caption)


def _excerpt(listing: CodeListing, leaks: Sequence[LeakingLine]) -> Excerpt:
    remarks: dict[int | None, list[str]] = {}
    for leak in leaks:
        if not listing.is_source or leak.file == listing.name:
            stack = f" {sentence(_stack(leak))}" if leak.stack else ""
            position = leak.line if listing.is_source else leak.address
            remarks.setdefault(position, []).append(f"{leak.cause}: {_described(leak)}.{stack}")
    lines = [
        ExcerptLine(
            str(line.position) if listing.is_source else f"{line.position:#x}",
            line.text,
            remarks.get(line.position, []),
            line.follows,
        )
        for line in listing.lines
    ]
    return Excerpt(listing.name if listing.is_source else f"{listing.name}, disassembled", lines)


def _notes(run: FirmwareRun) -> Iterator[str]:
    yield from run.notes
    if len(run.leaks) > MOST_LISTED:
        yield f"The page shows the first {MOST_LISTED:,} findings, and the JSON all."
    if saved := run.saved:
        yield (
            f"Wrote {saved.profiling_traces:,} profiling and {saved.attack_traces:,} attack traces "
            f"of {saved.samples:,} samples to {saved.path.name}."
        )
