import numpy as np
import pytest
from evelab.search.population import Population
from small_ciphers import DesRig, numbers

from evelab import TraceSet
from evelab.algorithms import des
from evelab.algorithms.des.algorithm import Des


def block(text):
    return np.frombuffer(bytes.fromhex(text), np.uint8)


@pytest.mark.parametrize(
    ("key", "plaintext", "ciphertext"),
    [
        ("0101010101010101", "8000000000000000", "95f8a5e5dd31d900"),
        ("8001010101010101", "0000000000000000", "95a8d72813daa94d"),
        ("1046913489980131", "0000000000000000", "88d55e54f54c97b4"),
        ("7ca110454a1a6e57", "01a1d6d039776742", "690f5b0d9a26939b"),
        ("0123456789abcdef", "4e6f772069732074", "3fa40e8a984d4815"),
        ("0123456789abcdef23456789abcdef01456789abcdef0123", "5468652071756663", "a826fd8ce53b855f"),
    ],
)
def test_the_standards_known_answers(key, plaintext, ciphertext):
    assert des.encrypt(block(plaintext), block(key)).tobytes().hex() == ciphertext
    assert des.decrypt(block(ciphertext), block(key)).tobytes().hex() == plaintext


def test_rivests_iteration_covers_every_table_entry():
    state = block("9474b8e8c73bca7d")
    for step in range(16):
        state = (des.decrypt if step % 2 else des.encrypt)(state, state)
    assert state.tobytes().hex() == "1b1a2ddb4c642438"


@pytest.mark.parametrize(("length", "decrypts"), [(8, False), (16, True), (24, False), (24, True)])
def test_the_states_and_targets_equal_a_des_on_bits(length, decrypts):
    rig, algorithm = DesRig(0, 20, key_length=length, decrypts=decrypts), Des(length, decrypts)
    rig.key = rig.bytes(length)
    rounds, output = rig.run()
    data = TraceSet(rig.traces, rig.plaintext, rig.key, output)
    states = Population.of([data], algorithm).states
    assert (output == states.outputs[:, 0].T).all()
    for number, state in enumerate(rounds, 1):
        assert (state["before"] == states.sbox_input(number)[:, 0].T).all()
        assert (numbers(state["new"], 8) == des.pieces(states.new_half(number), 4, 8)[:, 0].T).all()
    for target in algorithm.named_targets.values():
        if (round := algorithm.round_of(target)) < len(rounds) + 1 and target.has_round_key(rig.key):
            variables = algorithm.aimed_at(target).variables()
            (variable,) = (one for one in variables if one.target is target and one.part == "5" and one.round == round)
            assert (variable.value(states)[0, 0] == data.hypotheses(target, 5).secret()).all()
    distance = sum(data.hypotheses(algorithm.target("last-round"), box).weight(0) for box in range(8))
    assert (distance == (rounds[-1]["left"] ^ rounds[-1]["right"]).sum(axis=1)).all()


@pytest.mark.parametrize("round", [1, 16])
def test_a_round_key_leaves_256_keys(rng, round):
    key = rng.integers(0, 256, 8, np.uint8)
    keys = des.keys_with(des.subkeys(key, round), round)
    assert len(np.unique(keys, axis=0)) == 256
    assert (np.bitwise_count(keys) % 2).all()
    assert sum(Des().same_key(key, one) for one in keys) == 1
