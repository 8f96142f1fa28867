import pickle
import struct
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import trsfile
from hypothesis import given
from hypothesis import strategies as st
from instruments import keysight, opentitan, tektronix, zarr_group
from support import KEY, random_bytes

from evelab import Dataset, InputError, TraceSet, open_dataset
from evelab.traces.writing import write_ascad

# trsfile leaves a file open where it refuses one.
pytestmark = pytest.mark.filterwarnings("ignore:unclosed file.*trs:ResourceWarning")

_RNG = np.random.default_rng(0)
TRACES, PLAINTEXT = _RNG.integers(-999, 999, (12, 40), np.int16), random_bytes(_RNG, 12, 16)


def npz(path, save=np.savez):
    save(path / "set.npz", Traces=TRACES, textin=PLAINTEXT, key=KEY)
    return path / "set.npz"


def arrays(path):
    np.save(path / "trace_array.npy", np.asfortranarray(TRACES.astype(">i2")))
    np.save(path / "Plaintexts.npy", PLAINTEXT.astype(float))
    (path / "key.txt").write_text(KEY.tobytes().hex())
    (path / "README.txt").write_text("Captured on Monday")
    return path


def matlab(path, version="5"):
    scipy.io.savemat(
        path / "set.mat", {"power": TRACES.T, "plaintext": PLAINTEXT.T, "key": KEY, "rate": 1e9}, format=version
    )
    return path / "set.mat"


def ascad(path):
    write_ascad(path / "set.h5", Dataset(TraceSet(TRACES, PLAINTEXT, KEY)), 2)
    return path / "set.h5"


def ets(path):
    with h5py.File(path / "set.ets", "w") as file:
        file.create_dataset("traces", data=TRACES, compression="gzip")
        file["metadata/plaintext"], file["metadata/key"] = (
            [row.tobytes().hex() for row in PLAINTEXT],
            np.tile(KEY, (12, 1)),
        )
    return path / "set.ets"


def riscure(path):
    parameter = trsfile.traceparameter.ByteArrayParameter
    with trsfile.open(str(path / "set.trs"), "w") as file:
        for trace, plaintext in zip(TRACES, PLAINTEXT, strict=True):
            fields = trsfile.parametermap.TraceParameterMap(
                KEY=parameter(KEY.tobytes()), INPUT=parameter(plaintext.tobytes())
            )
            file.append(trsfile.Trace(trsfile.SampleCoding.SHORT, trace, fields))
    return path / "set.trs"


def chipwhisperer(path):
    folder = path / "set_data/traces"
    folder.mkdir(parents=True)
    for name, rows in (("a", slice(5)), ("off", slice(3)), ("b", slice(5, 12))):
        (folder / f"config_{name}_.cfg").write_text(
            f"[Trace Config]\nnumTraces = {len(TRACES[rows])}\nprefix = {name}_\n"
        )
        np.save(folder / f"{name}_traces.npy", np.pad(TRACES[rows], ((0, 2), (0, 0))))
        np.save(folder / f"{name}_textin.npy", PLAINTEXT[rows])
        np.save(folder / f"{name}_keylist.npy", np.tile(KEY, (9, 1)))
        np.save(folder / f"{name}_textout.npy", np.array([None] * 9))
    lines = [
        f"tracefile{index} = C:\\old\\set_data\\traces\\config_{name}_.cfg\nenabled{index} = {name != 'off'}"
        for index, name in enumerate(["a", "off", "stale", "b", "a"])
    ]
    (path / "set.cwp").write_text("[Trace Management]\n" + "\n".join(lines))
    return path / "set.cwp"


