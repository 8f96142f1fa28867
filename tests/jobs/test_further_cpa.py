"""What CPA tries once the usual attempts have failed, and windows of several ranges."""

import numpy as np
import pytest
from support import KEY, random_bytes

import evelab
from evelab.algorithms.aes import SBOX, encrypt
from evelab.attacks.cpa.neighbour_sums import WIDTHS, NeighbourSums
from evelab.core.bits import BITS
from evelab.core.errors import InputError


def weight(values):
    return np.bitwise_count(values) - 4.0


def attacked(rng, leaks, plaintext, noise, *, has_pairs=False, **options):
    traces = leaks + rng.normal(0, noise, leaks.shape)
    data = evelab.TraceSet(traces, plaintext, ciphertext=encrypt(plaintext, KEY) if has_pairs else None)
    return evelab.run_cpa(evelab.Dataset(data), algorithm="aes", order=1, **options)


def test_neighbour_sums_equal_numpy(rng):
    traces = rng.integers(-100, 100, (5, 150)) + 30_000
    ends = {(start, min(start + size, 150)) for size in WIDTHS for start in range(0, 150 - size // 2, size // 2)}
    ordered = sorted(ends, key=lambda pair: (sum(pair), pair))
    expected = np.column_stack([(traces - traces[0])[:, start:stop].sum(axis=1) for start, stop in ordered])
    np.testing.assert_array_equal(NeighbourSums(traces)[1:4, 17:200], expected[1:4, 17:200])


def test_a_wide_faint_leak_is_found_in_sums(rng):
    plaintext = random_bytes(rng, 250, 16)
    result = attacked(rng, np.repeat(weight(SBOX[plaintext ^ KEY]), 32, axis=1), plaintext, 7)
    assert "sums of samples" in result.attempt.name
    assert result.cpa.guesses.tolist() == KEY.tolist()
    assert all(result.cpa.found)


def test_bits_whose_leaks_cancel_are_found_singly(rng):
    plaintext = random_bytes(rng, 250, 16)
    bits = BITS[SBOX[plaintext ^ KEY]].astype(float)
    result = attacked(rng, bits[:, :, 2] - bits[:, :, 5], plaintext, 0.2)
    assert "single bits" in result.attempt.name
    assert result.cpa.guesses.tolist() == KEY.tolist()


@pytest.mark.parametrize("sign", [1, -1])
def test_only_a_ciphertext_settles_the_sign_of_the_key_addition(rng, sign):
    plaintext = random_bytes(rng, 250, 16)
    leaks = sign * np.hstack([weight(plaintext), weight(plaintext ^ KEY)])
    assert attacked(rng, leaks, plaintext, 0.5, has_pairs=True).cpa.key.tolist() == KEY.tolist()
    unsettled = attacked(rng, leaks, plaintext, 0.5).cpa
    assert unsettled.guesses.tolist() == KEY.tolist()
    assert not any(unsettled.found)
    assert [part.ties for part in unsettled.bytes] == [(byte ^ 255,) for byte in KEY.tolist()]


@pytest.mark.parametrize("has_pairs", [False, True])
@pytest.mark.parametrize("leak", ["weight", "constant", "table"])
def test_no_further_attempt_finds_a_key_in_the_plaintext(rng, leak, has_pairs):
    plaintext = random_bytes(rng, 250, 16)
    values = {
        "weight": plaintext,
        "constant": plaintext ^ random_bytes(rng, 16),
        "table": random_bytes(rng, 256)[plaintext],
    }[leak]
    result = attacked(rng, np.repeat(weight(values), 2, axis=1), plaintext, 0.3, has_pairs=has_pairs)
    assert not any(result.cpa.found)


@pytest.fixture
def four_leaks(rng):
    """Byte i leaks at sample 10 + 20 i."""
    plaintext = random_bytes(rng, 250, 16)
    traces = rng.normal(size=(250, 80))
    traces[:, 10::20] += weight(SBOX[plaintext ^ KEY][:, :4])
    return evelab.TraceSet(traces, plaintext, KEY)


def test_samples_keep_their_numbers_in_a_window_of_several_ranges(four_leaks):
    four_leaks.traces[:, 25] = np.nan
    data = evelab.Dataset(four_leaks)
    result = evelab.run_cpa(data, byte=[0, 1, 2, 3], target="first-round", order=1, window=[(45, 60), (5, 20)])
    assert result.cpa.found == [True, False, True, False]
    assert [result.attempt.position(result.cpa.bytes[byte].sample) for byte in (0, 2)] == [[10], [50]]


def test_the_commands_take_several_ranges(four_leaks, cli):
    np.savez("four.npz", traces=four_leaks.traces, **four_leaks.fields)
    result = cli("evaluate", "four.npz", "--window", "5:20,45:60")
    assert {byte for finding in result["screen"] for byte in finding["leaking_bytes"]} == {0, 2}
    cli("convert", "four.npz", "cut.h5", "--window", "5:20,45:60")
    cut = np.asarray(evelab.open_dataset("cut.h5").profiling.traces)
    np.testing.assert_allclose(cut, four_leaks.traces[: len(cut), np.r_[5:20, 45:60]], atol=1e-5)
    assert "must be like" in cli.error("cpa", "four.npz", "--window", "5:20,45")


@pytest.mark.parametrize("window", [[], [(5, 20), (70, 90)], [(5, 20), (30, 30)], [(5, 20), 7]])
def test_a_bad_range_is_refused(four_leaks, window):
    with pytest.raises(InputError, match="window"):
        evelab.run_cpa(evelab.Dataset(four_leaks), window=window)


def test_order_two_is_left_out_where_no_pair_of_shares_could_show(rng):
    data = evelab.Dataset(evelab.TraceSet(rng.normal(size=(60, 100)), random_bytes(rng, 60, 16)))
    result = evelab.run_cpa(data, byte=0, target="first-round")
    assert not any("order 2" in name for name in result.tried)
    assert any("Left out attempts at order 2" in note for note in result.notes)
    assert "order 2" in evelab.run_cpa(data, byte=0, target="first-round", order=2).tried[0]


def test_a_mask_of_one_bit_falls_to_few_short_traces(rng):
    plaintext = random_bytes(rng, 100, 16)
    mask = 255 * rng.integers(0, 2, 100, np.uint8)
    traces = rng.normal(0, 0.1, (100, 30))
    traces[:, [3, 20]] += weight(np.column_stack([mask, SBOX[plaintext ^ KEY][:, 0] ^ mask]))
    result = evelab.run_cpa(evelab.Dataset(evelab.TraceSet(traces, plaintext)), byte=0, target="first-round")
    assert (result.attempt.order, result.cpa.found) == (2, [True])
