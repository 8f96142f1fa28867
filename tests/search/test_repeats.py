"""Inputs that repeat show any dependence, without a list of values and without the key."""

import hashlib

import numpy as np
import pytest
from devices import NOISES, ODD_LEAKS, ORDINARY_LEAKS, Rig, clean_device, weight
from small_ciphers import DesRig
from support import searched

import evelab


def unlisted(rig):
    """A byte that hangs on the text and the key, and is in no cipher's graph."""
    inputs = np.hstack([rig.plaintext, np.broadcast_to(rig.key, rig.plaintext.shape)])
    return np.array([hashlib.sha256(row.tobytes()).digest()[0] for row in inputs], np.uint8)


def three_shares(rig):
    masks = rig.bytes(2)
    rig.add(5, 2 * weight(np.column_stack([masks, unlisted(rig) ^ masks[:, 0] ^ masks[:, 1]]) & 7))


def carrier(rig):
    phase = rig.rng.uniform(0, 2 * np.pi, (rig.count, 1))
    rig.add(0, (0.2 + 0.05 * weight(unlisted(rig)))[:, None] * np.cos(0.9 * np.arange(32) + phase))


LEAKS = {
    "its weight": lambda rig: rig.add(5, 0.2 * weight(unlisted(rig))),
    "beneath the plaintext's": lambda rig: rig.add(5, weight(unlisted(rig)) + weight(rig.plaintext[:, 9])),
    "two shares": lambda rig: rig.leak_shares(unlisted(rig) & 15 | unlisted(rig) << 4),
    "three shares": three_shares,
    "a carrier": carrier,
}


def planned(leak=None, *, vary_key=False, seed=0, traces=6000):
    rig = Rig(seed, traces, 32)
    rig.repeat_inputs(vary_key=vary_key)
    if leak:
        leak(rig)
    rig.show_texts()
    return rig


def causes(result):
    return [doubt.cause for doubt in result.doubts]


@pytest.mark.parametrize("name", LEAKS)
def test_under_one_key_it_is_a_doubt_and_needs_no_key(name):
    rig = planned(LEAKS[name])
    rig.recorded["key"] = None
    assert "public-or-key" in causes(evelab.run_leakage(rig.dataset()))


@pytest.mark.parametrize("name", ["its weight", "two shares"])
def test_a_plan_that_varies_the_key_proves_it(name):
    result = evelab.run_leakage(planned(LEAKS[name], vary_key=True).dataset())
    assert result.verdict == "leaks"
    assert result.search.findings[0].variable == "a value that depends on the key"


def test_what_keeps_the_last_blocks_value_shows_when_an_input_comes_twice():
    rig = planned(lambda rig: rig.leak(5, unlisted(rig) ^ np.roll(unlisted(rig), 1)))
    rig.recorded["key"] = None
    assert "twice in a row" in " ".join(doubt.reason for doubt in evelab.run_leakage(rig.dataset()).doubts)


@pytest.mark.parametrize("leak", ["a table", "tables everywhere", "a masked table"])
def test_an_odd_leak_of_the_texts_proves_nothing(leak):
    rig = planned(lambda rig: ODD_LEAKS[leak](rig, 1.0), vary_key=True, traces=2000)
    assert evelab.run_leakage(rig.dataset()).verdict == "inconclusive"


@pytest.mark.parametrize("gain", [1, 4])
def test_odd_leaks_of_both_texts_in_one_sample_prove_nothing(gain):
    table = np.random.default_rng(1).normal(size=256)
    rig = planned(vary_key=True, traces=2000)
    rig.add(5, gain * table[rig.plaintext[:, 0]] + table[rig.ciphertext[:, 0]])
    assert evelab.run_leakage(rig.dataset()).verdict == "inconclusive"


def test_an_alignment_that_the_texts_steer_proves_nothing():
    _, _, pulses_in_smooth_noise, _ = clean_device(20_039)
    assert searched(pulses_in_smooth_noise).findings == []
    assert evelab.evaluate(pulses_in_smooth_noise, align=False, runs=1).verdict == "no-leak-found"


def test_a_leak_is_proved_through_jitter():
    rig = Rig(0, 3000, 200)
    rig.repeat_inputs(vary_key=True)
    rig.add(100, 0.3 * weight(unlisted(rig)))
    rig.traces += 5 * rig.rng.normal(size=200)
    rig.traces = np.array([np.roll(trace, rig.rng.integers(-10, 10)) for trace in rig.traces])
    (finding,) = searched(rig.dataset()).findings
    assert finding.aligned


