"""What the stages of the search share, on one view of the traces."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy import special

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.candidates import Candidate, Priority
from evelab.core.arrays import IndexArray
from evelab.core.memory import give_back_memory
from evelab.evidence.findings import Finding
from evelab.evidence.verdict import Evidence
from evelab.preparation.design import FEWEST_INPUTS, Design
from evelab.preparation.executions import Executions
from evelab.search.hits import ample_rows
from evelab.search.judging import Budget
from evelab.search.public_leaks import PublicLeak
from evelab.search.question import Question
from evelab.search.reading import Reading
from evelab.search.result import Search
from evelab.search.stages import SMALL_VALUES, TWO_SHARES, Size, Stage
from evelab.search.sweeps import Sweeps
from evelab.traces.dataset import TraceSet

MOST_KEPT_INPUTS = 200_000
AMPLE_Z = 15
"""Half of it passes a threshold."""
THRESHOLD_MARGIN = 1.18
"""The decoys' own noise, and the shortlist of products, in effect raise a threshold by less than this."""


@dataclass(frozen=True)
class SearchOptions:
    question: Question
    share: float = 1.0
    """The part of each stage's level that this view may spend."""
    either_direction: bool = False
    """Whether nothing tells if the device encrypts or decrypts."""
    seed: int = 0
    feeds_back: bool = False
    """Whether the mode makes what one block sends the next block's input."""
    masks_last: bool = False
    """Whether recorded masks are used only where nothing is found without them."""


