import numpy as np
import pytest
from support import KEY, random_bytes

from evelab import InputError
from evelab.algorithms import aes
from evelab.algorithms.targets import FIRST_ROUND, LAST_ROUND, as_target


def block(text):
    return np.frombuffer(bytes.fromhex(text), np.uint8)


def test_encryption_and_key_schedule_match_fips_197():
    plaintext = block("3243f6a8885a308d313198a2e0370734")
    assert aes.encrypt(plaintext, KEY).tobytes().hex() == "3925841d02dc09fbdc118597196a0b32"
    assert aes.last_round_key(KEY).tobytes().hex() == "d014f9a8c9ee2589e13f0cc8b6630ca6"


def test_the_key_schedule_inverts(rng):
    keys = random_bytes(rng, 50, 16)
    assert (aes.cipher_key(aes.last_round_key(keys)) == keys).all()


def test_the_last_round_target_is_the_change_of_the_state_register():
    before, ciphertext = block("eb40f21e592e38848ba113e71bc342d2"), block("3925841d02dc09fbdc118597196a0b32")
    secrets = [LAST_ROUND.hypotheses(ciphertext[None], KEY[None], byte).secret()[0] for byte in range(16)]
    assert secrets == list((before ^ ciphertext)[aes.SHIFT_ROWS])


def test_under_varying_keys_guess_zero_is_right_for_every_trace(rng):
    plaintext, keys = random_bytes(rng, 2, 100, 16)
    hypotheses = FIRST_ROUND.hypotheses(plaintext, keys, 5)
    assert hypotheses.truth == 0
    assert (hypotheses.values()[:, 0] == aes.SBOX[plaintext[:, 5] ^ keys[:, 5]]).all()


def test_a_target_that_leaves_the_range_of_a_byte_is_refused():
    with pytest.raises(InputError, match="0 to 255"):
        as_target(lambda public, guess: public.astype(int) + guess)
