"""The t-tests of two given groups, and what they leave open. They need no key."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from evelab.core.parallel import Mapper
from evelab.evidence.checks import ENOUGH_TRACES
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.verdict import Evidence
from evelab.preparation.capture import Capture
from evelab.search.stages import Stage
from evelab.tvla.explaining import with_text_explanations
from evelab.tvla.groups import Grouping
from evelab.tvla.results import TTest
from evelab.tvla.t_tests import MOST_PAIRED, TTestOptions, run_t_tests
from evelab.tvla.views import GroupView, views_of

FEWEST_IN_A_GROUP = 30
MEASURED_APART = Doubt(
    Cause.DRIFT,
    "the groups differ, but they were measured apart, and any change of the set-up between them would do that; "
    "interleave them at random, or repeat the difference with --confirm. If they are one capture that was split "
    "afterwards, say so with --interleaved",
)


@dataclass(frozen=True)
class GroupTests:
    tests: list[TTest]
    aligned: bool
    notes: list[str]


def between_groups(
    capture: Capture, sets: int, grouping: Grouping, options: TTestOptions, mapper: Mapper
) -> GroupTests:
    """The tests of the first view in which the groups differ, or else of the traces as captured."""
    views = views_of(capture, sets, grouping, mapper)
    options = replace(options, level=options.level / len(views))
    results = []
    for view in views:
        tests = run_t_tests(view.traces(capture, sets).traces, [view.grouping(grouping)], options)
        results.append((tests, view))
        if any(test.differs for test in tests):
            quiet = view.quiet
            tests = with_text_explanations(
                tests, quiet.traces(capture, sets), quiet.grouping(grouping).groups, capture.algorithm
            )
            break
    else:
        tests, view = max(
            results, key=lambda result: (result[1].framing.alignment is None, result[1].weights is not None)
        )
    return GroupTests(tests, view.framing.alignment is not None, list(_view_notes(view, tests)))


def _view_notes(view: GroupView, tests: Sequence[TTest]) -> Iterator[str]:
    if view.left_out:
        yield f"The t-tests left out {view.left_out:,} of the traces: glitches, with samples far out of range."
    if view.weighed_down:
        yield f"The t-tests weighed down {view.weighed_down:,} of the traces, which are far noisier than the others."
    if view.weights is not None and not any(test.differs for test in tests):
        yield "They found no leak with all traces as they are either."


def evidence_of(tests: Sequence[TTest]) -> Evidence:
    doubts = (MEASURED_APART,) if any(test.differs and test.apart for test in tests) else ()
    return Evidence(doubts=doubts, tests=tuple(tests), tested=(Stage.T_TESTS.covers,) if tests else ())


def limits_of(tests: Sequence[TTest], orders: Sequence[int], *, beside_search: bool) -> Evidence:
    not_tested = []
    if not beside_search:
        shares = "three or more shares" if tests[-1].of_pairs else "shares"
        not_tested.append(f"{shares} that leak at different times")
        not_tested.append(f"t-tests of orders other than {named_orders(orders)}")
    if (width := tests[-1].width) > 1:
        not_tested.append(f"pairs of single samples, since past {MOST_PAIRED:,} of them sums of {width} are paired")
    return Evidence(doubts=tuple(_too_few(tests[0].sizes)), not_tested=tuple(not_tested), compares_groups=True)


def named_orders(orders: Sequence[int]) -> str:
    *lower, highest = map(str, orders)
    return " and ".join(filter(None, [", ".join(lower), highest]))


def _too_few(sizes: tuple[int, int]) -> Iterator[Doubt]:
    if sum(sizes) < ENOUGH_TRACES:
        yield Doubt(Cause.TOO_FEW_INPUTS, f"there are only {sum(sizes)} traces to test on")
    elif min(sizes) < FEWEST_IN_A_GROUP:
        reason = f"one group has only {min(sizes)} traces, and a pass needs {FEWEST_IN_A_GROUP}"
        yield Doubt(Cause.TOO_FEW_INPUTS, reason)