class SearchPlan:
    """
    Args:
        sets: with their keys and a text.
        reading: of those. The texts' own leaks are taken out of it.
    """

    def __init__(
        self, sets: Sequence[TraceSet], reading: Reading, design: Design, algorithm: Algorithm, options: SearchOptions
    ) -> None:
        self.sets = sets
        self.algorithm = algorithm
        self.options = options
        self.sweeps = Sweeps(reading, Executions.of(sets, algorithm, design), options.seed, [])
        self.size = Size(sum(map(len, sets)), reading.length)
        """It stays that of the whole capture, so that a part of it is not searched more widely."""
        self.testable = [one for one in self.inputs.candidates() if is_testable(one, self.inputs)]
        self.candidates = list(filter(self.is_asked, self.testable))
        self._weakest: dict[int, float] = {}
        self.public: dict[int, PublicLeak] = {}
        self.known: Sequence[Finding] = ()
        self._parts: dict[tuple[int, int], Sweeps] = {(len(self.inputs), 1): self.sweeps}

    def beside(self, known: Sequence[Finding], *, on_samples: bool, for_any_value: bool = False) -> "SearchPlan":
        """For the search after a leak. Of a large capture, it takes the inputs that show one of half the strength.

        Args:
            on_samples: and not on products, which choose their own resolutions.
            for_any_value: and not only for those that could give a count.
        """
        plan = copy(self)
        plan.known = () if for_any_value else known
        plan.sweeps = self._part(self._ample_inputs(known), self.size.summed_beside_a_leak if on_samples else 1)
        return plan

    def release(self) -> None:
        """What a scan has derived takes as much memory as the traces do, and is soon computed again."""
        if len(self.inputs) > MOST_KEPT_INPUTS:
            self.sweeps.release()
            give_back_memory()

    def left_out_beside(self, known: Sequence[Finding]) -> Iterator[str]:
        yield "shares that could give no quicker attack than the leak that was found"
        if len(self._ample_inputs(known)) < len(self.inputs):
            yield "further leaks of under half the strength of the strongest"
        if (summed := self.size.summed_beside_a_leak) > 1:
            yield f"further leaks of order 1 in single samples ({summed * self.width} at a time were summed)"

    def _ample_inputs(self, known: Sequence[Finding]) -> IndexArray:
        inputs = len(self.inputs)
        strongest = max((finding.correlation for finding in known if finding.leaking_bytes), default=0)
        affordable = SMALL_VALUES / self.size.samples
        return ample_rows(inputs, min(strongest, AMPLE_Z / affordable**0.5) * inputs**0.5, AMPLE_Z)

    def _part(self, inputs: IndexArray, width: int) -> Sweeps:
        """All traces of some evenly spaced inputs, as sums of so many features."""
        if (size := (len(inputs), width)) not in self._parts:
            if width > 1:
                self._parts[size] = self._part(inputs, 1).pooled(width)
            else:
                self._parts[size] = self.sweeps.of_rows(np.flatnonzero(np.isin(self.sweeps.repeats.numbers, inputs)))
        return self._parts[size]

    @property
    def inputs(self) -> Executions:
        return self.sweeps.inputs

    @property
    def width(self) -> int:
        return self.sweeps.reading.width

    @property
    def has_few_traces(self) -> bool:
        """Too few for a pass, and for three shares of a byte to show even without noise. Two barely do."""
        return len(self.sweeps.traces) < FEWEST_INPUTS

    def is_asked(self, candidate: Candidate) -> bool:
        return self.options.question.covers(candidate, self.algorithm)

    def may_add(self, candidate: Candidate, most: float = TWO_SHARES) -> bool:
        """Whether features that correlate with it by at most so much could show more of it than is known."""
        loud = [one for one in self.known if one.round == candidate.round and one.correlation >= most]
        return not any(part in one.leaking_bytes for one in loud for part in candidate.key_parts)

    def result(self, evidence: Evidence) -> Search:
        nonlinear = frozenset(self.text_byte(index) for index, leak in self.public.items() if leak.nonlinear)
        if not self.algorithm.target("first-round").is_text_byte:
            nonlinear = frozenset()
        weakest = {} if evidence.findings else self._weakest
        return Search(self.algorithm, evidence, len(self.sweeps.traces), weakest, nonlinear)

    def level(self, stage: Stage) -> float:
        return stage.level * self.options.share

    def of(self, *priorities: Priority) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.priority in priorities]

    def text_byte(self, index: int) -> tuple[str, int]:
        """The field and the place of a row of `Executions.texts`."""
        is_output, byte = divmod(index, self.inputs.fields["plaintext"].shape[1])
        return self.algorithm.target("last-round" if is_output else "first-round").field, byte

    def key_varies(self, candidate: Candidate) -> bool:
        return self.inputs.key_varies(candidate.variable)

    def note_weakest(self, order: int, budget: Budget) -> None:
        """It is claimed only where it was measured to hold: for many guesses, and texts of a hundred values or more."""
        inputs = self.inputs
        correlation = (budget.threshold * THRESHOLD_MARGIN + special.ndtri(0.9)) / len(inputs) ** 0.5
        both_ends = self.options.question.target is None and inputs.is_whole
        if both_ends and self.algorithm.target("first-round").has_many_guesses and correlation < 0.5:
            collisions = [np.square(np.bincount(byte) / len(byte)).sum() for byte in inputs.texts]
            if max(collisions) < 0.01:
                self._weakest[order] = float(correlation)

    def blind_spots(self) -> Iterator[str]:
        is_custom = self.algorithm.is_custom
        if self.width > 1:
            yield f"single samples (the capture is so large that {self.width} at a time were summed)"
        if not self.inputs.is_whole and not is_custom:
            known = min(self.inputs.fields[name].shape[1] for name in ("plaintext", "key"))
            yield f"anything past the first S-boxes, since only {known} of the bytes of the input and the key are known"
        if not self.inputs.design.keys_vary:
            yield "leaks of the key schedule, which need keys that vary"
        if any(one.has_few_guesses and not self.key_varies(one) for one in self.candidates):
            yield "a leak in only a few parts that is shaped like a text's own, which needs keys that vary"
        if is_custom:
            yield "four shares"
        else:
            yield "four shares, three outside the outer rounds, and two of inner values other than the S-boxes'"


def is_testable(candidate: Candidate, inputs: Executions) -> bool:
    """Under one key, a value of the key alone is a constant, and only a linear byte can be told from the text."""
    variable = candidate.variable
    if variable.is_key or (variable.is_linear and candidate.text is None):
        return inputs.key_varies(variable)
    return not variable.is_public


def covered(stage: Stage) -> Evidence:
    return Evidence(tested=(stage.covers,))
