"""Which values of the outer rounds get a model: those asked for, and those that the search found."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.targets import Target, TargetLike
from evelab.attacks.profiled.compared_models import ComparedModel
from evelab.evidence.findings import Finding
from evelab.preparation.capture import Capture
from evelab.search.question import Bytes, chosen_bytes, default_target
from evelab.search.result import Search


@dataclass(frozen=True, eq=False)
class ModelledPart:
    byte: int
    targets: Sequence[Target]
    """Of one text. Validation chooses among them."""
    findings: Sequence[Finding] = ()

    def of_target(self, target: Target | None) -> "ModelledPart":
        """With only the findings of that target."""
        return replace(self, findings=[finding for finding in self.findings if finding.target is target])

    def found_ranges(self, *, with_masks: bool) -> list[tuple[int, int]]:
        usable = [finding for finding in self.findings if with_masks or not finding.used_masks]
        return [burst for finding in usable for burst in finding.ranges_of(self.byte)]


def value_of(
    byte: int, target: Target, algorithm: Algorithm, findings: Sequence[Finding] = (), *, exactly: bool = False
) -> ModelledPart:
    """
    Args:
        exactly: keep this target, whatever was found of the byte.
    """
    related = [
        finding
        for finding in findings
        if finding.target and finding.target.field == target.field and byte in finding.leaking_bytes
    ]
    found = list(dict.fromkeys(finding.target for finding in related if finding.target))
    if found and not exactly:
        return ModelledPart(byte, [other for other in found if not other.linear] or found, related)
    # Hardware leaks the last round's transition, and software its value.
    both = algorithm.targets("last-round", "last-round-value")
    return ModelledPart(byte, both if target is both[0] else [target], related)


def _with_what_was_found(
    found: Search, target: Target, key_bytes: Sequence[int], fields: Sequence[str], *, labelled: bool, asked: bool
) -> list[ModelledPart]:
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
        target = found.algorithm.target("first-round") if other.field == "plaintext" else findings[0].target or other
    wanted = {(target.field, byte): target for byte in key_bytes}
    for finding in findings:
        assert finding.target is not None
        for byte in finding.leaking_bytes:
            wanted.setdefault((finding.target.field, byte), finding.target)
    exactly = asked and (target.is_custom or target not in found.algorithm.targets("first-round", "last-round"))
    order = sorted(wanted, key=lambda pair: (pair[0] != target.field, pair[1] not in key_bytes, pair[1]))
    return [value_of(byte, wanted[field, byte], found.algorithm, findings, exactly=exactly) for field, byte in order]


def chosen_values(
    capture: Capture, found: Search, models: Sequence[ComparedModel], byte: Bytes, target: TargetLike | None
) -> list[ModelledPart]:
    sets = [part.data for part in capture.sets]
    origins = [compared.model.origin for compared in models if compared.trained]
    named: TargetLike | None = target or next((origin.built_in_target for origin in origins), None)
    chosen = default_target(named, sets[0], found.algorithm)
    available = min(part.byte_count(chosen) for part in sets)
    fitted_on = sorted({place for compared in models for place in compared.model.by_byte()})
    labelled = sets[0].labelled_byte(chosen) if byte is None and not fitted_on else None
    key_bytes = chosen_bytes(fitted_on if byte is None and fitted_on else byte, available, labelled)
    if origins:  # a fitted model knows one value only
        return [value_of(place, chosen, found.algorithm, found.findings, exactly=True) for place in key_bytes]
    fields = [name for name in sets[0].fields if all(name in part.fields for part in sets)]
    values = _with_what_was_found(
        found, chosen, key_bytes, fields, labelled=labelled is not None, asked=target is not None
    )
    asked = None if byte is None else set(key_bytes)
    return [value for value in values if asked is None or value.byte in asked]
