"""Leaks of values that no short list holds, and of values that show only in some rows or at no fixed time."""

import numpy as np
import pytest
from devices import BITS, INPUTS, SHIFT, Rig, gf_product, weight
from scipy import signal
from small_ciphers import DesRig
from support import searched

import evelab
from evelab.algorithms import aes

DEVICES = {}


def device(name, order=1, **options):
    """Registers a device with a part of what must be named first, by its value or by its method."""
    return lambda build: DEVICES.setdefault(build.__name__, (build, options, name, order))


def other_basis(rig, values):
    """As a tower field's."""
    images = rig.rng.permutation(np.arange(1, 256))[:8]
    return np.bitwise_xor.reduce(BITS * images, axis=1).astype(np.uint8)[values]


@device("sum of column 2")
def a_column_sum_in_a_middle_round(rig):
    rig.leak(3, np.bitwise_xor.reduce(rig.after(6)[:, SHIFT][:, 8:12], axis=1))


@device("sum of a column without byte 3")
def three_bytes_of_a_column(rig):
    rig.leak(3, np.bitwise_xor.reduce(rig.after(1)[:, SHIFT][:, :3], axis=1))


@device("sum of column 1", 2)
def a_masked_column_sum(rig):
    rig.leak_shares(np.bitwise_xor.reduce(rig.after(1)[:, SHIFT][:, 4:8], axis=1))


@device("distance between S-box output and next S-box input 2 and 13")
def one_register_for_two_rounds(rig):
    rig.leak(9, rig.after(4)[:, 2] ^ rig.before(5)[:, 13])


@device("distance between S-box output and input 3 and 12")
def an_output_overwrites_a_plaintext_byte(rig):
    rig.leak(9, rig.after(1)[:, 3] ^ rig.plaintext[:, 12])


@device("distance to the previous block's S-box output 0 to 15", noise=15)
def a_pipeline_stage_holds_the_last_block(rig):
    rig.add(9, weight(rig.after(7) ^ np.roll(rig.after(7), 1, axis=0)).sum(axis=1))


@device("distance between S-box output and previous block's output 5")
def the_last_ciphertext_is_overwritten(rig):
    rig.leak(9, (rig.after(1) ^ np.roll(rig.ciphertext, 1, axis=0))[:, 5])


@device("previous block's S-box output 0 and 15")
def a_loop_begins_where_the_last_one_ended(rig):
    rig.leak(9, rig.after(1)[:, 0] ^ np.roll(rig.after(1)[:, 15], 1))


@device("distance to the previous block's S-box input 4", 2)
def a_masked_register_holds_the_last_block(rig):
    rig.leak_shares(rig.before(10)[:, 4] ^ np.roll(rig.before(10)[:, 4], 1))


@device("summed over all rounds", noise=120, key_length=32)
def a_slow_sensor(rig):
    rig.add(9, sum(weight(rig.after(round)).sum(axis=1) for round in range(1, 15)))


@device("key schedule's S-box output", key_length=24)
def a_look_up_of_the_key_schedule(rig):
    rig.key = rig.bytes(24)
    rig.leak(9, aes.SBOX[rig.key[:, 22]])


@device("distance between round key bytes 3 and 9")
def key_bytes_on_one_bus(rig):
    rig.key = rig.bytes()
    rig.leak(9, rig.round_keys[6][:, 3] ^ rig.round_keys[6][:, 9])


@device("3 classes of keys")
def three_keys_and_a_hash_of_them(rig):
    which = rig.rng.integers(0, 3, rig.count)
    rig.key = rig.bytes()[which]
    rig.add(9, 0.4 * which)


@device("5 classes of keys", 2)
def five_masked_keys(rig):
    keys = rig.bytes()[:5]
    keys[:, 7] = [0x01, 0x33, 0xF7, 0x80, 0x3F]
    rig.key = keys[rig.rng.integers(0, 5, rig.count)]
    rig.leak_shares(other_basis(rig, rig.key[:, 7]))


@device("in about the traces", traces=12_000)
def a_generator_sticks_at_one_value(rig):
    masks = rig.bytes(1)
    masks[7000:7300] = 0x5C
    rig.leak(9, rig.after(1)[:, 4:5] ^ masks)


@device("in about the traces", traces=6000)
def a_generator_sticks_where_the_key_no_longer_varies(rig):
    INPUTS["random profiling keys"](rig)
    masks = rig.bytes(1)
    masks[5000:5300] = 0
    rig.plaintext[5100:5160:5, 4] = rig.key[-1, 4] ^ aes.SBOX.argmin()
    rig.leak(9, rig.after(1)[:, 4:5] ^ masks)
    rig.traces[5100:5160:5, 20] += 4


@device("at a lag of 20", 2, noise=1.5, traces=8000)
def shuffled_shares_of_the_last_round(rig):
    rig.leak_shares(rig.rng.permuted(rig.before(10), axis=1))


@device("at a lag of 9", 2, samples=120, noise=0.4, traces=8000)
def delayed_shares(rig):
    rows, times, mask = np.arange(rig.count), rig.rng.integers(0, 110, rig.count), rig.bytes(1)[:, 0]
    rig.traces[rows, times] += weight(mask) - 4
    rig.traces[rows, times + 9] += weight(mask ^ rig.after(1)[:, 6]) - 4


