"""Where no groups are given: t-tests on each bit of the target."""

from collections.abc import Container, Sequence

import numpy as np

from evelab.algorithms.targets import Target
from evelab.core.errors import InputError
from evelab.preparation.capture import Capture
from evelab.search.result import Search
from evelab.traces.dataset import TraceSet
from evelab.tvla.between_groups import GroupTests
from evelab.tvla.groups import Grouping
from evelab.tvla.t_tests import TTestOptions, run_t_tests


def between_bits(
    capture: Capture,
    data: TraceSet,
    target: Target,
    key_bytes: Sequence[int],
    bit: int | None,
    found: Search,
    options: TTestOptions,
) -> GroupTests:
    aligned = capture.framings[0].alignment is not None
    if data.key is None and bit is None:
        note = "No t-test ran, since no text or key is fixed; give the groups with --groups or --against."
        return GroupTests([], aligned, [note])
    round = found.algorithm.round_of(target)
    leaking = {byte for finding in found.findings if finding.round == round for byte in finding.leaking_bytes}
    groupings = _bit_groupings(data, target, key_bytes, bit, leaking)
    if bit is not None and not groupings:
        return GroupTests([], aligned, [f"No t-test ran, since bit {bit} of {target.name} does not divide the traces."])
    return GroupTests(run_t_tests(data.traces, groupings, options), aligned, [])


def _bit_groupings(
    data: TraceSet, target: Target, key_bytes: Sequence[int], bit: int | None, found: Container[int]
) -> list[Grouping]:
    if bit is not None and not 0 <= bit < 8:
        raise InputError(f"bit must be from 0 to 7, not {bit}")
    groupings = []
    for byte in key_bytes:
        hypotheses = data.hypotheses(target, byte)
        secret = hypotheses.secret()
        for place in range(8) if bit is None else [bit]:
            if 2 <= np.count_nonzero(groups := secret >> place & 1) <= len(data) - 2:
                groupings.append(
                    Grouping(f"{target.name} byte {byte}, bit {place}", groups, hypotheses, place, byte in found)
                )
    return groupings
