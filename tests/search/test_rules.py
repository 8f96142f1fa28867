"""Devices that each need one rule of the search, and get another answer without it."""

import numpy as np
import pytest
from devices import BITS, NOISES, Rig, weight
from scipy import signal, stats
from small_ciphers import PRESENT, PRESENT_SBOX, PresentRig, nibbles

import evelab
from evelab.algorithms import aes
from evelab.preparation.capture import prepare
from evelab.search.question import Question, question_of
from evelab.search.search import search
from evelab.search.stages import Stage

VALUES = np.arange(256)


def centred(values):
    return values - values.mean()


def add_spikes(rig, share, height):
    signs = rig.rng.choice([-height, height], rig.traces.shape)
    rig.traces += np.where(rig.rng.random(rig.traces.shape) < share, signs, 0)


def a_comparator_on_the_texts_bits(rig):
    rig.add(0, 4 * np.sign(centred(BITS @ rig.rng.uniform(0.2, 2, 8)))[rig.plaintext])


def four_comparators_whose_sum_looks_odd(rig):
    for sample in range(4):
        rig.add(sample, 6 * np.sign(centred(BITS @ rig.rng.normal(size=8)))[rig.plaintext[:, 0]])


def a_weight_that_is_slightly_uneven(rig):
    rig.add(0, (3 * weight(VALUES) + rig.rng.normal(0, 0.7, 256))[rig.plaintext])


def a_silent_bit_where_the_key_has_its_only_one(rig):
    rig.key = (1 << rig.rng.integers(0, 8, 16)).astype(np.uint8)
    rig.leak(0, rig.plaintext & ~rig.key)


def that_bit_with_a_trace_of_the_other_sign(rig):
    a_silent_bit_where_the_key_has_its_only_one(rig)
    rig.add(0, -0.015 * weight(rig.plaintext & rig.key))


def the_last_text_still_on_the_bus(rig):
    rig.add(0, 2 * weight(rig.plaintext) + 0.5 * weight(np.roll(rig.plaintext, 1, axis=0)))


def a_counting_byte_under_drift(rig):
    rig.plaintext[:, 0] = np.arange(rig.count) // 3 % 256
    rig.add(0, np.outer(np.cumsum(rig.rng.normal(0, 0.5, rig.count)), rig.rng.normal(size=40)))


@pytest.mark.parametrize(
    "build",
    [
        a_comparator_on_the_texts_bits,
        four_comparators_whose_sum_looks_odd,
        a_weight_that_is_slightly_uneven,
        a_silent_bit_where_the_key_has_its_only_one,
        that_bit_with_a_trace_of_the_other_sign,
        the_last_text_still_on_the_bus,
        a_counting_byte_under_drift,
    ],
)
def test_a_clean_device_passes(build):
    rig = Rig(0)
    build(rig)
    rig.show_texts()
    assert evelab.run_leakage(rig.dataset()).verdict == "no-leak-found"


def causes(rig):
    return [doubt.cause for doubt in evelab.run_leakage(rig.dataset(), bit=0).doubts]


def findings(rig):
    return evelab.run_leakage(rig.dataset(), bit=0).search.findings


def test_spikes_are_no_leak_of_the_masks():
    rig = Rig(0, 1600, 300)
    rig.recorded["masks"] = rig.bytes(18)
    add_spikes(rig, 0.01, 8)
    assert "unexplained-masks" not in causes(rig)


def test_classes_of_a_trace_or_two_are_no_odd_leak():
    rig = Rig(0, 400, 300)
    rig.leak(0, rig.plaintext)
    assert causes(rig) == ["too-few-inputs"]


def test_a_table_of_the_only_byte_that_varies_is_noticed_by_its_repeats():
    rig = Rig(0, 300)
    rig.plaintext[:, 1:] = 0
    rig.add(0, 3 * rig.rng.normal(size=256)[rig.plaintext[:, 0]])
    assert "public-or-key" in causes(rig)


def test_shares_are_found_among_spikes():
    rig = Rig(0)
    rig.leak_shares(rig.after(1)[:, 2])
    add_spikes(rig, 0.03, 40)
    assert [finding.variable for finding in findings(rig)] == ["S-box output 2"]


def test_shares_are_found_behind_a_louder_pair_of_the_text():
    rig = Rig(0, 20_000, noise=0.2)
    bit = rig.bytes(1)[:, 0] & 1
    table = 0.12 * (weight(aes.SBOX[VALUES ^ rig.key[2]]) - 4) + rig.rng.normal(size=256)
    rig.add(3, 2.0 * bit)
    rig.add(9, 3 * (2.0 * bit - 1) * table[rig.plaintext[:, 2]])
    mask = rig.bytes(1)[:, 0]
    rig.add(20, 0.08 * weight(mask))
    rig.add(30, 0.08 * weight(mask ^ rig.after(1)[:, 2]))
    assert findings(rig)[0].samples == (20, 30)


