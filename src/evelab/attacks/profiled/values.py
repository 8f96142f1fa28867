"""Which values of the outer rounds get a model: those asked for, and those that the search found."""

from collections.abc import Sequence
from dataclasses import dataclass

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.targets import Target
from evelab.evidence.findings import Finding, Search


@dataclass(frozen=True, eq=False)
class Value:
    byte: int
    targets: Sequence[Target]
    """Of one text. Validation chooses among them."""
    findings: Sequence[Finding] = ()

    def found_ranges(self, *, with_masks: bool) -> list[tuple[int, int]]:
        usable = [finding for finding in self.findings if with_masks or not finding.used_masks]
        return [burst for finding in usable for burst in finding.ranges_of(self.byte)]


def value_of(
    byte: int, target: Target, algorithm: Algorithm, findings: Sequence[Finding] = (), *, exactly: bool = False
) -> Value:
    """
    Args:
        exactly: keep this target, whatever was found of the byte.
    """
    related = [
        finding
        for finding in findings
        if finding.target and finding.target.field == target.field and byte in finding.leaking_bytes
    ]
    found = list(dict.fromkeys(_modelled(finding, algorithm) for finding in related))
    if found and not exactly:
        return Value(byte, [other for other in found if not other.linear] or found, related)
    # Hardware leaks the last round's transition, and software its value.
    both = algorithm.targets("last-round", "last-round-value")
    return Value(byte, both if target is both[0] else [target], related)


def _modelled(finding: Finding, algorithm: Algorithm) -> Target:
    assert finding.target is not None
    if finding.rare and finding.target.linear:  # one value stands out on either side of the S-box
        return algorithm.target("first-round" if finding.target.field == "plaintext" else "last-round-value")
    return finding.target


def values_to_model(
    found: Search, target: Target, key_bytes: Sequence[int], fields: Sequence[str], *, labelled: bool, asked: bool
) -> list[Value]:
    """
    Args:
        target, key_bytes: what the user, the labels or the default name.
        fields: the texts that the data has.
        labelled: whether the labels chose the byte.
        asked: whether the user chose the target.
    """
    findings = [finding for finding in found.findings if finding.target and finding.target.field in fields]
    by_field = {finding.target.field: finding.target for finding in findings if finding.target}
    if by_field and target.field not in by_field and not (labelled or asked):
        (other,) = by_field.values()
        target = (
            found.algorithm.target("first-round")
            if other.field == "plaintext"
            else _modelled(findings[0], found.algorithm)
        )
    wanted = {(target.field, byte): target for byte in key_bytes}
    for finding in findings:
        assert finding.target is not None
        for byte in finding.leaking_bytes:
            wanted.setdefault((finding.target.field, byte), finding.target)
    exactly = asked and (target.is_custom or target not in found.algorithm.targets("first-round", "last-round"))
    order = sorted(wanted, key=lambda pair: (pair[0] != target.field, pair[1] not in key_bytes, pair[1]))
    return [value_of(byte, wanted[field, byte], found.algorithm, findings, exactly=exactly) for field, byte in order]
