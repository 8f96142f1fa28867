"""The figure is the best attack's: a faint leak hides no stronger one, and leaks without a model get a count too."""

import numpy as np
import pytest
from devices import BITS, NOISES, Rig, weight
from support import searched

import evelab
from evelab.algorithms.aes import SBOX
from evelab.search import plan, stages


def by_cpa(feature, predictions, right):
    """The traces from which plain CPA of (guesses, traces) predictions has a mean rank below 1."""
    rng = np.random.default_rng(0)
    for count in np.unique(np.geomspace(6, 1000, 40).astype(int)):
        ranks = []
        for rows in rng.integers(0, len(feature), (30, count)):
            guessed = predictions[:, rows] - predictions[:, rows].mean(axis=1, keepdims=True)
            scores = guessed @ feature[rows] / (np.linalg.norm(guessed, axis=1) + 1e-9)
            ranks.append((scores > scores[right]).sum())
        if np.mean(ranks) < 1:
            return count
    raise AssertionError


def guesses(rig, byte=0):
    return SBOX[rig.plaintext[:, byte] ^ np.arange(256, dtype=np.uint8)[:, None]]


def fewest(result):
    counts = [one.traces_to_disclosure for one in result.results] + [one.traces_needed for one in result.screen]
    return min(filter(None, counts))


def previous_block(rig):
    rig.leak(3, rig.after(1)[:, 0] ^ np.roll(rig.after(1)[:, 0], 1))
    return rig.traces[:, 3], weight(guesses(rig) ^ np.roll(guesses(rig), 1, axis=1))


def tall_peak_at_any_time(rig):
    rows = np.arange(rig.count)
    rig.traces[rows, rig.rng.integers(0, 15, rig.count)] -= 30 + weight(rig.after(1)[:, 0])
    rig.traces[rows, rig.rng.integers(15, 30, rig.count)] += 50
    return -rig.traces.min(axis=1), weight(guesses(rig))


def two_shares(rig):
    rig.leak_shares(rig.after(1)[:, 0])
    return -rig.traces[:, 0] * rig.traces[:, 20], weight(guesses(rig))


@pytest.mark.parametrize("leak", [previous_block, tall_peak_at_any_time, two_shares])
def test_beside_a_faint_leak_of_the_same_byte(leak):
    rig = Rig(0, 6000, noise=0.7)
    rig.add(35, 0.07 * weight(rig.after(1)[:, 0]))
    needed = by_cpa(*leak(rig), rig.key[0])
    assert needed / 4 < fewest(evelab.evaluate(rig.dataset(), runs=50)) < 2 * needed


def test_a_moving_peak_is_attacked_by_its_height_even_where_sums_show_it_well():
    rig = Rig(0, 6000, 32, noise=0.4)
    rig.traces[np.arange(rig.count), rig.rng.integers(0, 32, rig.count)] += 2 + weight(rig.after(1)[:, 0])
    rig.traces[np.arange(rig.count), rig.rng.integers(0, 32, rig.count)] -= 12
    needed = by_cpa(rig.traces.max(axis=1), weight(guesses(rig)), rig.key[0])
    assert fewest(evelab.evaluate(rig.dataset(), runs=50)) < 2 * needed


def test_a_distance_of_two_bytes_gets_a_count():
    rig = Rig(0)
    rig.leak(3, rig.after(1)[:, 2] ^ rig.after(1)[:, 7])
    result = evelab.evaluate(rig.dataset(), runs=50, join=False)
    given_the_other = by_cpa(rig.traces[:, 3], weight(guesses(rig, 2) ^ rig.after(1)[:, 7]), rig.key[2])
    assert given_the_other < result.screen[0].traces_needed < 5 * given_the_other
    assert f"finds bytes 2, 7 of its round key from about {result.screen[0].traces_needed} traces" in repr(result)
    joined = [one for one in evelab.evaluate(rig.dataset(), runs=50).results if one.joined]
    assert [(one.byte, one.recovered, one.leaks) for one in joined] == [(2, True, False), (7, True, False)]
    assert given_the_other < joined[0].traces_to_disclosure < 5 * given_the_other


