"""The verdict, with no options, on devices that were not built around our models."""

import pytest
from devices import DOUBTFUL, INPUTS, LEAKING, NOISES, ODD_LEAKS, ORDINARY_LEAKS, Rig, built, unprotected

import evelab


@pytest.mark.parametrize("name", LEAKING)
def test_a_leak_is_found_and_named(name):
    variable, round, order = LEAKING[name][2]
    result = evelab.run_leakage(built(LEAKING[name]), bit=0).to_dict()
    first = result["screen"][0]
    assert (result["verdict"], first["round"], first["order"], len(first["samples"])) == ("leaks", round, order, order)
    assert first["variable"].startswith(variable)


@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_pass_must_be_earned(name):
    result = evelab.run_leakage(built(DOUBTFUL[name]), bit=0)
    assert result.verdict == "inconclusive"
    assert DOUBTFUL[name][2] in [doubt.cause for doubt in result.doubts]


@pytest.mark.parametrize(("index", "leak"), list(enumerate(ORDINARY_LEAKS | ODD_LEAKS)))
def test_a_public_leak_convicts_no_device_and_an_ordinary_one_passes(index, leak):
    rig = Rig(index, 3000, 32)
    list(INPUTS.values())[index % len(INPUTS)](rig)
    if leak == "another key's S-box":
        rig = Rig(index, 3000, 32)
    (ORDINARY_LEAKS | ODD_LEAKS)[leak](rig, 2.0)
    rig.show_texts()
    list(NOISES.values())[index % len(NOISES)](rig)
    verdict = evelab.evaluate(
        rig.dataset(), runs=1, control=unprotected(rig) if "ciphertext" in rig.recorded else None
    ).verdict
    assert verdict == "no-leak-found" if leak in ORDINARY_LEAKS else verdict != "leaks"


@pytest.mark.parametrize("key", [bytes(16), bytes(range(16)), b"\x5a" * 16, b"\xff" * 16])
def test_a_regular_key_does_not_make_the_plaintext_look_like_the_sbox_input(key):
    rig = Rig(0, noise=0.5)
    rig.key[:] = list(key)
    ORDINARY_LEAKS["unequal bits, in pulses"](rig, 1.0)
    ORDINARY_LEAKS["zero bytes"](rig, 1.0)
    assert evelab.run_leakage(rig.dataset()).verdict == "no-leak-found"
