"""A control: a capture from the same bench with the protection off, which shows that the bench can see a leak."""

from dataclasses import replace
from itertools import compress

from evelab.attacks.cpa.stated_key import with_cpa
from evelab.core.parallel import thread_map
from evelab.core.progress import Progress
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.verdict import LEVEL, Evidence
from evelab.preparation.capture import Capture, prepare
from evelab.preparation.sets import keyed
from evelab.search.question import Question
from evelab.search.result import Search
from evelab.search.search import search
from evelab.statistics.streaming import locally
from evelab.traces.dataset import Dataset, TraceSet
from evelab.traces.timing import require_one_rate
from evelab.tvla.between_groups import between_groups
from evelab.tvla.groups import fixed_key, fixed_text
from evelab.tvla.t_tests import TTestOptions


def require_same_bench(data: Dataset, control: Dataset | None) -> None:
    if control is not None:
        require_one_rate("a capture and its control", data.timing.sampling_rate, control.timing.sampling_rate)


def with_control(
    found: Search,
    capture: Capture,
    control: Dataset | None,
    algorithm: str | None,
    question: Question,
    progress: Progress,
) -> Search:
    """
    Args:
        algorithm: as the user named it.
    """
    if control is None or found.findings:
        return found

    def labelled(task: str, fraction: float) -> None:
        progress(f"The control. {task}", fraction)

    # Without the protection, the control has another course in time.
    steps = replace(capture.dataset.steps, align_on=None, align_to=None)
    other = prepare(replace(_with_key(control, capture.dataset), steps=steps), algorithm)
    asked = Question(target=question.target if found.algorithm.is_custom else None)
    shown = with_cpa(search(other, asked, 0, labelled), other, asked, labelled)
    wrong_keys = [doubt for doubt in shown.decision.doubts if doubt.cause is Cause.WRONG_KEY]
    gives_another_key = any(not doubt.of_values for doubt in wrong_keys)
    if not (shown.findings or gives_another_key or _groups_differ(other, labelled)):
        reason = f"the control, {control.name}, shows no leak either; check the probe, and that its protection is off"
        return found.adding(Evidence(doubts=(Doubt(Cause.NO_CONTROL, reason),)))
    answered = {Cause.NO_CONTROL}
    is_of_values = _confirms_its_key(other, shown, question)
    if is_of_values and not wrong_keys and _is_logged_alike(capture, other) and shown.algorithm == found.algorithm:
        answered.add(Cause.UNCONFIRMED_KEY)
    return found.adding(Evidence(tested=(f"the control, {control.name}, which leaks",), controlled=frozenset(answered)))


def _confirms_its_key(control: Capture, shown: Search, question: Question) -> bool:
    """By its texts; by a leak two rounds past its text, which hangs on the whole key; or by one of every part."""
    algorithm = shown.algorithm
    if not algorithm.is_custom:
        has_inputs = control.sets[0].data.plaintext is not None
        far = range(3, algorithm.rounds + 1) if has_inputs else range(1, algorithm.rounds - 1)
        if control.identification.key_confirmed or any(finding.round in far for finding in shown.findings):
            return True
    leaking = {part for finding in shown.findings for part in finding.leaking_bytes}
    return leaking >= set(question.key_bytes or range(algorithm.parts))


def _groups_differ(capture: Capture, progress: Progress) -> bool:
    """For a control that is a fixed input among random ones, and needs no key."""
    data = capture.sets[0].data
    if (grouping := fixed_text(data) or fixed_key(data)) is None:
        return False
    options = TTestOptions([1], False, LEVEL, None, locally, progress)
    return any(test.differs for test in between_groups(capture, 1, grouping, options, thread_map).tests)


def _with_key(control: Dataset, data: Dataset) -> Dataset:
    """One without a key is tried under the capture's, and so may confirm it."""
    if control.profiling.key is not None or (key := data.profiling.fixed_key) is None:
        return control
    return replace(control, profiling=TraceSet(control.profiling.traces, key=key.tobytes(), **control.profiling.fields))


def _is_logged_alike(capture: Capture, control: Capture) -> bool:
    """Whether the control has the capture's mode and keys. Rare keys were not typed, so it need not have those."""
    if capture.design is None or control.identification.conventions != capture.identification.conventions:
        return False
    ours, theirs = (
        [key.tobytes() for part in keyed([cleaned.data for cleaned in one.sets]) for key in part.fields["key"]]
        for one in (capture, control)
    )
    return set(compress(ours, ~capture.design.has_rare_key)) <= set(theirs)