def test_a_text_that_often_comes_before_is_not_taken_for_a_leak_of_the_previous_one():
    rig = planned(lambda rig: ORDINARY_LEAKS["serial line"](rig, 4), vary_key=True, traces=2000)
    assert evelab.run_leakage(rig.dataset()).verdict == "no-leak-found"


@pytest.mark.parametrize(("index", "leak"), list(enumerate(ORDINARY_LEAKS)))
def test_an_ordinary_leak_of_the_texts_passes_without_the_key(index, leak):
    rig = planned(lambda rig: ORDINARY_LEAKS[leak](rig, 2.0), seed=index, traces=2000)
    list(NOISES.values())[index % len(NOISES)](rig)
    rig.recorded["key"] = None
    result = evelab.evaluate(rig.dataset()).to_dict()
    assert (result["verdict"], result["scope"], result["results"]) == ("no-leak-found", "any-dependence", [])


def test_another_cipher_can_pass():
    rig = planned(traces=1200)
    rig.recorded["ciphertext"] = rig.ciphertext[:, ::-1] ^ 0x11
    assert evelab.evaluate(rig.dataset(), runs=1).scope == "any-dependence"


def test_random_inputs_pass_for_the_listed_values_and_point_to_the_plan():
    rig = Rig(0, 1000, 8)
    rig.show_texts()
    result = evelab.evaluate(rig.dataset(), runs=1).to_dict()
    assert result["scope"] == "listed-values"
    assert "evelab plan" in result["summary"]


def test_each_input_twice_is_tested_but_gives_no_wider_scope():
    rig = Rig(0, 3000, 8)
    rig.plaintext = rig.plaintext[rig.rng.permutation(rig.count) // 2]
    rig.show_texts()
    assert evelab.run_leakage(rig.dataset()).to_dict()["scope"] == "listed-values"
    rig.leak(5, unlisted(rig))
    assert "public-or-key" in causes(evelab.run_leakage(rig.dataset()))


def test_fixed_inputs_that_each_have_their_own_time_are_not_compared():
    rig = Rig(0, 3000, 8)
    rig.plaintext[::2] = rig.plaintext[1::2][np.arange(1500) // 50]
    rig.add(0, np.outer(np.sin(np.arange(rig.count) / 30), np.ones(8)))
    rig.show_texts()
    assert "resemble each other" not in repr(evelab.run_leakage(rig.dataset()))


def test_the_previous_ciphertext_is_public_where_a_plan_repeats_it():
    rig = planned(lambda rig: rig.leak(0, np.roll(rig.ciphertext, 1, axis=0)), vary_key=True, traces=3000)
    assert evelab.run_leakage(rig.dataset()).verdict == "no-leak-found"


@pytest.mark.parametrize("vary_key", [False, True])
def test_a_loud_distance_to_the_previous_texts_passes(vary_key):
    rig = planned(lambda rig: ORDINARY_LEAKS["the previous block's texts"](rig, 3), vary_key=vary_key, traces=2000)
    NOISES["filtered"](rig)
    assert evelab.run_leakage(rig.dataset()).verdict == "no-leak-found"


def test_a_leak_of_the_text_in_every_sample_hides_no_shares():
    rig = planned(LEAKS["two shares"])
    rig.add(0, 2 * weight(np.hstack([rig.plaintext, rig.ciphertext])))
    assert "public-or-key" in causes(evelab.run_leakage(rig.dataset()))


def test_the_key_addition_is_no_ordinary_leak_of_the_text():
    rig = planned(lambda rig: rig.leak(0, rig.before(1)), traces=2000)
    rig.recorded["key"] = None
    assert "with both signs" in repr(evelab.run_leakage(rig.dataset()))


def test_fixed_inputs_give_cpa_no_other_key_of_des():
    rig = DesRig(0, 3000, 20)
    rig.plaintext = evelab.plan(rig.count, rig.key, algorithm="des", seed=0).plaintext
    rig.leak(0, np.hstack([rig.plaintext, rig.ciphertext]))
    assert evelab.run_leakage(rig.dataset()).verdict == "no-leak-found"