def zipped(path):
    chipwhisperer(path / "inner")
    with zipfile.ZipFile(path / "set.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for file in (path / "inner").rglob("*.*"):
            archive.write(file, file.relative_to(path))
    return path / "set.zip"


def beside(path, file):
    np.savetxt(path / "plain.txt", PLAINTEXT, "%02X")
    np.save(path / "key.npy", KEY)
    return file


def lecroy(path):
    header = bytearray(b"WAVEDESC".ljust(346, b"\0"))
    struct.pack_into(">hh7I", header, 32, 1, 0, 346, 0, 0, 192, 0, 0, TRACES.nbytes)
    for offset, layout, values in ((116, ">I", [TRACES.size]), (144, ">I", [12]), (156, ">2f", [0.5, -2])):
        struct.pack_into(layout, header, offset, *values)
    (path / "C1.trc").write_bytes(b"#9000000000" + header + bytes(192) + (2 * TRACES - 4).astype(">i2").tobytes())
    return beside(path, path)


def text(path):
    np.savetxt(path / "traces.csv", TRACES, "%d", ",")
    return beside(path, path)


def one_trace_a_file(path):
    for index, trace in enumerate(TRACES):
        rows = np.column_stack([np.arange(40) * 1e-9, trace])
        np.savetxt(path / f"scope {index}.csv", rows, delimiter=",", header="Model,X1\nTime,Ampl", comments="")
    return beside(path, path)


def zarr_store(path, name, version):
    return zarr_group(path / name, {"traces": TRACES, "plaintext": PLAINTEXT, "key": KEY}, version=version)


WRITERS = {
    **{
        writer.__name__: writer
        for writer in (npz, arrays, matlab, ascad, ets, riscure, chipwhisperer, zipped, lecroy, text, one_trace_a_file)
    },
    "compressed npz": lambda path: npz(path, np.savez_compressed),
    "matlab 4": lambda path: matlab(path, "4"),
    "tektronix": lambda path: beside(path, tektronix(path / "scope.wfm", 2 * TRACES - 4).parent),
    "keysight": lambda path: beside(path, keysight(path / "scope.bin", {"1": TRACES}).parent),
    "zarr 2": lambda path: zarr_store(path, "set", 2),
    "zarr 3 as a zip": lambda path: zarr_store(path, "set.zip", 3),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_set(tmp_path, name):
    data = open_dataset(WRITERS[name](tmp_path))
    assert data.attack is None
    np.testing.assert_array_equal(data.profiling.traces, TRACES)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(data.profiling.traces))[3:9, 5:7], TRACES[3:9, 5:7])
    np.testing.assert_array_equal(data.profiling.plaintext, PLAINTEXT)
    np.testing.assert_array_equal(data.profiling.fixed_key, KEY)


DAMAGED = WRITERS | {"opentitan": lambda path: opentitan(path / "set.db", TRACES, PLAINTEXT, KEY)}


@pytest.mark.parametrize("name", DAMAGED)
@given(seed=st.integers(0, 2**32), truncate=st.booleans())
def test_a_damaged_file_opens_or_gives_a_clear_error_in_little_memory(tmp_path_factory, name, seed, truncate):
    folder, rng = tmp_path_factory.mktemp("damaged"), np.random.default_rng(seed)
    path = DAMAGED[name](folder)
    victim = (
        rng.choice(sorted(filter(Path.is_file, folder.rglob("*")))) if path.is_dir() or path.suffix == ".cwp" else path
    )
    content = np.fromfile(victim, np.uint8)
    content[rng.integers(0, min(len(content), rng.choice([200, 10**6])), 0 if truncate else 4)] = rng.integers(256)
    content[: rng.integers(len(content)) if truncate else None].tofile(victim)
    tracemalloc.start()
    try:
        assert np.asarray(open_dataset(path).profiling.traces).size
    except InputError as error:
        assert "\n" not in str(error)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 300 << 20


@pytest.mark.parametrize(("place", "value"), [(145, 0x08), (184, 0xEE)], ids=["complex flag", "type of the samples"])
def test_a_matlab_tag_that_would_end_the_process_is_refused(tmp_path, place, value):
    content = np.fromfile(path := matlab(tmp_path), np.uint8)
    content[place] = value
    content.tofile(path)
    with pytest.raises(InputError, match=r"damaged.* at byte"):
        open_dataset(path)


def test_a_last_matrix_opens_although_octave_overstates_its_size(tmp_path):
    scipy.io.savemat(path := tmp_path / "set.mat", {"traces": TRACES})
    content = np.fromfile(path, np.uint32)
    content[33] += 4
    content.tofile(path)
    np.testing.assert_array_equal(open_dataset(path, traces_in="rows").profiling.traces, TRACES)


@pytest.mark.parametrize("writer", [npz, matlab, ascad, ets, riscure, zipped])
def test_a_truncated_binary_file_is_refused(tmp_path, writer):
    path = writer(tmp_path)
    path.write_bytes(path.read_bytes()[:-150])
    with pytest.raises(InputError, match="truncated"):
        open_dataset(path)


