"""What the firmware computes, in every lane of a batch, is what unicorn computes."""

import numpy as np
import pytest
from emulation import BUILT, COMPILED, Oracle, buffers_after, differences, emulator_of, with_edge_values

from evelab.algorithms.aes import SBOX, encrypt
from evelab.firmware.emulator import BoundCall
from evelab.firmware.inputs import draw_inputs

LANES = range(0, 240, 7)


@pytest.mark.parametrize("kind", ["one", "mixed"])
@pytest.mark.parametrize("cpu", ["m4", "rv32"])
def test_random_instructions(cpu, kind):
    emulator = emulator_of(BUILT / f"random-{cpu}.elf", "leaf(out[128], key[128], random[512])")
    oracle = Oracle(emulator)
    inputs = with_edge_values(draw_inputs(emulator.buffers, [1]), seed=1)
    functions = [symbol for symbol in emulator.firmware.symbols if symbol.name.startswith(kind)]
    assert len(functions) >= 40
    wrong = []
    for function in functions:
        emulator.entries[0] = BoundCall(function.address, emulator.entries[0].arguments)
        if differences(emulator, inputs, LANES, oracle):
            wrong.append(function.name)
    assert wrong == []


@pytest.mark.parametrize("elf", COMPILED, ids=lambda path: path.stem)
def test_compiled_c(elf):
    calls = [f"{name}(out[64], key[64])" for name in ("wide", "narrow", "branching", "sorting")]
    for call in [*calls, "many(out[64], key[64], 1, 2, 3, 4, 5, 6, 7, -8)"]:
        emulator = emulator_of(elf, call)
        for seed in range(2):  # the second batch finds the first one's memory in its machine
            assert differences(emulator, with_edge_values(draw_inputs(emulator.buffers, [seed]), seed), LANES) == []


@pytest.mark.parametrize("elf", COMPILED, ids=lambda path: path.stem)
def test_aes_with_a_setup(elf):
    emulator = emulator_of(elf, "expand(schedule[176], key[16])", "encrypt(ciphertext[16], plaintext[16], schedule)")
    inputs = draw_inputs(emulator.buffers, [2])
    assert differences(emulator, inputs, LANES[:5]) == []
    assert np.array_equal(emulator.outputs(inputs), encrypt(inputs.values["plaintext"], inputs.values["key"]))


@pytest.mark.parametrize("elf", COMPILED, ids=lambda path: path.stem)
@pytest.mark.parametrize(
    "hardware", [{"random": ["random_byte"]}, {"random": ["0x50060808"], "constant": ["0x50060804=1"]}], ids=str
)
def test_rejection_sampling_and_shuffling(elf, hardware):
    emulator = emulator_of(elf, "shuffled_layer(out[32], key[16]*2, plaintext[16])", **hardware)
    inputs = draw_inputs(emulator.buffers, [3])
    out = buffers_after(emulator, inputs)["out"]
    assert np.array_equal(out[:, :16] ^ out[:, 16:], SBOX[inputs.values["key"] ^ inputs.values["plaintext"]])
    assert len(np.unique(out[:, 16])) > 120


@pytest.mark.parametrize("cpu", ["m0", "m4", "rv32"])
def test_a_random_function_yields_what_its_type_holds(cpu):
    generators = ["random_byte", "rand", "randombytes(buffer, size)"]
    emulator = emulator_of(BUILT / f"c-{cpu}-O2.elf", "draws(out[32], key[4])", random=generators)
    out = buffers_after(emulator, draw_inputs(emulator.buffers, [4]))["out"]
    seen = np.bitwise_or.reduce(out.copy().view("<u4"))
    assert list(map(hex, seen)) == ["0xff", "0x7fffffff", "0x0", "0x0", "0xffffffff", "0xffffffff", "0xff", "0x0"]
    assert not np.bitwise_and.reduce(out).any()
