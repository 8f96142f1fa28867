"""Traces and sets of unequal length are analysed within a window that all have, and never cut unasked."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from instruments import keysight, opentitan
from support import KEY, capture, only_plaintext, unmasked

import evelab
from evelab import InputError, open_dataset

DEVICE = capture(np.random.default_rng(0), 300, unmasked, samples=40, noise=0.3)
TRACES = np.rint(20 * DEVICE.traces + 200).astype(np.uint16)
ROWS = [trace[: 38 if row == 17 else 40 - row % 2] for row, trace in enumerate(TRACES)]


def files():
    Path("set").mkdir()
    for number, row in enumerate(ROWS):
        np.save(f"set/trace_{number}.npy", row)
    return "set"


def chunks():
    Path("set").mkdir()
    for number, part in enumerate(np.split(TRACES, 3)):
        np.save(f"set/traces_{number}.npy", part[:, : 38 + number])
    return "set"


def cells():
    scipy.io.savemat("set.mat", {"traces": np.array(ROWS, object)})
    return "set.mat"


def variable_length():
    with h5py.File("set.h5", "w") as file:
        file.create_dataset("traces", data=np.array(ROWS, object), dtype=h5py.vlen_dtype(np.uint16))
    return "set.h5"


def lines():
    Path("set.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in ROWS))
    return "set.csv"


def padded_lines():
    header = ",".join(f"s{sample}" for sample in range(41))
    Path("set.csv").write_text("\n".join([header, *(",".join(map(str, row)) + "," * (41 - len(row)) for row in ROWS)]))
    return "set.csv"


def database():
    return opentitan(Path("set.db"), ROWS, DEVICE.plaintext)


def segments():
    return keysight(Path("set.bin"), {"1": ROWS})


@pytest.mark.parametrize("write", [files, chunks, cells, variable_length, lines, padded_lines, database, segments])
def test_uneven_traces_need_a_window_that_all_have(cli, write):
    path = write()
    data = open_dataset(path, plaintext=DEVICE.plaintext)
    np.testing.assert_array_equal(data.profiling.traces, TRACES[:, :38])
    for window in (None, (2, None), (0, 39)):
        with pytest.raises(InputError, match=r"differ in length: trace \d+ has 38 values.* --window 0:38"):
            evelab.run_cpa(data, 0, window=window)
    assert evelab.run_cpa(data, 0, window=(2, 30)).cpa.guesses[0] == KEY[0]
    assert any("--window within 0:38" in note for note in cli("info", path)["notes"])


def test_columns_that_all_traces_have_need_no_window(cli):
    assert open_dataset(f"{cells()}:traces[0:30]").uneven is None


def saved(name, data, samples):
    np.savez(name, traces=data.traces[:, :samples], plaintext=data.plaintext, ciphertext=data.ciphertext, key=KEY)
    return name


def test_every_command_takes_two_sets_of_unequal_length_within_a_window_only(cli, rng):
    first, second, third = (
        saved(f"{samples}.npz", capture(rng, 400, unmasked, samples=40, noise=0.3), samples) for samples in (40, 32, 35)
    )
    both = [first, "--attack", second]
    for command in (
        ["train", *both, "--byte", "0", "--out", "model.safetensors"],
        ["predict", "model.safetensors", first, "--attack", third, "--out", "predicted.npy"],
        ["score", "predicted.npy", first, "--attack", third, "--byte", "0", "--runs", "5"],
        ["evaluate", *both, "--byte", "0", "--model", "model.safetensors", "--runs", "5"],
        ["leakage", first, "--against", second, "--order", "1"],
        ["leakage", first, "--confirm", second, "--byte", "0", "--bit", "0"],
        ["plot", *both],
        ["convert", *both, "both.h5"],
    ):
        assert "differ in length" in cli.error(*command)
        assert cli(*command, "--window", "2:30").get("verdict") != "no-leak-found"
    assert open_dataset("both.h5").attack.samples == 28


def test_a_pass_says_that_the_rest_and_the_lengths_were_not_tested(rng):
    first, second = (capture(rng, 1500, only_plaintext, samples=samples) for samples in (24, 20))
    result = evelab.evaluate(evelab.Dataset(first, second), 0, window=(0, 20), runs=5)
    assert result.verdict == "no-leak-found"
    assert {"the samples outside 0 to 19", "the lengths of the traces, which differ"} <= set(result.not_tested)


def test_texts_of_unequal_length_are_not_cut(cli):
    texts = np.array([DEVICE.plaintext[0, :15], *DEVICE.plaintext[1:]], object)
    scipy.io.savemat("set.mat", {"traces": TRACES, "plaintext": texts})
    with pytest.raises(InputError, match="row 0 has 15 values"):
        open_dataset("set.mat")
