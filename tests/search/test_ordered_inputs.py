"""Inputs of which some part changes only slowly, so that a drift could pass for its leak."""

import numpy as np
import pytest
from devices import Rig, weight
from support import searched

import evelab
from evelab.evidence.checks import key_doubts
from evelab.evidence.decoys import are_many
from evelab.preparation.capture import prepare
from evelab.preparation.design import Design


def counter(rig):
    rig.plaintext[:] = rig.plaintext[0]
    rig.plaintext[:, 14:] = np.arange(rig.count).astype(">u2")[:, None].view(np.uint8)


def one_byte_at_a_time(rig):
    varying = np.arange(rig.count)[:, None] * 4 // rig.count == np.arange(16)
    rig.plaintext = np.where(varying, rig.plaintext, rig.plaintext[0])


def a_counter_under_three_keys_in_turn(rig):
    counter(rig)
    rig.key = rig.bytes()[np.arange(rig.count) * 3 // rig.count]


def drifting(seed, inputs):
    rig = Rig(seed, 1500, 20)
    inputs(rig)
    rig.add(0, 4 * weight(rig.plaintext))
    rig.add(16, np.cumsum(rig.rng.normal(0, 0.2, (rig.count, 4)), axis=0))
    return rig


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("inputs", [counter, one_byte_at_a_time, a_counter_under_three_keys_in_turn])
def test_a_drift_is_no_leak_of_what_changes_slowly(inputs, seed):
    assert evelab.run_leakage(drifting(seed, inputs).dataset()).verdict == "inconclusive"


def test_a_counters_fast_byte_is_still_convicted():
    rig = drifting(0, counter)
    rig.leak(3, rig.after(1)[:, 15])
    assert searched(rig.dataset()).findings[0].variable == "S-box output 15"


def test_a_leak_that_is_taken_out_with_the_drift_leaves_a_doubt():
    rig = Rig(0, 60_000, 4)
    rig.plaintext[:, 0] = rig.plaintext[np.arange(rig.count) // 40, 0]
    assert [doubt.cause for doubt in key_doubts(prepare(rig.dataset()), None, is_custom=False)] == ["drift"]


def test_epochs_follow_long_runs_of_inputs_and_are_never_short(rng):
    texts = rng.integers(0, 256, (600, 400), np.uint8)
    assert not Design.of_rows(24_000, texts.repeat(40, axis=0), None).epochs.any()
    texts[:, 3] = np.arange(600) // 200
    np.testing.assert_array_equal(np.diff(Design.of_rows(600, texts, None).epochs).nonzero(), [[199, 399]])
    one_byte_each = np.where(rng.integers(400, size=(600, 1)) == np.arange(400), texts, 0)
    assert np.ptp(Design.of_rows(600, one_byte_each, None).epochs) == 0


def test_decoys_that_often_repeat_the_key_are_few():
    assert are_many(np.repeat([0.0, 1.0], [97, 3]), 1000)
    assert not are_many(np.repeat([0.0, 1.0], [55, 45]), 1000)


@pytest.mark.parametrize("seed", [6, 9, 10])
def test_a_table_of_a_byte_with_few_values_is_no_leak_of_what_hangs_on_it(seed):
    rig = Rig(seed, 2000, 8)
    rig.plaintext[:, :14] = 0
    rig.plaintext[:, 15] &= 15
    rig.add(0, rig.rng.normal(0, 2, (16, 4))[rig.plaintext[:, 15]])
    assert evelab.run_leakage(rig.dataset()).verdict == "inconclusive"


def test_a_spike_at_one_value_of_a_byte_is_no_zero_of_the_next_round():
    rig = Rig(0, 4000, 8)
    rig.plaintext[:, :14] = 0
    rig.add(0, 8.0 * (rig.before(2)[:, 0] == 0))
    assert np.ptp(rig.plaintext[rig.before(2)[:, 0] == 0, 15]) == 0
    assert evelab.run_leakage(rig.dataset()).verdict == "inconclusive"
