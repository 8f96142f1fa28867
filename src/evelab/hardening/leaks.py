"""All the leaks of an evaluation, also those that no model covers and that a plan therefore ignores."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from evelab.attacks.profiled.results import Evaluation
from evelab.evidence.findings import Finding
from evelab.tvla.confirmation import alike


@dataclass(frozen=True)
class CountedLeak:
    name: str
    byte: int | None
    traces: int
    """To disclosure."""
    traces_range: tuple[int, int | None] | None = None


def weakest_leak(*evaluations: Evaluation, offset: int = 0) -> CountedLeak | None:
    """The one that takes the fewest traces, by a model or by a finding's own attack.

    Args:
        offset: the number that their first sample has for the user.
    """
    leaks = (leak for evaluation in evaluations for leak in _counted(evaluation, offset))
    return min(leaks, key=lambda leak: leak.traces, default=None)


def unweakened(before: Evaluation, after: Evaluation, factor: float, offset: int) -> tuple[str, ...]:
    """The findings without a count whose z² the noise has divided by less than the root of the factor."""
    attacked = {(result.text, result.byte) for result in after.results}
    earlier = _findings(before, 0)
    names = []
    for finding in _findings(after, offset):
        if finding.traces_needed or is_covered(finding, attacked):
            continue
        same_value = [one for one in earlier if (one.variable, one.round) == (finding.variable, finding.round)]
        same_place = [one for one in same_value or earlier if alike(one, finding)]
        if max((one.z for one in same_place), default=0) ** 2 < factor**0.5 * finding.z**2:
            names.append(finding.test)
    return tuple(dict.fromkeys(names))


def is_covered(finding: Finding, modelled: set[tuple[str, int]]) -> bool:
    """Whether each of its bytes is among these texts and bytes."""
    target = finding.target
    return target is not None and all((target.field, byte) in modelled for byte in finding.leaking_bytes)


def _counted(evaluation: Evaluation, offset: int) -> Iterator[CountedLeak]:
    for result in sorted(evaluation.results, key=lambda result: -(result.perceived_information or 0)):
        if traces := result.traces_to_disclosure:
            name = f"{result.target}, byte {result.byte}"
            yield CountedLeak(name, result.byte, traces, result.traces_to_disclosure_range)
    for finding in _findings(evaluation, offset):
        if finding.traces_needed:
            yield CountedLeak(finding.test, next(iter(finding.leaking_bytes), None), finding.traces_needed)


def _findings(evaluation: Evaluation, offset: int) -> list[Finding]:
    """An attack without the key counts traces for the whole key, and so is left out."""
    return [
        replace(finding, sample_ranges=tuple((first + offset, last + offset) for first, last in finding.sample_ranges))
        for finding in evaluation.screen
        if not finding.is_attack
    ]
