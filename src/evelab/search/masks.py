"""Shares under recorded masks: a value leaks if a mask does, and the value XOR that mask does too."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evelab.algorithms.candidates import Candidate
from evelab.algorithms.masking import distinct_masks, masked
from evelab.algorithms.variable import column
from evelab.core.words import numbered
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.findings import Finding
from evelab.evidence.tails import normal_scores
from evelab.preparation.executions import Executions
from evelab.search.explain import Explanation
from evelab.search.features import Features
from evelab.search.first_order import first_order_hits
from evelab.search.hits import Hit, classes_z
from evelab.search.hypotheses import ANY_FUNCTION, EVERY_MODEL, ZERO
from evelab.search.judging import Budget, Judge
from evelab.search.scan import Scan
from evelab.search.stages import TWO_SHARES

MOST_MASKS = 96


class RecordedShares:
    """
    Args:
        features, samples: at all widths and at the finest, with a row for each execution.
        executions: with `masks`.
    """

    def __init__(self, features: Features, samples: Features, executions: Executions, level: float, seed: int) -> None:
        self._scan = Scan(features)
        self._executions = executions
        self._level = level
        self._explanation = Explanation(samples, executions)
        self._judge = Judge(executions, self._explanation, seed)
        masks = [_mask(index) for index in distinct_masks(executions.fields["masks"])]
        threshold = Budget(level, len(EVERY_MODEL) * len(masks), features.count).threshold
        self._leaking: dict[Candidate, Hit] = {}
        for hit in sorted(first_order_hits(self._scan, executions, masks, np.inf), key=lambda hit: -hit.z):
            if hit.candidate not in self._leaking and self._is_clear(hit, threshold):
                self._leaking[hit.candidate] = hit

    def _is_clear(self, hit: Hit, threshold: float) -> bool:
        """A mask needs no decoys, but a test of its classes needs a normal feature."""
        if hit.z <= threshold or hit.hypothesis.leakage is ZERO:
            return False
        if hit.hypothesis.leakage is not ANY_FUNCTION:
            return True
        return classes_z(hit.hypothesis.predict(self._executions.values), normal_scores(hit.observed())) > threshold

    def findings(self, candidates: Sequence[Candidate], *, in_detail: bool) -> list[Finding]:
        """
        Args:
            in_detail: test the masked values' bits and classes too, which on long traces costs several times as much.
        """
        secrets = [candidate for candidate in candidates if candidate.in_detail and candidate.key_parts]
        # Under one key, the masked input of the first S-box is the masked text.
        secrets = [one for one in secrets if not one.variable.is_linear or self._executions.key_varies(one.variable)]
        shares: dict[Candidate | None, tuple[Candidate, Candidate]] = {
            replace(secret, variable=masked(secret.variable, [mask.variable]), in_detail=in_detail): (secret, mask)
            for mask in list(self._leaking)[:MOST_MASKS]
            for secret in secrets
        }
        budget = Budget(self._level, len(shares) * (len(EVERY_MODEL) if in_detail else 1), self._scan.count)
        hits = first_order_hits(self._scan, self._executions, list(filter(None, shares)), budget.threshold)
        found = self._judge(hits, budget, pool=False).findings
        return [self._with_mask(finding, *shares[finding.candidate]) for finding in found]

    def _with_mask(self, share: Finding, secret: Candidate, mask: Candidate) -> Finding:
        first, second = sorted((self._explanation.finding(self._leaking[mask], 1), share), key=lambda one: one.samples)
        return replace(
            share,
            candidate=secret,
            order=2,
            samples=first.samples + second.samples,
            sample_ranges=first.sample_ranges + second.sample_ranges,
            method=f"both shares under recorded {mask.name}",
            rare=False,
            used_masks=True,
            correlation=TWO_SHARES * first.correlation * second.correlation,
            feature=None,
        )

    def doubts(self) -> tuple[Doubt, ...]:
        """For when there is no finding."""
        columns = [mask.place for mask in self._leaking if mask.place is not None]
        reason = (
            f"the recorded {numbered('mask', columns)} {'leaks' if len(columns) == 1 else 'leak'}, but no masked "
            "value is explained; the device may shuffle, or use more shares or another masking"
        )
        return (Doubt(Cause.UNEXPLAINED_MASKS, reason),) if columns else ()


def _mask(index: int) -> Candidate:
    return Candidate(column("masks", index), "mask", str(index), None, "masks", in_detail=True, place=index)
