import pytest
from modes import Messages, backwards, swapped

import evelab
from evelab.algorithms import aes


def attacked(data, **options):
    return evelab.run_cpa(evelab.Dataset(data), order=1, **options).to_dict()


def dummy_round(run):
    return aes.SBOX[run.inputs ^ run.key[::-1] ^ 1]


@pytest.mark.parametrize("stated", [False, True])
def test_the_key_of_a_dummy_round_is_not_found(stated):
    run = Messages("ECB", messages=200, blocks=1)
    result = attacked(run.recorded(dummy_round(run), key=run.key if stated else None), target="first-round")
    assert (result["key"], result["refuted"]) == (None, True)
    assert not any(part["found"] for part in result["bytes"])
    assert "the ciphertexts refute it" in result["summary"]


def test_a_dummy_round_does_not_hide_the_real_key():
    run = Messages("ECB", messages=200, blocks=1)
    assert attacked(run.recorded(dummy_round(run), run.last_round, key=None))["key"] == run.key.tobytes().hex()


def test_parts_of_a_key_stay_found():
    run = Messages("ECB", messages=200, blocks=1)
    data = run.recorded(run.first_round[:, :5])
    assert evelab.cpa(data.traces, data.plaintext, data.ciphertext).found == [True] * 5 + [False] * 11


@pytest.mark.parametrize("mode", ["CBC", "CTR"])
def test_a_mode_confirms_a_key_that_was_not_stated(mode):
    run = Messages(mode, messages=25, blocks=8)
    # Under a message of zeros, the cryptogram of a stream mode is the cipher's output.
    texts = {"plaintext": run.message * 0, "ciphertext": run.outputs} if mode == "CTR" else {}
    result = attacked(run.recorded(run.last_round, key=None, **texts), target="last-round-value")
    assert (result["key"], result["confirmed"]) == (run.key.tobytes().hex(), True)
    assert f"{mode} mode" in str(result["notes"])


@pytest.mark.parametrize(("order", "target"), [(backwards, "first-round"), (swapped, "last-round-value")])
def test_another_byte_order_confirms_a_key_that_was_not_stated(order, target):
    run = Messages("ECB", messages=200, blocks=1)
    texts = {"plaintext": order(run.message), "ciphertext": order(run.cryptogram)}
    result = attacked(run.recorded(run.first_round, run.last_round, key=None, **texts), target=target)
    assert (result["key"], result["confirmed"]) == (run.key.tobytes().hex(), True)
