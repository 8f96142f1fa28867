import numpy as np
import pytest
from devices import SHIFT, Rig, weight

import evelab


def first_rounds(rig):
    return np.hstack([rig.after(1), rig.after(2)])


def last_rounds(rig):
    rounds = len(rig.round_keys) - 1
    return np.hstack([rig.before(rounds), rig.before(rounds - 1)])


def last_registers(rig):
    rounds = len(rig.round_keys) - 1
    return last_rounds(rig) ^ np.hstack([rig.ciphertext, rig.before(rounds)])


def first_transitions(rig):
    return first_rounds(rig) ^ np.hstack([rig.before(1), rig.before(2)])


def leaking(values, length=16, **recorded):
    rig = Rig(length, 400, key_length=length)
    rig.leak(0, values(rig))
    rig.recorded = {"key": None} | {name: value(rig) if callable(value) else value for name, value in recorded.items()}
    return rig


def attacked(rig, **options):
    return evelab.run_cpa(rig.dataset(), **options).to_dict()


@pytest.mark.parametrize("length", [16, 24, 32])
@pytest.mark.parametrize(
    ("values", "attack"),
    [
        (first_rounds, "first-round CPA (Hamming weight"),
        (last_registers, "last-round CPA (Hamming distance"),
        (last_rounds, "last-round-value CPA (Hamming weight"),
        (first_transitions, "first-round-distance CPA (Hamming distance"),
    ],
)
def test_the_key_comes_out_at_either_end_and_any_length(length, values, attack):
    rig = leaking(values, length)
    result = attacked(rig)
    assert (result["key"], result["confirmed"]) == (rig.key.tobytes().hex(), True)
    assert attack in result["summary"]
    assert f"AES-{8 * length} encryption" in result["summary"]
    assert 15 < result["traces_needed"] < 120


@pytest.mark.parametrize("length", [16, 24, 32])
@pytest.mark.parametrize("values", [first_rounds, last_rounds])
def test_a_decryption_is_told_from_its_texts(length, values):
    rig = leaking(values, length, plaintext=lambda rig: rig.ciphertext, ciphertext=lambda rig: rig.plaintext)
    result = attacked(rig)
    assert (result["key"], result["settings"]["algorithm"]) == (rig.key.tobytes().hex(), f"AES-{8 * length} decryption")


@pytest.mark.parametrize("length", [16, 24, 32])
@pytest.mark.parametrize(("values", "missing"), [(first_rounds, "ciphertext"), (last_rounds, "plaintext")])
def test_without_a_pair_of_texts_the_next_round_tells_the_length(length, values, missing):
    rig = leaking(values, length, **{missing: None})
    result = attacked(rig)
    assert (result["key"], result["confirmed"]) == (rig.key.tobytes().hex(), None)
    assert "unconfirmed" in result["summary"]
    assert not result["key_length_assumed"]


def test_where_nothing_tells_the_length_aes128_is_assumed_and_said():
    rig = leaking(lambda rig: rig.after(1), ciphertext=None)
    result = attacked(rig)
    assert result["key"] == rig.key.tobytes().hex()
    assert "AES-128 encryption is assumed" in result["summary"]


@pytest.mark.parametrize(
    "recorded", [{}, {"key": lambda rig: rig.key}, {"key": lambda rig: rig.key, "ciphertext": None}]
)
def test_half_a_key_is_never_called_the_key(recorded):
    rig = leaking(lambda rig: rig.after(1), 32, **recorded)
    result = attacked(rig)
    assert result["key"] is None
    assert bytes(byte["best_guess"] for byte in result["bytes"]) == rig.key[:16].tobytes()
    assert "of the first round's key" in result["summary"]
    assert rig.key[:16].tobytes().hex() in result["summary"]
    assert "the key is " + rig.key[:16].tobytes().hex() + "," not in result["summary"]
    assert rig.key[16:].tobytes().hex() not in str(result)


def test_order_two_follows_where_order_one_finds_nothing():
    rig = Rig(0, 3000)
    rig.leak_shares(rig.before(10)[:, SHIFT])
    result = attacked(rig)
    assert (result["key"], result["settings"]["order"]) == (rig.key.tobytes().hex(), 2)
    assert result["bytes"][3]["samples"] == [3, 23]
    assert 150 < result["traces_needed"] < 1200
    assert attacked(rig, order=1)["key"] is None


def test_long_traces_are_paired_in_part_and_keep_their_sample_numbers():
    rig = Rig(0, 3000, samples=2500, noise=0.5)
    rig.leak_shares(rig.after(1)[:, 0], 700, 2100)
    result = attacked(rig, byte=0)
    assert (result["bytes"][0]["found"], result["bytes"][0]["best_guess"]) == (True, rig.key[0])
    assert result["bytes"][0]["samples"] == pytest.approx([700, 2100], abs=5)


def test_a_key_that_is_not_found_is_still_printed_and_marked():
    rig = Rig(0, 150, noise=3.5)
    rig.add(0, weight(rig.after(1)))
    rig.recorded = {"key": None, "ciphertext": None}
    result = attacked(rig)
    assert result["key"] is None
    assert f"best guess at the key is {result['best_key']}, but it is not confirmed" in result["summary"]
    assert (np.frombuffer(bytes.fromhex(result["best_key"]), np.uint8) == rig.key).sum() > 5


def test_a_key_of_zeros_is_not_recovered_from_guesses_that_tie():
    rig = Rig(0, 600)
    rig.key[:], rig.plaintext[:, 1:] = 0, 0
    assert attacked(rig)["key"] is None
    assert evelab.run_leakage(rig.dataset()).verdict == "inconclusive"
