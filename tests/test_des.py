import numpy as np
import pytest
from small_ciphers import DesRig, numbers
from support import executions_of, values_by_name

from evelab import TraceSet
from evelab.algorithms import des
from evelab.algorithms.des.algorithm import Des
from evelab.algorithms.des.cipher import keys_with, subkeys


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
    assert (output == algorithm.run(rig.plaintext, rig.key)).all()
    states = values_by_name(algorithm, rig.plaintext, rig.key)
    for number, state in enumerate(rounds, 1):
        assert (state["before"] == states("S-box input", number)).all()
        if number < len(rounds) - 1:
            assert (numbers(state["new"], 8) == states("inner half, byte", number)).all()
    for target in algorithm.named_targets.values():
        if (round := algorithm.round_of(target)) < len(rounds) + 1 and target.has_round_key(rig.key):
            executions = executions_of(algorithm.aimed_at(target), rig.plaintext, rig.key)
            (part,) = (
                one for one in executions.candidates() if (one.target, one.place, one.round) == (target, 5, round)
            )
            assert (executions.values[part.variable] == data.hypotheses(target, 5).secret()).all()
    distance = sum(data.hypotheses(algorithm.target("last-round"), box).weight(0) for box in range(8))
    assert (distance == (rounds[-1]["left"] ^ rounds[-1]["right"]).sum(axis=1)).all()


@pytest.mark.parametrize("round", [1, 16])
def test_a_round_key_leaves_256_keys(rng, round):
    key = rng.integers(0, 256, 8, np.uint8)
    keys = keys_with(subkeys(key, round), round)
    assert len(np.unique(keys, axis=0)) == 256
    assert (np.bitwise_count(keys) % 2).all()
    assert sum(Des().same_key(key, one) for one in keys) == 1
