"""Everything that a command may try, with its share of the 0.1% and of the work."""

from dataclasses import dataclass
from enum import Enum, unique

from evelab.evidence.verdict import LEVEL

SMALL_VALUES = 5_000_000
"""Up to so many traces × samples, no stage needs to hurry."""
WORK_A_VALUE = 35_000
WORK_SAMPLES = 7000
"""The work on products, and all work beside a known leak, grows with the capture up to so many samples a trace."""
LEAST_WORK = 3e11
TWO_SHARES = 8**-0.5
"""The correlation of a byte's weight with the product of its two shares' weights, if there is no noise."""


@unique
class Stage(Enum):
    """What it covers; its share of the false alarms; and its work, in multiples of `LEAST_WORK` multiplications.

    A stage without a share can raise only doubts, or only prepares a model. One without work is never cut short.
    """

    TEXT_LIKE = "values that look like a text under one key", 0.05, 0
    OUTER_ROUNDS = "the outer rounds, on single samples", 0.075, 0
    RECORDED_MASKS = "two shares under a recorded mask", 0.05, 0
    INNER_ROUNDS = "the inner rounds, on single samples", 0.075, 0
    ONE_FUNCTION = "any one function of all outer S-boxes' inputs, on single samples", 0.02, 0
    DISTANCES = "the distances between any values that are alive together", 0.01, 0.06
    PREVIOUS_BLOCK = "the previous block's values, and the distances to them", 0.01, 0.04
    WINDOWS = "the outer S-boxes, in windows of the traces", 0.01, 0
    FEW_KEYS = "any difference between keys that come in random order", 0.01, 0
    PERIODIC = "the outer rounds, on the spectrum, products summed at one lag, and each trace's extremes", 0.01, 0
    USUAL_PAIRS = "the outer S-boxes' usual targets, on pairs of samples", 0.125, 0.75
    OUTER_PAIRS = "the other values of the outer rounds, on pairs of samples", 0.05, 0.35
    ONE_FUNCTION_PAIRS = "any one function of all outer S-boxes' inputs, on pairs of samples", 0.01, 0.001
    UNUSUAL_PAIRS = "inner rounds, single bits and distant bytes, on pairs of samples", 0.025, 0.1
    TRIPLES = "the outer S-boxes, on triples of samples", 0.025, 0.15
    OTHER_DIRECTION = "the outer rounds of the opposite direction", 0.025, 0.02
    OTHER_ROWS = "the texts of other rows", 0, 0.02
    REPEATS = "any dependence on the input, through the inputs that repeat", 0.02, 0
    LABELS = "the labels", 0.05, 0
    CPA = "CPA without the key", 0.1, 0.001
    MODELS = "the models' predictions", 0.1, 0
    MODEL_SHARES = "the shares that recorded masks could make", 0, 0.2
    MODEL_PAIRS = "the samples of shares that were not recorded", 0, 10
    T_TESTS = "t-tests", 0.15, 0

    def __init__(self, covers: str, share: float, work: float) -> None:
        self.covers = covers
        self.share = share
        self.work = work * LEAST_WORK

    @property
    def level(self) -> float:
        """Its chance of a false alarm."""
        return LEVEL * self.share


@dataclass(frozen=True)
class Size:
    """Of what is searched."""

    traces: int
    samples: int

    @property
    def is_small(self) -> bool:
        return self.traces * self.samples <= SMALL_VALUES

    @property
    def summed_beside_a_leak(self) -> int:
        return 1 if self.is_small else -(-self.samples // WORK_SAMPLES)

    def work(self, stage: Stage) -> float:
        """The multiplications that a stage of the search may spend."""
        if self.is_small:
            return LEAST_WORK
        return stage.work * max(WORK_A_VALUE * self.traces * min(self.samples, WORK_SAMPLES) / LEAST_WORK, 1)