def test_bytes_in_neighbouring_samples_are_no_word():
    rig = Rig(0)
    rig.add(8, 0.3 * weight(rig.after(1)[:, :4]))
    assert {finding.variable for finding in findings(rig)} == {f"S-box output {byte}" for byte in range(4)}


def test_a_masked_word_is_named_before_its_bytes():
    rig = Rig(0, 20_000, noise=0.3)
    masks = rig.bytes(4)
    rig.add(2, weight(masks).sum(axis=1))
    rig.add(20, weight(masks ^ rig.after(1)[:, :4]).sum(axis=1))
    assert findings(rig)[0].variable == "S-box output 0 to 3"


def test_a_leak_over_most_of_the_trace_is_located_under_hum():
    rig = Rig(0)
    rig.add(4, np.outer(weight(rig.after(1)[:, 3]), np.ones(34)))
    NOISES["hum"](rig)
    assert findings(rig)[0].sample_ranges == ((4, 37),)


def searched(rig, target=None):
    """By the search alone, so that no later step makes up for it."""
    capture = prepare(rig.dataset(), align=False)
    return search(capture, question_of(None, target, capture.algorithm), 0).decision


def variables(rig):
    return [finding.variable for finding in searched(rig).findings]


def nibble_tables(rig):
    """An ordinary leak that is far from linear."""
    low, high = rig.rng.normal(0, 3, (2, 16))
    return low[VALUES & 15] + high[VALUES >> 4]


def spikes_in_classes_of_a_few_traces():
    rig = Rig(0, 700, 200)
    add_spikes(rig, 0.006, 30)
    return rig


def twelve_equal_bytes_under_a_key_of_zeros():
    rig = Rig(1)
    rig.plaintext[:, :12] = rig.plaintext[:, :1]
    rig.key[:] = 0
    return rig


def zeros_of_the_text_under_keys_with_many_zeros():
    rig = Rig(0, samples=16)
    rig.key = rig.bytes() & rig.bytes() & rig.bytes()
    rig.add(0, 10.0 * (rig.plaintext == 0))
    return rig


def a_loud_leak_of_the_text_that_matches_its_own_row():
    rig = Rig(0, 15_000, 16)
    rig.add(0, (weight(rig.plaintext) - 4) ** 2)
    return rig


def slopes_that_point_at_the_key_and_explain_little():
    rig = Rig(1, samples=16)
    table = nibble_tables(rig)
    rig.key[3] = ((BITS - 0.5).T @ table < 0) @ (1 << np.arange(8))
    rig.add(0, table[rig.plaintext])
    return rig


def a_peak_at_the_key_that_explains_little():
    rig = Rig(1, samples=16)
    table = nibble_tables(rig)
    linear = np.column_stack([BITS, np.ones(256)])
    rest = table - linear @ np.linalg.lstsq(linear, table)[0]
    rig.key[:] = np.argsort(-np.abs(rest))[rig.rng.integers(0, 2, 16)]
    rig.add(0, table[rig.plaintext])
    return rig


@pytest.mark.parametrize(
    "device",
    [
        spikes_in_classes_of_a_few_traces,
        twelve_equal_bytes_under_a_key_of_zeros,
        zeros_of_the_text_under_keys_with_many_zeros,
        a_loud_leak_of_the_text_that_matches_its_own_row,
        slopes_that_point_at_the_key_and_explain_little,
        a_peak_at_the_key_that_explains_little,
    ],
)
def test_the_search_finds_nothing_and_has_no_doubt(device):
    rig = device()
    rig.show_texts()
    decision = searched(rig)
    assert (decision.findings, decision.doubts) == ([], [])


def test_with_few_traces_the_texts_bits_do_not_absorb_a_leak():
    rig = Rig(0, 250, noise=0.3)
    rig.leak(0, np.hstack([rig.plaintext, rig.ciphertext]))
    rig.leak(3, rig.after(5)[:, 7])
    assert variables(rig) == ["S-box output 7"]


def test_a_faint_leak_is_found_beside_loud_tables_of_its_text():
    rig = Rig(1, 30_000)
    rig.add(0, 5 * rig.rng.normal(size=(256, 8))[rig.plaintext[:, 0]])
    rig.add(35, 0.042 * weight(rig.after(1)[:, 0]))
    assert variables(rig) == ["S-box output 0"]


def test_three_shares_are_found_in_the_quiet_samples_of_a_short_trace():
    rig = Rig(0, 30_000, 60, noise=0.3)
    rig.traces[:, 6:] *= 10
    masks = rig.bytes(2)
    rig.leak(3, np.column_stack([masks, rig.after(1)[:, 8] ^ masks[:, 0] ^ masks[:, 1]]))
    assert variables(rig) == ["S-box output 8"]


