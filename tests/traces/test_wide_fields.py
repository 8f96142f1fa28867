"""Texts and keys of ML-KEM's size, and masks that are wider than a byte."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import trsfile
from numpy.testing import assert_array_equal
from trsfile.parametermap import TraceParameterMap
from trsfile.traceparameter import ByteArrayParameter

import evelab
from evelab.core.arrays import as_mask_bytes

COUNT = 40
RANDOM = np.random.default_rng(1)
TRACES = RANDOM.normal(size=(COUNT, 30)).astype(np.float32)
TEXTS = RANDOM.integers(0, 256, (COUNT, 768), np.uint8)
KEY = RANDOM.integers(0, 256, 1632, np.uint8)
KEYS = np.tile(KEY, (COUNT, 1))
MASKS = RANDOM.integers(0, 3329, (COUNT, 3)).astype("<u2")

pytestmark = pytest.mark.usefixtures("cli")


def in_hex(table):
    return [row.tobytes().hex() for row in table]


def npz():
    np.savez("set.npz", x=TRACES, ciphertext=TEXTS, key=KEY)
    return "set.npz"


def hdf5():
    with h5py.File("set.h5", "w") as file:
        file.update(traces=TRACES, ct=TEXTS)
        file.attrs["key"] = KEY
    return "set.h5"


def matlab():
    scipy.io.savemat("set.mat", {"traces": TRACES, "ciphertext": TEXTS.astype(float), "key": KEY})
    return "set.mat"


def matlab_in_columns():
    scipy.io.savemat("set.mat", {"traces": TRACES.T, "ciphertext": TEXTS.T, "key": KEY[:, None]})
    return "set.mat"


def riscure():
    with trsfile.trs_open("set.trs", "w") as file:
        for samples, text in zip(TRACES, TEXTS, strict=True):
            fields = {"CIPHERTEXT": ByteArrayParameter(text.tobytes()), "KEY": ByteArrayParameter(KEY.tobytes())}
            file.append(trsfile.Trace(trsfile.SampleCoding.FLOAT, samples, TraceParameterMap(fields)))
    return "set.trs"


def chipwhisperer():
    Path("set.cwp").write_text("tracefile0 = set_data/traces/config_a_.cfg")
    folder = Path("set_data/traces")
    folder.mkdir(parents=True)
    (folder / "config_a_.cfg").write_text(f"numTraces = {COUNT}")
    for name, values in {"traces": TRACES, "textout": TEXTS, "keylist": KEYS}.items():
        np.save(folder / f"a_{name}.npy", values)
    return "set.cwp"


def hex_columns():
    lines = ["ciphertext,key," + ",".join(f"s{sample}" for sample in range(30))]
    for text, key, samples in zip(in_hex(TEXTS), in_hex(KEYS), TRACES, strict=True):
        lines.append(",".join([text, key, *map(str, samples)]))
    Path("set.csv").write_text("\n".join(lines))
    return "set.csv"


def decimal_columns():
    names = [f"{name}{place}" for name, count in (("s", 30), ("ct", 768), ("key", 1632)) for place in range(count)]
    np.savetxt("set.csv", np.hstack([TRACES, TEXTS, KEYS]), "%.9g", ",", header=",".join(names), comments="")
    return "set.csv"


def bare_bytes():
    Path("set").mkdir()
    np.save("set/traces.npy", TRACES)
    TEXTS.tofile("set/ciphertext.bin")
    KEY.tofile("set/key.bin")
    return "set"


def numbered_files():
    Path("set").mkdir()
    for number in range(COUNT):
        np.save(f"set/trace_{number}.npy", TRACES[number])
        TEXTS[number].tofile(f"set/ct_{number}.bin")
        np.save(f"set/key_{number}.npy", KEY)
    return "set"


def preambles():
    Path("set").mkdir()
    for number, text in enumerate(in_hex(TEXTS)):
        np.savetxt(f"set/trace_{number}.txt", TRACES[number], header=f"ciphertext: {text}\nkey: {KEY.tobytes().hex()}")
    return "set"


WRITERS = [
    npz,
    hdf5,
    matlab,
    matlab_in_columns,
    riscure,
    chipwhisperer,
    hex_columns,
    decimal_columns,
    bare_bytes,
    numbered_files,
    preambles,
]


@pytest.mark.parametrize("write", WRITERS)
def test_wide_texts_and_keys_open_in_every_reader(write):
    data = evelab.open_dataset(write()).profiling
    np.testing.assert_allclose(np.asarray(data.traces), TRACES, rtol=1e-6)
    assert_array_equal(data.ciphertext, TEXTS)
    assert_array_equal(data.key, KEYS)


@pytest.mark.parametrize("kind", ["npy", "txt", "bin"])
@pytest.mark.parametrize("two_sets", [False, True])
def test_they_can_be_given_as_files(kind, two_sets):
    for name, table in (("texts", TEXTS), ("secret", KEY[None])):
        np.save(f"{name}.npy", table)
        Path(f"{name}.txt").write_text("\n".join(in_hex(table)))
        table.tofile(f"{name}.bin")
    arrays = {"profiling_traces": TRACES[:25], "attack_traces": TRACES[25:]} if two_sets else {"traces": TRACES}
    np.savez("set.npz", **arrays)
    sets = evelab.open_dataset("set.npz", plaintext=f"texts.{kind}", key=f"secret.{kind}").sets.values()
    assert_array_equal(np.vstack([part.plaintext for part in sets]), TEXTS)
    assert_array_equal(np.vstack([part.key for part in sets]), KEYS)


@pytest.mark.parametrize("count", [102, 1632])
def test_a_key_in_hex_is_one_key_also_where_its_length_fits_the_traces(rng, count):
    traces = rng.normal(size=(count, 4))
    np.save("traces.npy", traces)
    assert_array_equal(evelab.open_dataset("traces.npy", key=KEY.tobytes().hex()).profiling.fixed_key, KEY)
    assert_array_equal(evelab.TraceSet(traces, key=KEY.tobytes().hex()).fixed_key, KEY)


def test_beside_wide_texts_a_key_of_as_many_bytes_as_traces_is_one_key(rng):
    arrays = {"traces": rng.normal(size=(1632, 4)), "plaintext": np.zeros((1632, 768), np.uint8), "key": KEY}
    np.savez("set.npz", **arrays)
    assert_array_equal(evelab.open_dataset("set.npz").profiling.fixed_key, KEY)
    assert_array_equal(evelab.TraceSet(**arrays).fixed_key, KEY)


def test_with_first_bare_bytes_stay_blocks_unless_another_field_is_wide():
    np.save("traces.npy", TRACES)
    TEXTS.tofile("texts.bin")
    blocks = evelab.open_dataset("traces.npy", plaintext="texts.bin", first=10)
    assert_array_equal(blocks.profiling.plaintext, TEXTS.reshape(-1, 16)[:10])
    assert any("rows of 768 fit" in note for note in blocks.notes)
    wide = evelab.open_dataset("traces.npy", plaintext="texts.bin", key=KEY.tobytes().hex(), first=10)
    assert_array_equal(wide.profiling.plaintext, TEXTS[:10])


def test_info_and_convert_take_them_and_a_users_target_reads_the_result(cli):
    np.savez("set.npz", traces=TRACES, plaintext=TEXTS, masks=MASKS)
    digits = KEY.tobytes().hex()
    assert cli("info", "set.npz", "--key", digits)["sets"][0]["key"] == "fixed"
    assert digits[:32] not in str(cli("convert", "set.npz", "set.h5", "--key", digits, "--attack-traces", 0))
    data = evelab.open_dataset("set.h5").profiling
    assert data.fields.keys() == {"plaintext", "key", "masks"}
    assert_array_equal(data.masks, MASKS.view(np.uint8))
    target = evelab.Target(
        "wide", 768, 256, lambda texts, part, guess: texts[:, part] ^ guess, lambda keys, part: keys[:, part + 864]
    )
    assert_array_equal(data.hypotheses(target, 767).secret(), TEXTS[:, 767] ^ KEY[-1])


def test_the_limit_is_4096_bytes(cli):
    np.save("traces.npy", TRACES)
    widest = np.full((COUNT, 4096), 200, np.uint8)
    assert evelab.open_dataset("traces.npy", plaintext=widest, key="ab" * 4096).profiling.key.shape == widest.shape
    too_wide = np.full((COUNT, 4112), 200, np.uint8)
    np.save("texts.npy", too_wide)
    too_wide.tofile("texts.bin")
    too_wide[0].tofile("key.bin")
    for option in ("--plaintext=texts.npy", "--plaintext=texts.bin", "--key=key.bin", "--key=" + "ab" * 4097):
        assert "4,096" in cli.error("info", "traces.npy", option)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.uint16([3, 255]), [3, 255]),
        (np.array([3, 0x0D00], ">u2"), [[3, 0], [0, 13]]),
        (np.uint32([[0x010203, 4]]), [[3, 2, 1, 4, 0, 0]]),
        (np.uint64([2**64 - 2]), [[254, 255, 255, 255, 255, 255, 255, 255]]),
        (np.int64([-1664, 1664]), [[0x80, 0xF9], [0x80, 6]]),
        (np.float64([[1, 256], [2, 3]]).T, [[1, 0, 2, 0], [0, 1, 3, 0]]),
    ],
)
def test_a_mask_becomes_as_many_bytes_as_the_widest_needs(values, expected):
    masks = as_mask_bytes(values, "masks")
    assert masks.dtype == np.uint8
    assert masks.tolist() == expected


@pytest.mark.parametrize("values", [[300.5], [np.nan], [2.0**60], [-1], ["a"], np.full((1, 2, 2), 300)])
def test_what_is_no_mask_is_refused(values):
    with pytest.raises(evelab.InputError, match="masks must hold"):
        as_mask_bytes(values, "masks")


@pytest.mark.parametrize("spelling", ["%d", "0x%04x", "%.18e"])
def test_wide_masks_open_from_text(spelling):
    np.save("traces.npy", TRACES)
    np.savetxt("masks.csv", MASKS, spelling, ",")
    assert_array_equal(evelab.open_dataset("traces.npy", masks="masks.csv").profiling.masks, MASKS.view(np.uint8))


@pytest.mark.parametrize("order", [1, -1])
def test_both_sets_get_the_width_of_the_wider_and_one_note(order):
    masks = [MASKS % 256, MASKS][::order]
    np.savez("first.npz", traces=TRACES, masks=masks[0])
    np.savez("second.npz", traces=TRACES, masks=masks[1])
    in_memory = evelab.Dataset(*(evelab.TraceSet(TRACES, masks=values) for values in masks))
    for data in (in_memory, evelab.open_dataset("first.npz", attack="second.npz")):
        assert_array_equal(data.profiling.masks, masks[0].view(np.uint8))
        assert_array_equal(data.attack.masks, masks[1].view(np.uint8))
        assert sum("2 bytes, lowest first" in note for note in data.notes) == 1
