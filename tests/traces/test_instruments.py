"""The files of oscilloscopes and capture tools give their samples, or say what must be chosen."""

import json
import pickle
import shutil
import sqlite3
import warnings
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
import scipy.io
import trsfile
from instruments import keysight, opentitan, rigol, tektronix, zarr_group
from RigolWFM.rigol_dho800_1000_bin import RigolDho8001000Bin
from support import KEY, random_bytes

import evelab
from evelab import InputError, open_dataset
from evelab.algorithms.catalogue import BUILT_IN
from evelab.jobs.shared_files import SharedFiles
from evelab.traces.formats.ascad_v2 import loop_order

_RNG = np.random.default_rng(0)
TRACES, OTHER = _RNG.integers(0, 99, (2, 12, 40), np.int16)
PLAINTEXT = random_bytes(_RNG, 12, 16)


def traces_in(path, **options):
    return np.asarray(open_dataset(path, **options).profiling.traces)


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_tektronix_frames_are_traces_in_volts(tmp_path, version, order, dtype):
    path = tektronix(tmp_path / "scope.wfm", TRACES.astype(dtype), version=version, order=order)
    data = open_dataset(path)
    np.testing.assert_array_equal(data.profiling.traces, TRACES / 2 + 2)
    assert data.timing.sampling_rate == 1e9


def test_a_summary_frame_is_no_trace_and_a_digital_record_is_refused(tmp_path):
    assert len(traces_in(tektronix(tmp_path / "mean.wfm", TRACES, summary=1))) == len(TRACES) - 1
    with pytest.raises(InputError, match="digital"):
        open_dataset(tektronix(tmp_path / "logic.wfm", TRACES, data_type=6))


@pytest.mark.parametrize("start", [b"AG01", b"AG03", b"AG10", b"RG01", b"RG03"])
@pytest.mark.parametrize("labels", [("1", "2"), ("Channel 1", "Channel 2"), ("", " ")])
def test_segments_are_traces_and_channels_are_not(tmp_path, start, labels):
    path = keysight(tmp_path / "scope.bin", dict(zip(labels, (TRACES, OTHER), strict=True)), start=start)
    with pytest.raises(InputError, match="--variable"):
        open_dataset(path)
    np.testing.assert_array_equal(traces_in(path, variable="ch1"), TRACES)
    np.testing.assert_array_equal(traces_in(f"{path}:C2[3:9]"), OTHER[:, 3:9])
    assert open_dataset(path, variable="2").timing.sampling_rate == 1e9


def test_a_rigol_record_is_in_volts_and_its_file_is_closed(tmp_path):
    data = open_dataset(rigol(tmp_path / "scope.wfm", TRACES[0]))
    assert not [file for file in psutil.Process().open_files() if file.path.endswith("scope.wfm")]
    np.testing.assert_allclose(np.diff(data.profiling.traces[0]), np.diff(TRACES[0]) / -25, atol=1e-6)
    assert data.timing.sampling_rate == pytest.approx(1e9)


def test_a_keysight_file_gives_what_its_library_gives_and_holds_no_more(tmp_path):
    path = keysight(tmp_path / "scope.bin", {"CH1": TRACES[:1]}, start=b"RG03")
    parsed = RigolDho8001000Bin.from_bytes(path.read_bytes())
    np.testing.assert_array_equal(traces_in(path)[0], parsed.waveforms[0].samples.values)
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(InputError, match="do not account for its last"):
        open_dataset(path)


@pytest.mark.parametrize("samples", [None, 81])
@pytest.mark.parametrize(
    "write", [lambda path: keysight(path, {"1": TRACES[:1]}), lambda path: tektronix(path, TRACES)]
)
def test_a_header_is_never_read_as_samples(tmp_path, write, samples):
    write(tmp_path / "scope_1.bin")
    for path in (tmp_path, tmp_path / "scope_1.bin"):
        with pytest.raises(InputError, match="says what it holds"):
            open_dataset(path, dtype="float32", samples=samples)


def lines_of(times, *columns):
    return "".join(",".join(map(str, row)) + "\n" for row in zip(times, *columns, strict=True))


TIMES = np.arange(40) * 2e-9
CHANNELS = {
    "far above": '"Channel Data","CH 1","CH 2"\n"Scale",1,2\n"Time (s)","Voltage (V)","Voltage (V)"\n',
    "units": "X,CH1,CH2,\nSecond,Volt,Volt,\n",
    "no corner": ",CH1,CH2\nSecond,Volt,Volt\n",
    "numbers": "x-axis,1,2\nsecond,Volt,Volt\n",
    "math": "TIME,MATH,CH2\n",
    "nameless": "",
}