def test_one_function_of_all_bytes_gets_a_count():
    rig = Rig(0)
    table = rig.rng.normal(size=256)
    rig.add(3, table[rig.before(1)] / 2)
    (finding,) = (one for one in evelab.evaluate(rig.dataset(), runs=10).screen if "function" in one.variable)
    knowing_it = by_cpa(rig.traces[:, 3], table[rig.plaintext[:, 0] ^ np.arange(256)[:, None]], rig.key[0])
    assert finding.leaking_bytes == tuple(range(16))
    assert knowing_it / 2 < finding.traces_needed < 3 * knowing_it


def test_the_lowest_order_comes_first_and_every_byte_is_named():
    rig = Rig(0, 6000)
    rig.recorded["masks"] = rig.leak_shares(rig.after(1)[:, :2])
    rig.leak_shares(rig.after(1)[:, 9] ^ 0x3C, 5, 25)
    rig.add(35, 0.12 * weight(rig.after(6)[:, 4]))
    result = evelab.evaluate(rig.dataset(), runs=10)
    assert "leaks at order 1: round 6, S-box output 4" in repr(result)
    assert {byte for finding in result.screen for byte in finding.leaking_bytes} == {0, 1, 9}


def test_a_loud_leak_is_named_once():
    rig = Rig(0, noise=0.2)
    rig.leak(3, rig.after(1)[:, 5:7])
    named = [one.variable for one in evelab.evaluate(rig.dataset(), runs=10).screen if not one.is_attack]
    assert sorted(named) == ["S-box output 5", "S-box output 6"]


def test_a_large_capture_is_searched_on_beside_a_leak_and_no_word_echoes_its_byte(monkeypatch):
    for module in (stages, plan):
        monkeypatch.setattr(module, "SMALL_VALUES", 50_000)
    rig = Rig(0, 20_000, noise=0.3)
    secret = rig.after(1)[:, 2]
    rig.recorded["masks"] = np.hstack([rig.leak_shares(secret), rig.leak_shares(secret, 15, 35)])
    rig.leak_shares(rig.after(1)[:, 9], 5, 25)
    result = evelab.run_leakage(rig.dataset())
    assert {byte for finding in result.search.findings for byte in finding.leaking_bytes} == {2, 9}
    assert "further leaks of under half the strength of the strongest" in result.not_tested


def test_a_leak_that_wide_sums_show_faintly_is_named_on_its_own_samples(monkeypatch):
    for module in (stages, plan):
        monkeypatch.setattr(module, "SMALL_VALUES", 50_000)
    rig = Rig(0, 8000, samples=110, noise=1.3)
    rig.leak_shares(rig.after(1)[:, 2], 10, 70)
    (finding,) = searched(rig.dataset()).findings
    assert (finding.variable, finding.samples) == ("S-box output 2", (10, 70))
    assert finding.correlation == pytest.approx(8**-0.5 * 2 / (2 + 1.3**2), abs=0.03)


def test_a_value_that_one_bit_shows_better_than_its_weight_is_named_once():
    rig = Rig(0)
    levels = BITS @ [0.3, 0.3, 0.3, 3, 0.3, 0.3, 0.3, 0.3]
    masks = rig.bytes(1)[:, 0]
    rig.add(0, levels[masks])
    rig.add(20, levels[masks ^ rig.after(1)[:, 9]])
    assert [(one.variable, one.method) for one in searched(rig.dataset()).findings] == [("S-box output 9", "bit 3")]


def test_the_weight_of_an_output_is_not_named_again_as_a_function_of_its_input():
    rig = Rig(1, samples=60, noise=0.5)
    rig.add(43, 0.17 * weight(rig.after(6)[:, 4]))
    assert [one.variable for one in searched(rig.dataset()).findings] == ["S-box output 4"]


@pytest.mark.parametrize("noise", ["white", "hum"])
def test_long_traces_are_searched_for_a_lower_order_in_sums(monkeypatch, noise):
    monkeypatch.setattr(stages, "SMALL_VALUES", 50_000)
    monkeypatch.setattr(stages, "WORK_SAMPLES", 20)
    rig = Rig(0, samples=60, noise=0.5)
    rig.leak_shares(rig.after(1)[:, 2])
    rig.add(43, 0.3 * weight(rig.after(6)[:, 4]))
    NOISES[noise](rig)
    evidence = searched(rig.dataset()).evidence
    assert [(one.round, one.variable, one.sample_ranges) for one in evidence.findings] == [
        (1, "S-box output 2", ((0, 0), (20, 20))),
        (6, "S-box output 4", ((42, 44),)),
    ]
    assert "further leaks of order 1 in single samples (3 at a time were summed)" in evidence.not_tested
