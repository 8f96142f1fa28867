import numpy as np
import pytest
from modes import Messages, backwards, swapped, usual, words_reversed

import evelab
from evelab.evidence.checks import key_doubts
from evelab.jobs.info import describe_dataset
from evelab.preparation.capture import prepare
from evelab.preparation.identification import identify


def assert_recognised(data, inputs, outputs, key, name=None):
    found = identify([data], name)
    oriented = found.oriented(data)
    assert found.matching == 1
    np.testing.assert_array_equal(oriented.plaintext, inputs)
    np.testing.assert_array_equal(oriented.ciphertext, outputs)
    np.testing.assert_array_equal(oriented.fixed_key, key)
    return found


@pytest.mark.parametrize("cipher", ["aes", "des"])
@pytest.mark.parametrize("mode", ["CBC", "CFB", "OFB", "CTR"])
def test_a_mode_gives_the_ciphers_own_blocks_in_both_directions(mode, cipher):
    run = Messages(mode, cipher, messages=5, blocks=8)
    found = assert_recognised(run.recorded(), run.inputs, run.outputs, run.key)
    assert not found.algorithm.decrypts
    assert f"{mode} mode" in next(found.notes(run.recorded(), "traces"))
    blocks = (run.outputs, run.inputs) if mode == "CBC" else (run.inputs, run.outputs)
    found = assert_recognised(run.recorded(plaintext=run.cryptogram, ciphertext=run.message), *blocks, run.key)
    assert found.algorithm.decrypts == (mode == "CBC")


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("CBC", {"cipher": "aes256", "messages": 30, "blocks": 2}),
        ("CBC", {"messages": 50, "blocks": 1, "same_vector": True}),
        ("CTR", {"cipher": "3des", "messages": 2, "blocks": 9, "little_endian": True}),
        ("CTR", {"messages": 9, "blocks": 4, "same_vector": True}),
        ("CTR", {"messages": 50, "blocks": 1}),
    ],
)
def test_chains_may_restart_and_counters_may_have_any_form(mode, options):
    run = Messages(mode, **options)
    assert_recognised(run.recorded(), run.inputs, run.outputs, run.key)


def test_a_named_decryption_runs_the_cipher_backwards_only_in_a_block_mode():
    chain, stream = (Messages(mode, messages=5, blocks=8) for mode in ("CBC", "CTR"))
    assert_recognised(chain.recorded(), chain.outputs, chain.inputs, chain.key, "aes-decrypt")
    assert_recognised(stream.recorded(), stream.inputs, stream.outputs, stream.key, "aes-decrypt")


@pytest.mark.parametrize(
    ("mode", "cipher", "texts", "key"),
    [
        ("ECB", "aes", swapped, swapped),
        ("ECB", "aes", usual, backwards),
        ("ECB", "aes256", words_reversed, usual),
        ("ECB", "des", backwards, swapped),
        ("CBC", "aes", swapped, words_reversed),
        ("CTR", "aes", backwards, backwards),
    ],
)
def test_byte_orders_are_undone_and_noted_without_the_key(mode, cipher, texts, key):
    run = Messages(mode, cipher, messages=5, blocks=8)
    data = run.recorded(plaintext=texts(run.message), ciphertext=texts(run.cryptogram), key=key(run.key))
    assert_recognised(data, run.inputs, run.outputs, run.key)
    notes = " ".join(describe_dataset(evelab.Dataset(data)).notes)
    assert "the cipher's own order" in notes
    assert run.key.tobytes().hex() not in notes


def test_each_set_may_have_its_own_mode():
    runs = [Messages(mode, messages=5, blocks=8, seed=seed) for seed, mode in enumerate(["ECB", "CBC"])]
    capture = prepare(evelab.Dataset(*(run.recorded() for run in runs)))
    assert capture.identification.key_confirmed
    for run, part in zip(runs, capture.sets, strict=True):
        np.testing.assert_array_equal(part.data.plaintext, run.inputs)


@pytest.mark.parametrize("mode", ["ECB", "CBC", "CTR"])
def test_repeated_texts_confirm_no_wrong_key(mode):
    run = Messages(mode, messages=20, blocks=2, same_vector=True)
    assert identify([run.recorded(key=run.key ^ 1).take(np.arange(40).repeat(3))], None).matching == 0


@pytest.mark.parametrize("mode", ["ECB", "CBC", "CTR"])
def test_texts_that_slip_halfway_confirm_no_key(mode):
    run = Messages(mode, messages=10, blocks=10)
    slipped = np.vstack([run.cryptogram[:50], np.roll(run.cryptogram[50:], 1, axis=0)])
    assert identify([run.recorded(ciphertext=slipped)], None).matching == 0.5


def test_a_stuck_output_beside_a_counter_is_no_mode():
    run = Messages("CTR", blocks=40)
    stuck = run.recorded(plaintext=run.inputs, ciphertext=run.outputs[[0] * 40], key=run.key ^ 1)
    assert identify([stuck], None).matching == 0


def test_a_counter_is_a_limit_in_ctr_mode_and_a_doubt_elsewhere():
    run = Messages("CTR", messages=12, blocks=50)
    stream = prepare(evelab.Dataset(run.recorded()))
    assert not key_doubts(stream, None, is_custom=False)
    assert "counter" in stream.identification.not_tested[0]
    plain = prepare(evelab.Dataset(run.recorded(plaintext=run.inputs, ciphertext=run.outputs)))
    assert key_doubts(plain, None, is_custom=False)
    assert not plain.identification.not_tested


@pytest.mark.parametrize("mode", ["CBC", "CTR"])
def test_an_unprotected_device_leaks_in_a_mode(mode):
    run = Messages(mode, messages=20, blocks=40)
    data = evelab.Dataset(run.recorded(run.first_round))
    assert evelab.evaluate(data, byte=15, runs=10).verdict == "leaks"
    assert evelab.run_cpa(data, byte=15).cpa.guesses[0] == run.key[15]
