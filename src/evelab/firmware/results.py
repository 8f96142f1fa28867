"""What `evelab firmware` found, in the words of the source."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from evelab.evidence.doubts import Doubt
from evelab.evidence.verdict import Verdict
from evelab.firmware.coverage import Unreached
from evelab.firmware.kernel.comparing import CERTAIN
from evelab.firmware.kernel.formats import NOWHERE, LeakCause
from evelab.firmware.listings import CodeListing
from evelab.firmware.locations import CodeLocation, Locator
from evelab.firmware.sightings import Sightings
from evelab.firmware.translation.leakage import DIVIDER


@dataclass(frozen=True)
class Observation(CodeLocation):
    cause: str
    """`value`, `overwrite`, `bus`, `operand`, `memory`, `branch` or `address`."""
    subject: str
    """The register or the bus, where there is one."""
    meets: CodeLocation | None
    """The earlier instruction whose value this one replaces. None for what was there before the call."""
    stack: tuple[CodeLocation, ...]
    """The calls that led here, the innermost first."""


@dataclass(frozen=True)
class LeakingLine(Observation):
    """The strongest of one cause on one line."""

    order: int
    partner: Observation | None
    """At order 2, what it leaks together with."""
    bit: int | None
    """The one that leaks most clearly; None for the weight."""
    z: float | None
    """None where it is certain, since the value varies with the key and with nothing random."""
    p_value: float
    """Corrected for the whole command."""
    step: int
    """How many instructions had run by then."""

    @property
    def leaks(self) -> bool:
        return True


@dataclass(frozen=True)
class SavedTraces:
    path: Path
    profiling_traces: int
    attack_traces: int
    samples: int


@dataclass(frozen=True)
class FirmwareRun:
    path: Path
    sha256: str
    function: str
    architecture: str
    verdict: Verdict
    leaks: list[LeakingLine]
    """In the order in which they ran."""
    doubts: list[Doubt]
    runs: int
    instructions: int
    """Of one call."""
    tested: list[str]
    not_tested: list[str]
    never_ran: list[Unreached]
    listings: list[CodeListing]
    """The source or the disassembly around the leaks."""
    saved: SavedTraces | None
    notes: list[str]
    settings: dict[str, Any]


def leaks_of(found: Sightings, level: float, parts: int, locator: Locator) -> list[LeakingLine]:
    """These tests are one of so many parts, which share the `level` equally."""
    leaks = []
    for sighting in found.significant(level / parts):
        is_certain = sighting.statistic >= CERTAIN
        leaks.append(
            LeakingLine(
                **vars(_observation(sighting.row, locator)),
                order=1 if sighting.partner is None else 2,
                partner=None if sighting.partner is None else _observation(sighting.partner, locator),
                bit=sighting.bit,
                z=None if is_certain else round(math.sqrt(sighting.statistic), 1),
                p_value=found.p_value(sighting) * parts,
                step=int(sighting.row["step"]),
            )
        )
    return leaks


def by_line(leaks: Iterable[LeakingLine]) -> list[LeakingLine]:
    """One for each line and cause, of the lowest order. Lines stand in the order of their first leak."""
    ranked = sorted(leaks, key=lambda leak: (leak.order, -(leak.z or math.inf), leak.step, leak.address, leak.subject))
    kept: dict[tuple[str, str], LeakingLine] = {}
    first: dict[str, tuple[int, int]] = {}
    for leak in ranked:
        kept.setdefault((str(leak), leak.cause), leak)
        first[str(leak)] = min(first.get(str(leak), (leak.order, leak.step)), (leak.order, leak.step))
    return sorted(kept.values(), key=lambda leak: (first[str(leak)], str(leak), LeakCause[leak.cause.upper()]))


def _observation(row: np.void, locator: Locator) -> Observation:
    operation = int(row["operation"])
    cause = LeakCause(int(locator.program.code.operations["out"][operation]))
    place, *stack = locator.stack(int(row["address"]), row["callers"].tolist())
    is_transition = cause in (LeakCause.OVERWRITE, LeakCause.BUS, LeakCause.OPERAND, LeakCause.MEMORY)
    subject = locator.program.subjects[operation]
    has_met = is_transition and subject != DIVIDER and row["meets"] != NOWHERE
    meets = locator.locate(int(row["meets"])) if has_met else None
    return Observation(**vars(place), cause=cause.name.lower(), subject=subject, meets=meets, stack=tuple(stack))