@pytest.mark.parametrize("name", [*CHANNELS, "increment"])
def test_two_channels_of_a_text_export_are_not_two_traces(tmp_path, name):
    header = CHANNELS.get(name, "X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-1e-3,2e-9,\n")
    path = tmp_path / "scope.csv"
    path.write_text(header + lines_of(TIMES if name in CHANNELS else range(22, 62), TRACES[0], OTHER[0]))
    with pytest.raises(InputError, match="--variable"):
        open_dataset(path)
    data = open_dataset(path, variable="CH2")
    np.testing.assert_array_equal(data.profiling.traces, OTHER[:1])
    assert data.timing.sampling_rate == 5e8


LECROY = "LECROY,1,Waveform\nSegments,12,SegmentSize,40\nSegment,TrigTime,Since\n" + "#1,12-Jan-2024 10:00:00,0\n" * 12
SEQUENCES = {
    "lecroy": LECROY + "Time,Ampl\n" + lines_of(np.tile(TIMES, 12), TRACES.flat),
    "lecroy without time": LECROY + "Ampl\n" + lines_of(TRACES.flat),
    "semicolons": (LECROY + "Time,Ampl\n" + lines_of(np.tile(TIMES, 12), TRACES.flat)).replace(",", ";"),
    "fastframe": "Record Length,40\nFastFrame Count,12\nTIME,CH1\n" + lines_of(np.arange(480) * 2e-9, TRACES.flat),
    "exponents without time": "Record Length,4.000000e+01\nFastFrame Count,1.2E1\nCH1\n" + lines_of(TRACES.flat),
    "spaces without time": "Segments 12 SegmentSize 40\nAmpl\n" + lines_of(TRACES.flat),
    "only the time restarts": lines_of(np.tile(TIMES, 12), TRACES.flat),
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_a_sequence_in_a_text_export_gives_a_trace_a_segment(tmp_path, name):
    (tmp_path / "scope.csv").write_text(SEQUENCES[name])
    data = open_dataset(tmp_path / "scope.csv", plaintext=PLAINTEXT)
    np.testing.assert_array_equal(data.profiling.traces, TRACES)
    assert data.timing.sampling_rate == (None if "without time" in name else 5e8)


def test_a_sequence_that_was_cut_short_is_refused(tmp_path):
    (tmp_path / "scope.csv").write_text(SEQUENCES["lecroy"].rsplit("\n", 13)[0])
    with pytest.raises(InputError, match="12 segments of 40 samples"):
        open_dataset(tmp_path / "scope.csv")


def riscure(path, traces, data, **headers):
    named = {trsfile.Header[name]: value for name, value in headers.items()} | {trsfile.Header.TRS_VERSION: 1}
    with warnings.catch_warnings(action="ignore"), trsfile.open(str(path), "w", headers=named) as file:
        for trace, row in zip(traces, data, strict=True):
            file.append(trsfile.Trace(trsfile.SampleCoding.FLOAT, trace, raw_data=row.tobytes()))
    return path


@pytest.mark.parametrize(("label", "rate"), [("Time (s)", 1e6), ("time [ms]", 1e9), ("Frequency (Hz)", None)])
def test_the_label_of_a_trace_set_says_whether_its_scale_is_a_time(tmp_path, label, rate):
    path = riscure(tmp_path / "set.trs", TRACES, PLAINTEXT, LABEL_X=label, SCALE_X=1e-6)
    assert open_dataset(path).timing.sampling_rate == rate


def test_matlabs_dt_is_the_sampling_interval(tmp_path):
    scipy.io.savemat(tmp_path / "set.mat", {"traces": TRACES, "dt": 4e-9})
    assert open_dataset(tmp_path / "set.mat").timing.sampling_rate == 2.5e8


def test_unnamed_data_bytes_are_both_texts_of_des_where_the_key_or_the_user_says_so(cli, rng):
    des = BUILT_IN["des"]
    key = np.frombuffer(bytes.fromhex("0123456789abcdef"), np.uint8)
    plaintext = random_bytes(rng, 300, 8)
    known = evelab.TraceSet(np.zeros((300, 1)), plaintext, key)
    secrets = [known.hypotheses(des.target("des-first-round"), part).secret() for part in range(8)]
    traces = np.bitwise_count(secrets).T + rng.normal(0, 0.3, (300, 8))
    path = riscure(Path("set.trs"), traces, np.hstack([plaintext, des.run(plaintext, key)]))
    assert open_dataset(path).profiling.plaintext.shape == (300, 16)
    assert evelab.run_cpa(open_dataset(path), algorithm="des").cpa.key.tobytes() == key.tobytes()
    (described,) = cli("info", path, "--key", key.tobytes().hex())["sets"]
    assert (described["ciphertexts_match"], described["algorithm"]) == (True, "DES encryption")


def test_a_few_garbled_rows_are_counted_and_do_not_refute_the_key(cli, rng):
    plaintext = random_bytes(rng, 30_000, 16)
    ciphertext = BUILT_IN["aes"].run(plaintext, KEY)
    ciphertext[[5, 900, 20_001], 3] ^= 1
    np.savez("set.npz", traces=rng.normal(size=(30_000, 8)), plaintext=plaintext, ciphertext=ciphertext, key=KEY)
    (described,) = cli("info", "set.npz")["sets"]
    assert (described["ciphertexts_match"], described["mismatched_rows"]) == (True, 3)
    (described,) = cli("info", "set.npz", "--key", "00" * 16)["sets"]
    assert (described["ciphertexts_match"], described["algorithm"]) == (False, None)


@pytest.mark.parametrize("name", ["project", "project.zip", "packed"])
def test_a_chipwhisperer_7_project_ends_at_its_length(tmp_path, name):
    arrays = {"traces": TRACES, "plaintexts": PLAINTEXT, "keys": np.tile(KEY, (12, 1))}
    path = zarr_group(tmp_path / name, arrays, attributes={"len": 7, "sample_rate": 2e7})
    if name == "packed":
        path = shutil.make_archive(path, "zip", tmp_path, name)
    data = open_dataset(path)
    np.testing.assert_array_equal(data.profiling.traces, TRACES[:7])
    np.testing.assert_array_equal(data.profiling.plaintext, PLAINTEXT[:7])
    assert data.timing.sampling_rate == 2e7


@pytest.mark.parametrize("version", [2, 3])
def test_samples_whose_chunks_are_lost_do_not_pass_for_padding(tmp_path, version):
    padded = np.where(np.arange(40) < 32, TRACES + 1, 0)  # zarr writes no chunk of zeros
    path = zarr_group(tmp_path / "set.zarr", {"traces": padded, "plaintext": PLAINTEXT}, version=version)
    with pytest.raises(InputError, match="no trace has a chunk at sample 32"):
        open_dataset(path)
    np.testing.assert_array_equal(traces_in(f"{path}:traces[0:40]"), padded)


def test_the_files_of_a_store_of_texts_are_inputs(cli):
    np.save("traces.npy", TRACES)
    zarr_group(Path("texts.zarr"), {"plaintext": PLAINTEXT})
    command = ["convert", "traces.npy", "texts.zarr/zarr.json", "--plaintext", "texts.zarr", "--force"]
    assert "is an input" in cli.error(*command)


def test_neither_positions_nor_channels_are_joined_from_parts(tmp_path):
    arrays = {"0/0/traces": TRACES, "0/0/plaintext": PLAINTEXT, "0/1/traces": OTHER, "0/1/plaintext": PLAINTEXT}
    scan = zarr_group(tmp_path / "scan.zarr", arrays)
    with pytest.raises(InputError, match="name the plaintext"):
        open_dataset(scan, variable="0/1", plaintext=scan, first=12)
    database = opentitan(tmp_path / "scan.db", TRACES.astype("<u2"), PLAINTEXT, positions=[0.25, 0.75] * 6)
    np.testing.assert_array_equal(traces_in(database, variable="0.75/0"), TRACES[1::2])
    (folder := tmp_path / "folder").mkdir()
    keysight(folder / "scope_0.bin", {"1": TRACES})
    keysight(folder / "scope_1.bin", {"2": OTHER})
    with pytest.raises(InputError, match="channels CH1, CH2"):
        open_dataset(folder)


@pytest.mark.parametrize("header", ["Time(s),CH1V,CH2V", "Time,Power,Trigger", "Time [s],Dev1/ai0,Dev1/ai1"])
def test_few_curves_over_time_are_channels_whatever_their_names(tmp_path, header):
    (path := tmp_path / "scope.csv").write_text(f"{header}\n" + lines_of(TIMES, *TRACES[:2]))
    with pytest.raises(InputError, match="--variable"):
        open_dataset(path)
    np.testing.assert_array_equal(traces_in(path, variable=header.split(",")[2]), TRACES[1:2])
    if "CH" not in header:
        np.testing.assert_array_equal(traces_in(path, traces_in="columns"), TRACES[:2])


def test_a_rigol_export_without_times_states_its_rate_in_the_header(tmp_path):
    header = "CH1V,CH2V,t0 =-6.000000e-06, tInc = 2.000000e-09,\n"
    (path := tmp_path / "scope.csv").write_text(header + lines_of(*TRACES[:2]).replace("\n", ",,\n"))
    np.testing.assert_array_equal(traces_in(path, variable="CH2"), TRACES[1:2])
    assert open_dataset(path, variable="CH2").timing.sampling_rate == 5e8


@pytest.mark.parametrize("start", ["$ ", "\x1b[0m", "\x1b[2J\x1b[1;32m> "])
def test_a_terminals_codes_and_prompt_cost_no_row(tmp_path, start):
    np.save(tmp_path / "traces.npy", TRACES)
    (path := tmp_path / "texts.txt").write_text(start + "\n".join(row.tobytes().hex() for row in PLAINTEXT))
    np.testing.assert_array_equal(open_dataset(tmp_path / "traces.npy", plaintext=path).profiling.plaintext, PLAINTEXT)


def test_a_stray_row_of_numbers_is_named_and_no_pairing_is_advised(tmp_path):
    (path := tmp_path / "traces.csv").write_text("1e-9,0,40,100,8,1,0,0,0,2\n" + lines_of(*TRACES.T))
    with pytest.raises(InputError, match=r"trace 0 has 10 values.* stray") as refusal:
        open_dataset(path, plaintext=PLAINTEXT)
    assert "--first" not in str(refusal.value)


def test_another_tools_len_cuts_nothing(tmp_path):
    path = zarr_group(tmp_path / "set.zarr", {"traces": TRACES, "plaintext": PLAINTEXT}, attributes={"len": 7})
    assert len(traces_in(path)) == 12


def test_the_positions_of_a_probe_are_never_joined(tmp_path):
    arrays = {"0/0/traces": TRACES, "0/0/plaintext": PLAINTEXT, "0/1/traces": OTHER, "0/1/plaintext": PLAINTEXT[::-1]}
    scarr = zarr_group(tmp_path / "scan.zarr", arrays, version=2)
    database = opentitan(
        tmp_path / "scan.db", [*TRACES, *OTHER], [*PLAINTEXT, *PLAINTEXT[::-1]], KEY, [0] * 12 + [1] * 12
    )
    for path, position in ((scarr, "0/1"), (database, "1/0")):
        with pytest.raises(InputError, match=f"positions 0/0, {position}; name one with --variable"):
            open_dataset(path)
        data = open_dataset(f"{path}:{position}").profiling
        np.testing.assert_array_equal(data.traces, OTHER)
        np.testing.assert_array_equal(data.plaintext, PLAINTEXT[::-1])
    np.testing.assert_array_equal(traces_in(scarr, variable="0/0/traces"), TRACES)


def test_a_zarr_store_is_one_file_of_its_folder_and_can_hold_a_field(tmp_path):
    zarr_group(tmp_path / "capture/traces.zarr", {"power": TRACES}, shards=(10, 32))
    texts = zarr_group(tmp_path / "texts.zarr", {"a/b": PLAINTEXT, "c": PLAINTEXT[::-1]})
    np.save(tmp_path / "capture/key.npy", KEY)
    data = open_dataset(tmp_path / "capture", plaintext=f"{texts}:a/b").profiling
    np.testing.assert_array_equal(data.traces, TRACES)
    np.testing.assert_array_equal(data.plaintext, PLAINTEXT)
    np.testing.assert_array_equal(data.fixed_key, KEY)


def test_a_zarr_store_is_read_lazily_and_each_chunk_is_watched(tmp_path):
    path = zarr_group(tmp_path / "set.zarr", {"traces": TRACES})
    data = open_dataset(path)
    chunk = path / "traces/c/1/0"
    assert chunk in data.sources
    chunk.write_bytes(b"not a chunk")
    traces = data.profiling.traces
    with pytest.raises(InputError, match="changed since it was opened"):
        SharedFiles().guarded(lambda: traces)
    with pytest.raises(InputError, match="damaged"):
        traces[:]


@pytest.mark.parametrize("dtype", ["|O", "|u1"])
@pytest.mark.parametrize("part", ["filters", "compressor"])
def test_a_zarr_array_is_never_unpickled(tmp_path, dtype, part):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    path = zarr_group(tmp_path / "set.zarr", {"traces": TRACES, "key": KEY}, version=2, chunks="auto")
    layout = json.loads((path / "key/.zarray").read_text()) | {"dtype": dtype, "compressor": None, "fill_value": None}
    layout[part] = [{"id": "zlib"}, {"id": "pickle"}] if part == "filters" else {"id": "pickle"}
    (path / "key/.zarray").write_text(json.dumps(layout))
    (path / "key/0").write_bytes(pickle.dumps(Trap()))
    assert open_dataset(path).profiling.key is None
    assert not (tmp_path / "ran").exists()


def test_a_shape_without_its_data_is_refused_at_once(tmp_path):
    with h5py.File(tmp_path / "empty.h5", "w") as file:
        file.create_virtual_dataset("traces", h5py.VirtualLayout((10**7, 10**6), np.int8))
    with h5py.File(tmp_path / "sparse.h5", "w") as file:
        layout = h5py.VirtualLayout((10**7, 10**6), np.int16)
        layout[:12, :40] = h5py.VirtualSource(file.create_dataset("part", data=TRACES))
        file.create_virtual_dataset("traces", layout)
    store = zarr_group(tmp_path / "set.zarr", {"traces": TRACES})
    described = store / "traces/zarr.json"
    described.write_text(json.dumps(json.loads(described.read_text()) | {"shape": [10**7, 10**6]}))
    for name in ("empty.h5", "sparse.h5", "set.zarr"):
        with pytest.raises(InputError, match="without the data"):
            open_dataset(tmp_path / name)


def test_a_database_keeps_its_order_takes_another_sample_type_and_runs_no_view(tmp_path):
    path = opentitan(tmp_path / "a #1?.db", TRACES.astype(np.float32), PLAINTEXT)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("delete from traces where trace_id = 3")
    data = open_dataset(path, dtype="float32").profiling
    np.testing.assert_array_equal(data.traces, np.delete(TRACES, 2, axis=0))
    np.testing.assert_array_equal(data.plaintext, np.delete(PLAINTEXT, 2, axis=0))
    assert list(data.fields) == ["plaintext"]
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("update traces set plaintext = null where trace_id = 5")
    with pytest.raises(InputError, match="id 5 has none"):
        open_dataset(path)
    with closing(sqlite3.connect(tmp_path / "view.db")) as database, database:
        database.execute("create view traces as select x'0000' as wave")
    with pytest.raises(InputError, match="without OpenTitan's table"):
        open_dataset(tmp_path / "view.db")


def test_a_raw_file_of_ascad_v2_gets_the_order_that_its_masks_decide(tmp_path, rng):
    metadata = np.zeros(2, [("plaintext", "u1", 16), ("key", "u1", 16), ("masks", "u1", 19)])
    metadata["masks"] = random_bytes(rng, 2, 19)
    with h5py.File(tmp_path / "raw.h5", "w") as file:
        file["traces"], file["metadata"] = np.ones((2, 1_000_000), np.int8), metadata
    np.testing.assert_array_equal(
        open_dataset(tmp_path / "raw.h5").profiling.permutation, loop_order(metadata["masks"])
    )
    assert loop_order(np.array([[0x11, 0xF2, 3, 4]], np.uint8))[0].tolist() == [
        13,
        10,
        15,
        2,
        7,
        12,
        1,
        14,
        3,
        5,
        4,
        9,
        8,
        11,
        6,
        0,
    ]


def test_the_makers_files_give_their_values(measured):
    folder = measured / "formats"
    frames = np.loadtxt(folder / "fastframe-values.csv", delimiter=",", usecols=range(12_500)).reshape(10, 1250)
    np.testing.assert_allclose(traces_in(folder / "fastframe.wfm"), frames, atol=1e-7)
    np.testing.assert_array_equal(
        traces_in(folder / "keysight.bin")[0], np.fromfile(folder / "keysight.bin", "<f4")[41:]
    )
    with pytest.raises(InputError, match="any of CH 1, CH 2"):
        open_dataset(folder / "rigol-two-channels.csv")
    key = evelab.run_cpa(open_dataset(folder / "des_enc_1c764a2af6e0322e.trs"), algorithm="des").cpa.key
    assert (key & 0xFE).tobytes().hex() == "1c764a2af6e0322e"
