"""Devices that each need one rule of CPA, and get another answer without it."""

import numpy as np
import pytest
from devices import Rig, weight
from small_ciphers import PRESENT, PRESENT_SBOX, DesRig, PresentRig, nibbles

import evelab
from evelab.algorithms import aes


def test_the_best_fit_among_the_tables_of_many_samples_is_no_surprise():
    rig = PresentRig(1, samples=1000)
    rig.add(0, 3 * rig.rng.normal(size=(16, 1000))[nibbles(rig.plaintext)[:, 0]])
    assert min(part.p_value for part in evelab.cpa(rig.traces, rig.plaintext, target=PRESENT).bytes) > 0.05


def test_of_guesses_that_differ_only_in_sign_the_usual_sign_is_taken():
    def lowest_bit(blocks, part, guess):
        return PRESENT_SBOX[nibbles(blocks)[:, part] ^ guess] & 1

    target = evelab.Target("bit", 16, 16, lowest_bit, lambda keys, part: nibbles(keys)[:, part])
    rig = PresentRig(0, 1000, 16)
    rig.leak(0, rig.substituted & 1)
    guesses = evelab.cpa(rig.traces, rig.plaintext, target=target).guesses
    np.testing.assert_array_equal(PRESENT_SBOX[nibbles(rig.plaintext) ^ guesses] & 1, rig.substituted & 1)


def test_a_key_of_few_ones_ranks_well_under_the_texts_weight_and_proves_nothing():
    target = evelab.Target(
        "XOR", 16, 256, lambda blocks, part, guess: blocks[:, part] ^ guess, lambda keys, part: keys[:, part]
    )
    rig = Rig(0, 2000, 16)
    rig.key = np.argsort(weight(np.arange(256)), kind="stable")[:16].astype(np.uint8)
    rig.leak(0, rig.plaintext)
    assert evelab.run_leakage(rig.dataset(), target=target).verdict == "inconclusive"


@pytest.mark.parametrize("key", ["0000000000000000", "0101010101010101"])
def test_a_des_key_of_zeros_that_the_texts_weight_names_is_no_leak(key):
    rig = DesRig(0)
    rig.key = np.frombuffer(bytes.fromhex(key), np.uint8)
    rig.add(0, weight(rig.plaintext).sum(axis=1))
    assert evelab.evaluate(rig.dataset(), runs=1).verdict == "no-leak-found"


def test_the_inputs_of_des_sboxes_give_any_other_key():
    rig = DesRig(0, 1000, 8)
    rig.leak(0, rig.at(1)["before"])
    assert evelab.run_leakage(rig.dataset()).verdict == "leaks"


def test_one_byte_that_fits_the_shorter_schedule_does_not_tell_the_keys_length():
    rig = Rig(0, 400, key_length=32)
    rig.key[16] = aes.round_keys(rig.key[None, :16])[1, 0, 0]
    rig.leak(0, np.column_stack([rig.after(1), rig.after(2)[:, 0]]))
    rig.recorded = {"key": None, "ciphertext": None}
    assert evelab.run_cpa(rig.dataset()).cpa.length_assumed


@pytest.mark.parametrize("traces", [2560, 4096])
def test_a_fixed_text_in_every_second_trace_does_not_hide_which_bits_are_public(traces):
    rig = PresentRig(0, traces, 16)
    rig.plaintext[::2] = rig.plaintext[0]
    rig.leak(0, nibbles(rig.plaintext))
    assert not any(evelab.cpa(rig.traces, rig.plaintext, target=PRESENT).found)
