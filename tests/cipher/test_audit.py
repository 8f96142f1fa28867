import numpy as np
import pytest

from evelab import InputError, cipher

CONTROLS = {
    "no encryption": (lambda message, key: message, "linear"),
    "a key bit used twice": (lambda message, key: message ^ key[:, [0, *range(15)]], "parities"),
    "a bit left clear": (lambda message, key: message ^ (key * (np.arange(16) != 7)), "linear"),
    "a key of even parity": (lambda message, key: message ^ key ^ np.roll(key, 1, axis=1), "parities"),
    "a biased key": (
        lambda message, key: message ^ (key & ~(np.roll(key, 1, axis=1) & np.roll(key, 2, axis=1))),
        "linear",
    ),
}


@pytest.mark.parametrize("name", CONTROLS)
def test_flawed_pads_are_broken(name):
    encrypt, cheapest = CONTROLS[name]
    audit = cipher.audit(encrypt)
    assert (audit.verdict, audit.cheapest.name) == ("broken", cheapest)


def test_a_faint_analogue_leak_beside_a_pad_is_broken():
    audit = cipher.audit(lambda message, key: (message ^ key) + 1e-3 * message)
    assert audit.verdict == "broken"
    assert audit.best_bits_wrong < 1


@pytest.mark.parametrize("seed", range(3))
def test_a_true_pad_is_never_broken_although_a_reused_key_gives_it_away(seed):
    audit = cipher.audit(lambda message, key: 1 - 2.0 * (message ^ key), seed=seed)
    assert (audit.verdict, audit.proof) == ("not-broken", "not run")
    assert audit.best_bits_wrong == pytest.approx(8, abs=0.06)
    assert audit.attacks[-1].not_run == "it needs Bob"
    assert audit.known_plaintext.bits_wrong.value == 0
    np.testing.assert_array_equal(audit.dependence, 2 * np.hstack([np.eye(16)] * 2))


def test_a_function_with_a_wrong_result_is_refused():
    with pytest.raises(InputError, match="must return"):
        cipher.audit(lambda message, key: message[0])
