import numpy as np
import pytest
from devices import Rig, mixed
from support import KEY, random_bytes, values_by_name

from evelab import InputError
from evelab.algorithms import aes, values
from evelab.algorithms.aes.algorithm import Aes
from evelab.algorithms.aes.cipher import key_from_schedule_end
from evelab.algorithms.targets import FIRST_ROUND, TARGETS, as_target


def block(text):
    return np.frombuffer(bytes.fromhex(text), np.uint8)


def test_encryption_and_key_schedule_match_fips_197():
    plaintext = block("3243f6a8885a308d313198a2e0370734")
    assert aes.encrypt(plaintext, KEY).tobytes().hex() == "3925841d02dc09fbdc118597196a0b32"
    assert aes.round_keys(KEY)[-1].tobytes().hex() == "d014f9a8c9ee2589e13f0cc8b6630ca6"


@pytest.mark.parametrize(
    ("length", "ciphertext"),
    [
        (16, "69c4e0d86a7b0430d8cdb78070b4c55a"),
        (24, "dda97ca4864cdfe06eaf70a0ec0d7191"),
        (32, "8ea2b7ca516745bfeafc49904b496089"),
    ],
)
def test_each_key_length_matches_fips_197_in_both_directions(length, ciphertext):
    plaintext, key = block("00112233445566778899aabbccddeeff"), np.arange(length, dtype=np.uint8)
    assert aes.encrypt(plaintext, key).tobytes().hex() == ciphertext
    assert (aes.decrypt(block(ciphertext), key) == plaintext).all()


@pytest.mark.parametrize("length", [16, 24, 32])
def test_the_key_schedule_inverts(rng, length):
    keys = random_bytes(rng, 50, length)
    assert (key_from_schedule_end(aes.round_keys(keys).reshape(-1, 50)[-length:].T) == keys).all()


@pytest.mark.parametrize("length", [16, 24, 32])
def test_the_states_from_both_ends_equal_a_plain_aes_in_both_directions(length):
    rig, rounds = Rig(0, traces=20, key_length=length), length // 4 + 6
    rig.key = rig.bytes(length)
    forwards = values_by_name(Aes(length), rig.plaintext, rig.key)
    backwards = values_by_name(Aes(length, decrypts=True), rig.ciphertext, rig.key)
    for round in range(1, rounds + 1):
        assert (rig.before(round) == forwards("S-box input", round)).all()
        assert (rig.round_keys[round] == forwards("round key byte", round)).all()
        assert (rig.before(round)[:, aes.SHIFT_ROWS] == backwards("inverse S-box output", rounds + 1 - round)).all()
    for round in range(1, rounds):
        expected = mixed(rig.after(round)[:, aes.SHIFT_ROWS])
        assert (expected == forwards("MixColumns output", round)).all()
        assert (expected == backwards("inverse MixColumns input", rounds - round)).all()


def test_the_last_round_target_is_the_change_of_the_state_register():
    before, ciphertext = block("eb40f21e592e38848ba113e71bc342d2"), block("3925841d02dc09fbdc118597196a0b32")
    secrets = [TARGETS["last-round"].hypotheses(ciphertext[None], KEY[None], byte).secret()[0] for byte in range(16)]
    assert secrets == list((before ^ ciphertext)[aes.SHIFT_ROWS])


def test_under_varying_keys_guess_zero_is_right_for_every_trace(rng):
    plaintext, keys = random_bytes(rng, 2, 100, 16)
    hypotheses = FIRST_ROUND.hypotheses(plaintext, keys, 5)
    assert hypotheses.truth == 0
    assert (hypotheses.values()[:, 0] == aes.SBOX[plaintext[:, 5] ^ keys[:, 5]]).all()


def test_a_target_that_leaves_the_range_of_a_byte_is_refused():
    with pytest.raises(InputError, match="0 to 255"):
        as_target(lambda public, guess: public.astype(int) + guess)


def test_values_that_are_too_many_to_keep_are_computed_again(rng, monkeypatch):
    fields = {"plaintext": random_bytes(rng, 50, 16), "ciphertext": random_bytes(rng, 50, 16), "key": KEY[None]}
    variables = [candidate.variable for candidate in list(Aes().own_candidates())[::200]]
    expected = list(map(values.Values(fields).weight, variables))
    monkeypatch.setattr(values, "MOST_KEPT_BYTES", 500)
    sparing = values.Values(fields)
    np.testing.assert_equal(list(map(sparing.weight, variables)), expected)
    assert sum(kept.nbytes for kept in sparing._kept.values()) <= 550