@device("the spectrum at 0.37", 2, samples=100)
def a_faint_carrier(rig):
    phase = rig.rng.uniform(0, 2 * np.pi, (rig.count, 1))
    rig.add(0, (0.2 + 0.03 * weight(rig.before(10)[:, 3:4])) * np.cos(2 * np.pi * 0.37 * np.arange(100) + phase))


@device("a function of S-box inputs", noise=3)
def bitsliced_gates_in_coloured_noise(rig):
    rig.add(0, signal.lfilter([1], [1, -0.95], rig.rng.normal(0, 10, rig.traces.shape)))
    inner = BITS[other_basis(rig, rig.before(1))]
    for gate in range(24):
        first, second = rig.rng.choice(8, 2, replace=False)
        rig.add(8 + gate, 1.5 * (inner[..., first] & inner[..., second]).sum(axis=1))


@device("a function of S-box outputs", noise=9, samples=64)
def a_loop_over_a_faint_table_of_the_last_round(rig):
    levels = rig.rng.normal(size=256)[rig.before(10)]
    for turn in range(16):
        rig.add(5 + round(3.4 * turn), 1.4 * levels[:, turn])


@device("a function of S-box inputs", 2, traces=6000)
def masked_squares_in_any_order(rig):
    squares = gf_product(rig.before(1), gf_product(rig.before(1), rig.before(1)))
    rig.leak_shares(squares[:, rig.rng.permutation(16)])


@device("bits of any weight", 2, traces=8000, noise=0.5)
def a_masked_byte_under_a_constant_mask(rig):
    rig.leak_shares(rig.after(1)[:, 2] ^ 0xC3)


@pytest.mark.parametrize("name", DEVICES)
def test_it_is_found_and_named(name):
    build, options, named, order = DEVICES[name]
    rig = Rig(0, **options)
    build(rig)
    first, *_ = searched(rig.dataset()).findings
    assert named in f"{first.variable}: {first.method}"
    assert first.order == order


def test_des_is_searched_against_its_previous_block():
    rig = DesRig(0)
    outputs = rig.at(5)["after"]
    rig.add(7, weight(outputs ^ np.roll(outputs, 1, axis=0)).sum(axis=1))
    assert "previous block" in searched(rig.dataset()).findings[0].variable


@pytest.mark.parametrize("key", [bytes(16), bytes(range(16)), b"\x5a" * 16])
def test_a_regular_key_lines_up_no_leak_of_the_text(key):
    rig = Rig(0, noise=3)
    rig.key[:] = list(key)
    of_high_nibble = np.repeat(rig.rng.normal(size=16), 16)
    rig.add(0, of_high_nibble[rig.plaintext] * rig.rng.uniform(0.3, 1, 16))
    rig.add(20, rig.rng.normal(size=256)[rig.plaintext].sum(axis=1) / 4)
    assert evelab.run_leakage(rig.dataset()).verdict != "leaks"


def test_inputs_that_make_all_sboxes_alike_share_their_noise_and_prove_nothing():
    rig = Rig(0)
    rig.plaintext = rig.plaintext[:, :1] ^ rig.key
    rig.plaintext[:, 12:] = rig.bytes(4)
    assert evelab.run_leakage(rig.dataset()).verdict != "leaks"


def test_keys_with_texts_of_their_own_are_not_compared():
    rig = Rig(0)
    which = rig.rng.integers(0, 2, rig.count)
    rig.key = rig.bytes()[which]
    rig.plaintext[which == 1] |= 0x81
    rig.add(0, weight(rig.plaintext) ** 2)
    assert searched(rig.dataset()).findings == []


def test_keys_in_bursts_are_not_told_apart_by_a_drift():
    rig = Rig(0)
    rig.key = rig.bytes()[np.arange(rig.count) // 40 % 2]
    rig.add(9, np.sin(np.arange(rig.count) * np.pi / 40))
    assert searched(rig.dataset()).findings == []


def test_keys_that_take_turns_and_differ_are_a_doubt():
    rig = Rig(0, 1000, 8)
    rig.key = rig.bytes()[np.arange(rig.count) % 2]
    rig.add(3, np.arange(rig.count) % 2.0)
    assert evelab.run_leakage(rig.dataset(), bit=0).doubts[0].cause == "drift"


def test_a_fixed_input_twice_in_a_row_is_no_leak_of_the_previous_block():
    rig = Rig(1, 3000, 36)
    keys = rig.bytes()[:2]
    rig.key = keys[rig.rng.integers(0, 2, rig.count)]
    rig.plaintext[rig.rng.random(rig.count) < 0.5] = rig.plaintext[0]
    rig.add(0, 2 * weight(rig.ciphertext ^ np.roll(rig.ciphertext, 1, axis=0)))
    rig.add(16, 2 * weight(rig.ciphertext))
    rig.show_texts()
    assert searched(rig.dataset()).findings == []


def test_noisy_traces_do_not_hide_what_the_quiet_ones_show():
    rig = Rig(0)
    rig.leak(9, rig.after(3)[:, 1] & 1)
    noisy = rig.rng.random(rig.count) < 0.5
    rig.traces[noisy] *= 40
    assert searched(rig.dataset()).findings[0].variable == "S-box output 1"


@pytest.mark.parametrize("bits", [0xFF, 0x03])
def test_a_parity_of_the_text_is_no_sbox_output_with_odd_weights(bits):
    rig = Rig(0, 20_000, 16)
    rig.add(0, 4 * (weight(rig.plaintext & bits) % 2))
    assert searched(rig.dataset()).findings == []