def test_the_luck_of_one_table_does_not_count_again_in_each_part_under_equal_subkeys():
    rig = PresentRig(0)
    rig.key[:] = 0
    tables = stats.zscore(rig.rng.normal(size=(20_000, 16)), axis=1)
    luckiest = tables[(tables @ weight(PRESENT_SBOX)).argmax()]
    rig.add(0, luckiest[nibbles(rig.plaintext)])
    assert searched(rig, PRESENT).verdict == "inconclusive"


def test_one_masked_nibble_is_a_doubt():
    rig = PresentRig(0, noise=1.2)
    mask = rig.bytes(1)[:, 0] & 15
    rig.leak(0, mask)
    rig.leak(20, mask ^ rig.substituted[:, 3])
    assert searched(rig, PRESENT).doubts[0].cause == "public-or-key"


def test_a_weight_of_nibbles_that_is_slightly_uneven_is_no_doubt():
    rig = PresentRig(0, 8000)
    rig.add(0, (3 * weight(VALUES[:16]) + rig.rng.normal(0, 0.5, 16))[nibbles(rig.plaintext)])
    assert [doubt.cause for doubt in searched(rig, PRESENT).doubts] == ["unconfirmed-key"]


@pytest.mark.parametrize(("gain", "traces"), [(4, 1200), (0, 1300)])
def test_a_glance_at_raw_traces_ends_the_search_only_if_it_shows_a_leak(monkeypatch, gain, traces):
    monkeypatch.setattr("evelab.search.search.GLANCED_SAMPLES", 8)
    rig = Rig(0, 1300, 100)
    rig.add(50, gain * weight(rig.after(1)[:, 3]))
    rig.leak(70, rig.after(5)[:, 3])
    found = search(prepare(rig.dataset()), Question(), 0)
    assert (found.traces, [finding.round for finding in found.findings]) == (traces, [1 if gain else 5])


@pytest.mark.parametrize("seed", [0, 1])
def test_decoys_whose_value_is_never_zero_say_nothing_about_chance(seed):
    rig = Rig(seed, 2000, 8)
    rig.plaintext[:, :14] = 0
    rig.plaintext[:, 15] &= 15
    rig.add(0, rig.rng.normal(0, 2, (16, 4))[rig.plaintext[:, 15]])
    assert searched(rig).findings == []


@pytest.mark.parametrize("traces", [400, 600])
def test_triples_of_short_traces_are_always_tested(traces):
    evidence = search(prepare(Rig(0, traces, 20).dataset()), Question(), 0).evidence
    assert Stage.TRIPLES.covers in evidence.tested
    assert not any(Stage.TRIPLES.covers in line for line in evidence.not_tested)


def test_triples_of_long_traces_are_left_out_where_no_pass_is_possible_and_the_result_says_so():
    evidence = search(prepare(Rig(0, 400, 70).dataset()), Question(), 0).evidence
    assert Stage.TRIPLES.covers not in evidence.tested
    assert any(Stage.TRIPLES.covers in line for line in evidence.not_tested)


def leak_three_shares(rig, value, masks, gain):
    for sample, share in ((3, masks[0]), (7, masks[1]), (12, value ^ masks[0] ^ masks[1])):
        rig.add(sample, gain * weight(share))


def test_three_shares_under_poor_masks_are_found_in_a_few_short_traces():
    rig = Rig(0, 300, 16)
    leak_three_shares(rig, rig.after(1)[:, 2], 255 * (rig.bytes(2).T & 1), 1)
    assert [(one.variable, one.order) for one in searched(rig).findings] == [("S-box output 2", 3)]


@pytest.mark.parametrize("round", [1, 10])
def test_one_bit_in_three_shares_is_found(round):
    rig = Rig(round, 1500, 16)
    state = rig.after(1) if round == 1 else rig.before(10)
    leak_three_shares(rig, state[:, 2] >> 5 & 1, rig.bytes(2).T & 1, 4)
    assert [(one.round, one.order, one.samples) for one in searched(rig).findings] == [(round, 3, (3, 7, 12))]


def test_two_shares_in_coloured_noise_are_found_from_few_traces_a_sample():
    rig = Rig(0, 1400, 300, noise=0.1)
    rig.traces += signal.lfilter([0.2], [1, -0.98], rig.rng.normal(size=(1400, 600)))[:, 300:]
    mask = rig.bytes(1)
    rig.add(100, 0.3 * weight(mask))
    rig.add(220, 0.3 * weight(mask ^ rig.after(1)[:, 2:3]))
    (finding,) = search(prepare(rig.dataset()), Question([2]), 0).findings
    assert (finding.variable, finding.samples) == ("S-box output 2", (100, 220))