def test_a_pickle_is_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    np.save(tmp_path / "traces.npy", np.array([Trap()]))
    np.savez(tmp_path / "set.npz", traces=TRACES, key=np.array([Trap()]))
    with pytest.raises(InputError, match="never loads"):
        open_dataset(tmp_path / "traces.npy")
    assert "pickles are never loaded" in open_dataset(tmp_path / "set.npz").notes[-1]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "size", "reason"),
    [("../out.npy", 1, "outside"), ("C:\\out.npy", 1, "outside"), ("big.npy", 300 << 20, "expand")],
)
def test_a_zip_cannot_escape_or_explode(tmp_path, name, size, reason):
    with zipfile.ZipFile(tmp_path / "set.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(name, bytes(size))
    with pytest.raises(InputError, match=reason):
        open_dataset(tmp_path / "set.zip")


def test_what_is_ambiguous_names_the_option_that_settles_it(tmp_path):
    np.savez(tmp_path / "two.npz", a=TRACES, b=TRACES + 1)
    scipy.io.savemat(tmp_path / "square.mat", {"traces": TRACES[:, :12], "plaintext": PLAINTEXT})
    np.save(tmp_path / "turned.npy", TRACES.T)
    cases = [
        ("two.npz", {}, "--variable", {"variable": "a"}),
        ("square.mat", {}, "--traces-in", {"traces_in": "rows"}),
        ("turned.npy", {"plaintext": PLAINTEXT}, "--traces-in columns", {"traces_in": "columns"}),
        ("two.npz", {"variable": "a", "plaintext": PLAINTEXT[:9]}, "--first 9", {"first": 9}),
    ]
    for name, options, cure, settling in cases:
        with pytest.raises(InputError, match=cure):
            open_dataset(tmp_path / name, **options)
        np.testing.assert_array_equal(
            open_dataset(tmp_path / name, **options, **settling).profiling.traces[:9, :12], TRACES[:9, :12]
        )


def test_two_scope_channels_in_one_folder_are_not_mixed(tmp_path):
    for channel, index in np.ndindex(2, 3):
        np.save(tmp_path / f"C{channel + 1}--Trace--{index}.npy", TRACES[index] + channel)
    with pytest.raises(InputError, match="--variable"):
        open_dataset(tmp_path)
    np.testing.assert_array_equal(open_dataset(tmp_path, variable="C2").profiling.traces, TRACES[:3] + 1)


@pytest.mark.parametrize("masks", [18, 19])
def test_a_raw_ascad_file_opens_and_the_number_of_masks_says_nothing(tmp_path, masks):
    with h5py.File(tmp_path / "raw.h5", "w") as file:
        metadata = np.zeros(12, [("masks", "u1", masks), ("key", "u1", 16), ("plaintext", "u1", 16)])
        metadata["plaintext"] = PLAINTEXT
        file["traces"], file["metadata"] = TRACES, metadata
    data = open_dataset(tmp_path / "raw.h5")
    assert (data.profiling.plaintext == PLAINTEXT).all()
    assert data.profiling.masks.shape == (12, masks)


def test_a_withheld_attack_key_stored_as_zeros_is_unknown(tmp_path):
    part = TraceSet(TRACES, PLAINTEXT, KEY)
    write_ascad(tmp_path / "set.h5", Dataset(part, part), 2)
    with h5py.File(tmp_path / "set.h5", "r+") as file:
        file["Attack_traces/metadata"]["key"] = np.zeros((12, 16), np.uint8)
    assert open_dataset(tmp_path / "set.h5").attack.key is None
    assert (open_dataset(tmp_path / "set.h5", key=KEY.tobytes().hex()).attack.fixed_key == KEY).all()


def test_a_folder_of_lecroy_files_is_traces_whatever_their_title(tmp_path):
    lecroy(tmp_path)
    for index in (1, 2):
        (tmp_path / f"C1--t--0000{index}.trc").write_bytes((tmp_path / "C1.trc").read_bytes())
    for name in ("C1.trc", "plain.txt"):
        (tmp_path / name).unlink()
    np.testing.assert_array_equal(open_dataset(tmp_path).profiling.traces, np.vstack([TRACES, TRACES]))


def test_a_segment_and_named_files_of_other_tools_open(measured):
    segment, named = (open_dataset(measured / name).profiling for name in ("opentitan-kmac-tvla", "des-hardware"))
    assert (segment.traces.shape, max(np.unique(segment.key, axis=0, return_counts=True)[1])) == ((50, 3200), 36)
    assert (named.traces.shape, named.fixed_key.tobytes().hex()) == ((500, 200), "6a65786a65786a65")
    assert (named.plaintext[0].tobytes().hex(), named.traces[0][0]) == ("f75ea0f210a8f605", -0.00089)
