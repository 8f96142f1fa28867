"""Scanning one view of the traces for some hypotheses, and judging the hits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from evelab.algorithms.alive import Meeting
from evelab.algorithms.candidates import Candidate
from evelab.core.arrays import ByteArray, IndexArray
from evelab.evidence.verdict import Evidence
from evelab.preparation.executions import Executions
from evelab.search.distances import distance_hits, hypothesis_count
from evelab.search.explain import Explanation
from evelab.search.features import Features
from evelab.search.first_order import first_order_hits
from evelab.search.hits import Hit
from evelab.search.hypotheses import WEIGHT, ZERO, Hypothesis, hypotheses_of, leakages_of
from evelab.search.judging import Budget, Judge
from evelab.search.masks import RecordedShares
from evelab.search.odd_shapes import odd_leaks
from evelab.search.pointing import hints_of_products, hints_of_samples, judge_hints
from evelab.search.product_hits import product_hits
from evelab.search.products import Products, Resolutions
from evelab.search.public_leaks import PublicLeak, public_leaks, without_linear_part
from evelab.search.reading import Reading
from evelab.search.scan import Scan


class Sweeps:
    """
    Args:
        reading: with a row for each of `traces`.
        named: the hits that have been named so far. New ones are added.
    """

    def __init__(self, reading: Reading, traces: Executions, seed: int, named: list[Hit]) -> None:
        self.reading = reading
        self.traces = traces
        self.inputs = traces.distinct()
        self.repeats = traces.design.repeats
        self._seed = seed
        self._named = named

    def of_rows(self, rows: IndexArray | slice) -> "Sweeps":
        return Sweeps(self.reading.of_rows(rows), self.traces.take(rows), self._seed, self._named)

    def pooled(self, width: int) -> "Sweeps":
        return Sweeps(self.reading.pooled(width), self.traces, self._seed, self._named)

    @cached_property
    def scan(self) -> Scan:
        """With a row for each input."""
        return Scan(self.reading.features.averaged(self.repeats))

    @cached_property
    def resolutions(self) -> Resolutions:
        return Resolutions(self.reading.samples)

    def _judge(self, inputs: Executions) -> Judge:
        explanation = Explanation(self.reading.samples, inputs, self.repeats, self.reading.with_common_noise)
        if inputs is self.inputs:
            explanation.named = self._named
        return Judge(inputs, explanation, self._seed)

    def text_like(self, candidates: Sequence[Candidate], level: float) -> Evidence:
        """At order 1. It must come before the texts' leaks are taken out."""
        hypotheses = hypotheses_of(candidates, self.inputs, WEIGHT, ZERO)
        hypotheses = [hypothesis for hypothesis in hypotheses if not hypothesis.has_decoys(self.inputs)]
        hints = hints_of_samples(self.scan, self.inputs, hypotheses) if hypotheses else []
        budget = Budget(level, len(hypotheses), self.scan.count)
        return judge_hints(hints, budget, self._judge(self.inputs).explanation)

    def odd_leaks(self, candidates: Sequence[Candidate]) -> dict[Candidate, int]:
        """This too must come before the texts' leaks are taken out."""
        return odd_leaks(self.scan.features, self.inputs, candidates)

    def remove_public_leaks(self, text_bytes: Sequence[int]) -> dict[int, PublicLeak]:
        """Returns how each of these bytes of `Executions.texts` leaked."""
        features = self.reading.features
        if self.inputs.design.is_one_byte:
            # The output is then a function of that byte, and repeats are the only measure of the noise.
            text_bytes = [byte for byte in text_bytes if byte < self.inputs.fields["plaintext"].shape[1]]
            leaks = public_leaks(Scan(features), self.traces.texts[text_bytes])
        else:
            leaks = public_leaks(self.scan, self.inputs.texts[text_bytes])
        cleared = without_linear_part(features, self.traces.texts[text_bytes], leaks, self.repeats)
        if cleared is not features:
            self.reading = replace(self.reading, features=cleared)
            vars(self).pop("scan", None)
        return dict(zip(text_bytes, leaks, strict=True))

    def first_order(
        self, inputs: Executions, candidates: Sequence[Candidate], level: float, derived: Features | None = None
    ) -> tuple[Evidence, Budget]:
        """
        Args:
            inputs: one for each distinct input.
            derived: what to scan in place of the samples and their sums.
        """
        scan = self.scan if derived is None else Scan(derived.averaged(self.repeats))
        candidates = [candidate for candidate in candidates if Hypothesis(candidate).has_decoys(inputs)]
        budget = Budget(level, sum(len(leakages_of(one, inputs)) for one in candidates), scan.count)
        hits = first_order_hits(scan, inputs, candidates, budget.threshold)
        return self._judge(inputs)([hit for hit in hits if hit.hypothesis.has_decoys(inputs)], budget), budget

    def distances(self, meetings: Sequence[Meeting], level: float, is_asked: Callable[[Candidate], bool]) -> Evidence:
        budget = Budget(2 * level, hypothesis_count(meetings), self.scan.count)  # none of it goes to pools
        hits = distance_hits(self.scan, self.inputs, meetings, budget.threshold)
        hits = [hit for hit in hits if is_asked(hit.candidate) and hit.hypothesis.has_decoys(self.inputs)]
        return self._judge(self.inputs)(hits, budget, pool=False)

    def shares(self, masks: ByteArray, level: float) -> RecordedShares:
        """
        Args:
            masks: those of the first so many traces.
        """
        rows = slice(len(masks))
        reading = self.reading.of_rows(rows)
        executions = self.traces.take(rows)
        executions = replace(executions, fields={**executions.fields, "masks": masks})
        return RecordedShares(reading.features, reading.samples, executions, level, self._seed)

    def products(
        self, inputs: Executions, hypotheses: Sequence[Hypothesis], views: Sequence[Products], level: float
    ) -> tuple[Evidence, Budget]:
        judge = self._judge(inputs)
        # The text-like hypotheses are judged apart, on the other half.
        budget = Budget(level / 2, len(hypotheses), sum(products.count for products in views))
        hits = [hit for products in views for hit in product_hits(products, inputs, self.repeats, hypotheses)]
        evidence = judge([hit for hit in hits if hit.hypothesis.has_decoys(inputs)], budget)
        hints = hints_of_products([hit for hit in hits if not hit.hypothesis.has_decoys(inputs)], inputs, budget)
        return evidence + judge_hints(hints, budget, judge.explanation), budget
