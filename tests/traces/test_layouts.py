"""The ways in which people save traces give each trace its texts, or a message that names the cause."""

import resource
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from support import KEY, random_bytes

from evelab import InputError, open_dataset

_RNG = np.random.default_rng(1)
COUNT = 12
TRACES, OTHER = _RNG.integers(-99, 99, (2, COUNT, 40), np.int16)
PLAINTEXT, CIPHERTEXT = random_bytes(_RNG, 2, COUNT, 16)
KEYS, ALL, HEX_KEY = np.tile(KEY, (COUNT, 1)), range(COUNT), KEY.tobytes().hex()
LAYOUTS, REFUSED = {}, {}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def layout(write):
    """It returns the arguments of `open_dataset`, with the `rows` and the `fields` besides the plaintext to expect."""
    return LAYOUTS.setdefault(write.__name__, write)


def refused(reason):
    return lambda write: REFUSED.setdefault(write.__name__, (write, reason))[0]


def spelled(row):
    return row.tobytes().hex()


def save(name, array):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, array)
    elif path.suffix == ".bin":
        array.tofile(path)
    elif array.dtype == np.uint8:
        path.write_text("".join(spelled(row) + "\n" for row in np.atleast_2d(array)))
    else:
        np.savetxt(path, array, "%d")


def one_a_file(pattern, array=TRACES, rows=ALL, first=0):
    for row in rows:
        save(pattern.format(row + first), array[row])


def hdf5(name="set.h5", **arrays):
    with h5py.File(name, "a") as file:
        for key, array in arrays.items():
            file[key.replace("__", "/")] = array


def table(header, cells, separator=","):
    lines = [separator.join([*map(str, cells(row)), *map(str, TRACES[row])]) for row in ALL]
    names = [separator.join([*header, *(f"s{sample}" for sample in range(40))])] if header else []
    Path("set.csv").write_text("\n".join(names + lines))


def trs(samples, data, tags=b""):
    sizes = struct.pack("<BBiBBi", 0x41, 4, len(samples), 0x42, 4, samples.shape[1])
    header = sizes + struct.pack("<BBBBBH", 0x43, 1, samples.itemsize, 0x44, 2, data.shape[1]) + tags + b"\x5f\0"
    Path("set.trs").write_bytes(header + np.hstack([data, samples.view(np.uint8)]).tobytes())


@layout
def links_to_another_file_and_within_one():
    hdf5("samples.h5", block=TRACES)
    hdf5(traces=h5py.ExternalLink("samples.h5", "block"), em=OTHER, a__b=PLAINTEXT, plaintext=h5py.SoftLink("/a/b"))
    return {"path": "set.h5"}


@layout
def a_virtual_dataset():
    virtual = h5py.VirtualLayout(TRACES.shape, TRACES.dtype)
    for half in (0, 6):
        hdf5(f"{half}.h5", block=TRACES[half : half + 6])
        virtual[half : half + 6] = h5py.VirtualSource(f"{half}.h5", "block", (6, 40))
    with h5py.File("set.h5", "w") as file:
        file.create_virtual_dataset("traces", virtual)
        file["pt"] = PLAINTEXT
    return {"path": "set.h5"}


@layout
def a_group_for_each_trace_with_attributes():
    with h5py.File("set.h5", "w") as file:
        file.attrs.update(key=HEX_KEY, cipher="AES", input="CH1")
        for row in ALL:
            file[f"capture_{row}/trace"] = TRACES[row]
            file[f"capture_{row}"].attrs["plaintext"] = PLAINTEXT[row]
    return {"path": "set.h5", "fields": ["key"]}


@layout
def a_dataset_for_each_trace_with_gaps():
    hdf5(plaintext=PLAINTEXT, nonces=CIPHERTEXT, **{f"traces__{row}": TRACES[row] for row in (0, 2, 10, 11)})
    return {"path": "set.h5", "rows": [0, 2, 10, 11]}


@layout
def rows_of_variable_length():
    with h5py.File("set.h5", "w") as file:
        file.create_dataset("traces", (COUNT,), h5py.vlen_dtype(np.int16))[:] = list(TRACES)
        file["plaintext"] = np.array([np.void(row.tobytes()) for row in PLAINTEXT])
    return {"path": "set.h5"}


@layout
def a_channel_axis_in_compressed_chunks():
    with h5py.File("set.h5", "w") as file:
        file.create_dataset("traces", data=TRACES[:, None, :], chunks=(5, 1, 7), compression="gzip")
        file["plaintext"], file["trigger"] = PLAINTEXT[:, :, None], OTHER
    return {"path": "set.h5"}


@layout
def a_channel_axis_in_fortran_order():
    np.savez("set.npz", X=np.asfortranarray(TRACES[:, :, None]), pt=PLAINTEXT, sbox_output=CIPHERTEXT, round_key=KEY)
    return {"path": "set.npz"}


@layout
def records():
    records = np.zeros(COUNT, [("id", "u2"), ("textin", "u1", 16), ("wave", "i2", 40)])
    records["textin"], records["wave"] = PLAINTEXT, TRACES
    np.save("set.npy", records)
    return {"path": "set.npy"}


@layout
def a_prefix_that_all_names_share():
    np.savez("set.npz", lab3_traces=TRACES, lab3_textin=PLAINTEXT, lab3_key=KEY, lab3_last_round_key=KEY[::-1])
    return {"path": "set.npz", "fields": ["key"]}


@layout
def two_groups_of_which_only_the_other_has_a_key():
    hdf5(em__traces=TRACES, em__pt=PLAINTEXT, shunt__traces=OTHER, shunt__pt=CIPHERTEXT, shunt__key=KEY)
    return {"path": "set.h5:em/traces"}


@layout
def numbered_groups_of_which_one_is_named():
    hdf5(dev1__traces=TRACES, dev1__pt=PLAINTEXT, dev2__traces=OTHER, dev2__pt=CIPHERTEXT, dev2__key=KEY)
    return {"path": "set.h5", "variable": "dev1"}


@layout
def matlab_cells_of_columns_and_of_strings():
    traces, texts = np.empty((2, COUNT, 1), object)
    for row in ALL:
        traces[row, 0], texts[row, 0] = TRACES[row][:, None], spelled(PLAINTEXT[row])
    scipy.io.savemat("set.mat", {"traces": traces, "plaintext": texts, "mixed": OTHER, "cipher": "AES"})
    return {"path": "set.mat"}


@layout
def a_matlab_array_of_structs():
    records = np.array(list(zip(TRACES, PLAINTEXT, strict=True)), [("trace", object), ("plaintext", object)])
    scipy.io.savemat("set.mat", {"capture": records})
    return {"path": "set.mat"}


@layout
def a_matlab_7_cell():
    with h5py.File("set.mat", "w") as file:
        cells = [file.create_dataset(f"#refs#/{row}", data=TRACES[row][:, None]).ref for row in ALL]
        file["traces"], file["plaintext"] = np.array(cells, h5py.ref_dtype)[:, None], PLAINTEXT.T
    return {"path": "set.mat"}


@layout
def trs_offsets():
    tags = b"".join(struct.pack("<BBi", 0x6B + index, 4, value) for index, value in enumerate((32, 16, 0, 16, 16, 16)))
    trs(TRACES, np.hstack([KEYS, CIPHERTEXT, PLAINTEXT]), tags)
    return {"path": "set.trs", "fields": ["ciphertext", "key"]}


@layout
def a_trs_key_for_the_whole_set():
    parameters = struct.pack("<HH3sBH", 1, 3, b"KEY", 1, 16) + KEY.tobytes()
    trs(TRACES, PLAINTEXT, bytes([0x76, len(parameters)]) + parameters)
    return {"path": "set.trs", "fields": ["key"]}


@layout
def trs_data_in_an_order_that_the_user_names():
    trs(TRACES, np.hstack([KEYS, PLAINTEXT]))
    return {"path": "set.trs", "plaintext": "set.trs:data[16:32]", "key": "set.trs:data[:16]", "fields": ["key"]}


@layout
def gaps_in_numbers_from_one():
    one_a_file("Trace ({}).csv", rows=[0, 3, 9, 11], first=1)
    save("texts.txt", PLAINTEXT)
    return {"path": ".", "plaintext": "texts.txt", "rows": [0, 3, 9, 11]}


@layout
def gaps_and_only_the_first_traces():
    one_a_file("{}.npy", rows=[0, 3, 4, 9])
    save("plaintext.txt", PLAINTEXT)
    return {"path": ".", "first": 3, "rows": [0, 3, 4]}


@layout
def gaps_with_a_line_for_each_file():
    one_a_file("{}.npy", rows=[2, 3, 9])
    save("plaintext.txt", PLAINTEXT[[2, 3, 9]])
    return {"path": ".", "rows": [2, 3, 9]}


@layout
def both_ends_missing_and_the_first_number_given():
    one_a_file("{}.npy", rows=[1, 3, 9], first=1)
    save("plaintext.txt", PLAINTEXT)
    return {"path": ".", "numbered_from": 1, "rows": [1, 3, 9]}


@layout
def a_missing_chunk():
    one_a_file("traces_{}.npy", TRACES.reshape(3, 4, 40), [0, 2])
    save("plaintext.npy", PLAINTEXT)
    return {"path": ".", "rows": [0, 1, 2, 3, 8, 9, 10, 11]}


@layout
def other_files_missing_on_each_side():
    one_a_file("traces/{}.npy", rows=[0, 1, 2, 4, 5, 11])
    one_a_file("plaintexts/pt{:03}.txt", PLAINTEXT, [0, 1, 3, 4, 5, 11])
    return {"path": ".", "rows": [0, 1, 4, 5, 11]}


@layout
def a_folder_of_texts_as_an_option():
    one_a_file("scope/{}.npy", rows=[1, 2, 10])
    one_a_file("sent/{}.bin", PLAINTEXT)
    return {"path": "scope", "plaintext": "sent", "rows": [1, 2, 10]}


@layout
def an_empty_first_file():
    one_a_file("trace{}.csv")
    Path("trace0.csv").write_text("")
    save("plaintext.txt", PLAINTEXT)
    return {"path": ".", "rows": range(1, COUNT)}


@layout
def fields_in_other_chunks_than_the_traces():
    one_a_file("traces{}.npy", TRACES.reshape(3, 4, 40), range(3))
    one_a_file("plaintext{}.npy", PLAINTEXT.reshape(2, 6, 16), range(2))
    return {"path": "."}


@layout
def a_folder_for_each_run():
    for run, rows in ((9, slice(5)), (10, slice(5, None))):
        for name, array in (("traces", TRACES[rows]), ("textin", PLAINTEXT[rows]), ("key", KEY)):
            save(f"run{run}/{name}.npy", array)
    return {"path": ".", "fields": ["key"]}


@layout
def a_key_in_the_folder_of_only_one_run():
    a_folder_for_each_run()
    Path("run9/key.npy").unlink()
    return {"path": "."}


@layout
def a_file_of_metadata_beside_the_traces():
    save("capture.npy", TRACES)
    np.savez("meta.npz", plaintext=PLAINTEXT, key=KEY)
    save("old/key.txt", KEY[::-1])
    Path("traces.png").write_bytes(bytes(9))
    return {"path": ".", "fields": ["key"]}


@layout
def a_table_of_texts_beside_the_traces():
    one_a_file("traces/run_{:04}")
    lines = [f"{row};{spelled(CIPHERTEXT[row])};{spelled(PLAINTEXT[row]).upper()}" for row in ALL]
    Path("metadata.csv").write_text("\n".join(["Monday's run", "No;Cipher Text;Plain Text", *lines, ";;"]))
    return {"path": ".", "fields": ["ciphertext"]}


@layout
def a_file_that_names_its_traces_beside_one_that_does_not():
    np.savez("capture.npz", traces=TRACES, plaintext=PLAINTEXT)
    save("calibration.npy", OTHER)
    return {"path": "."}


@layout
def texts_in_names_without_numbers():
    for row in ALL:
        save(f"pt_{spelled(PLAINTEXT[row])}_ct_{spelled(CIPHERTEXT[row])}.npy", TRACES[row])
    return {"path": ".", "fields": ["ciphertext"], "rows": sorted(ALL, key=lambda row: spelled(PLAINTEXT[row]))}


@layout
def texts_in_the_preamble_of_each_file():
    for row in ALL:
        np.savetxt(f"{row}.csv", TRACES[row], "%d", header=f"plaintext: {spelled(PLAINTEXT[row])}\nkey = {HEX_KEY}")
    return {"path": ".", "fields": ["key"]}


@layout
def a_segment_without_its_project():
    for name, array in (("traces", TRACES), ("textin", PLAINTEXT), ("keylist", KEYS), ("knownkey", KEY)):
        save(f"set_data/traces/2020.01.01_0{name}.npy", np.concatenate([array, array[:1]]))
    Path("set_data/traces/config_2020.01.01_0.cfg").write_text(f"numTraces = {COUNT}")
    return {"path": ".", "fields": ["key"]}


@layout
def two_segments_without_anything_else():
    for stamp, rows in (("2020.01.01-23.59.07", slice(5)), ("2020.01.02-00.00.01", slice(5, None))):
        for name, array in (("traces", TRACES[rows]), ("textin", PLAINTEXT[rows]), ("keylist", KEYS[rows])):
            save(f"{stamp}_{name}.npy", array)
        save(f"{stamp}_knownkey.npy", KEY)
    return {"path": ".", "fields": ["key"]}


@layout
def hex_columns_among_others():
    header = ["id", "Key", "gain", "Plaintext", "round_key"]
    table(header, lambda row: [row * row, HEX_KEY, 1.5, spelled(PLAINTEXT[row]), spelled(CIPHERTEXT[row])], ";")
    return {"path": "set.csv", "fields": ["key"]}


@layout
def hex_columns_between_spaces():
    table(["pt"], lambda row: ["0x" + spelled(PLAINTEXT[row])], " ")
    return {"path": "set.csv"}


@layout
def hex_with_spaces_in_quotes():
    table(["timestamp", "plaintext"], lambda row: [1000 + row, f'"{PLAINTEXT[row].tobytes().hex(" ")}"'])
    return {"path": "set.csv"}


@layout
def hex_columns_without_a_header():
    table([], lambda row: [spelled(CIPHERTEXT[row]), spelled(PLAINTEXT[row])])
    return {"path": "set.csv", "plaintext": "set.csv[1:2]", "ciphertext": "set.csv[0:16]", "fields": ["ciphertext"]}


@layout
def a_hex_column_after_samples_that_are_named_by_numbers():
    lines = [[*range(40), "pt"], *([*TRACES[row], spelled(PLAINTEXT[row])] for row in ALL)]
    Path("set.csv").write_text("\n".join(",".join(map(str, line)) for line in lines))
    return {"path": "set.csv"}


@layout
def a_short_header_in_a_comment():
    table([], lambda row: [spelled(PLAINTEXT[row])])
    Path("set.csv").write_text("# plaintext,samples\n" + Path("set.csv").read_text())
    return {"path": "set.csv"}


@layout
def texts_as_strings_of_bytes_beside_links_in_a_circle():
    hdf5(traces=TRACES, pt=PLAINTEXT.view("S16").ravel(), loop=h5py.SoftLink("/loop"), top=h5py.SoftLink("/"))
    return {"path": "set.h5"}


@layout
def a_column_for_each_byte():
    table([f"pt{byte}" for byte in range(16)], lambda row: PLAINTEXT[row])
    return {"path": "set.csv"}


@layout
def bytes_and_samples_in_one_table_without_a_header():
    table([], lambda row: PLAINTEXT[row])
    return {"path": "set.csv[16:]", "plaintext": "set.csv[:16]"}


@layout
def a_column_that_the_user_names():
    table(["sent", "plaintext"], lambda row: [spelled(PLAINTEXT[row]), spelled(CIPHERTEXT[row])])
    return {"path": "set.csv", "plaintext": "set.csv:sent"}


@layout
def bytes_and_samples_in_one_matrix():
    np.save("set.npy", np.hstack([TRACES, PLAINTEXT]))
    return {"path": "set.npy[:40]", "plaintext": "set.npy[40:56]"}


@layout
def options_go_before_flawed_and_other_fields():
    np.savez("set.npz", key=CIPHERTEXT, plaintext=OTHER[:3, :, None].repeat(2, 2), output=TRACES, last=PLAINTEXT)
    return {"path": "set.npz:output", "plaintext": "set.npz:last", "key": HEX_KEY, "fields": ["key"]}


@layout
def bare_big_endian_samples_and_bare_texts():
    for name, array in (("scope.bin", TRACES.astype(">i2")), ("plaintext.bin", PLAINTEXT), ("key.bin", KEY)):
        save(name, array)
    return {"path": ".", "dtype": ">i2", "samples": 40, "fields": ["key"]}


@layout
def a_bare_file_for_each_trace():
    one_a_file("{}.bin", TRACES.astype("<f4"))
    save("plaintext.txt", PLAINTEXT)
    return {"path": ".", "dtype": "float32"}


@layout
def a_separator_that_the_user_names():
    table([], lambda row: [], ":")
    return {"path": "set.csv", "separator": ":", "plaintext": PLAINTEXT}


@layout
def a_table_that_names_the_files_in_another_order():
    one_a_file("scope/t{}.npy")
    lines = [f"t{row}.npy,{spelled(PLAINTEXT[row])}" for row in sorted(ALL, key=str)]
    Path("index.csv").write_text("\n".join(["File name,pText", *lines]))
    return {"path": ".", "plaintext": "index.csv"}


@layout
def files_that_options_name_are_taken_for_nothing_else():
    one_a_file("scope{}.csv")
    save("output.txt", PLAINTEXT)
    save("secret.txt", KEY)
    return {"path": ".", "plaintext": "output.txt", "key": "secret.txt", "fields": ["key"]}


@layout
def arrays_that_options_name_are_taken_for_nothing_else():
    np.savez("set.npz", TRACES, np.hstack([KEYS, PLAINTEXT]))
    return {"path": "set.npz", "plaintext": "set.npz:arr_1[16:]"}


@layout
def one_of_two_channels_in_each_file():
    for row in ALL:
        scipy.io.savemat(f"Trace ({row}).mat", {"A": TRACES[row], "B": OTHER[row], "plaintext": PLAINTEXT[row]})
    return {"path": ".", "variable": "A"}


@layout
def the_texts_of_the_group_that_is_named():
    for group, traces, texts in (("fixed", OTHER, CIPHERTEXT), ("random", TRACES, PLAINTEXT)):
        save(f"traces_{group}.npy", traces)
        save(f"plaintext_{group}.npy", texts)
    save("key_fixed.npy", KEY)
    return {"path": ".", "variable": "random"}


@layout
def columns_named_by_their_times():
    header = ",".join(f"{step / 2:g} ns" for step in range(-9, 31))
    np.savetxt("set.csv", TRACES, "%d", ",", header=header, comments="")
    return {"path": "set.csv", "plaintext": PLAINTEXT}


@layout
def bare_texts_for_numbers_with_gaps():
    one_a_file("{}.npy", rows=[0, 3, 4, 7, 8, 9])
    save("plaintext.bin", PLAINTEXT)
    return {"path": ".", "rows": [0, 3, 4, 7, 8, 9]}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_gives_each_trace_with_its_texts(name):
    options = LAYOUTS[name]()
    rows, fields = list(options.pop("rows", ALL)), ["plaintext", *options.pop("fields", [])]
    data = open_dataset(**options)
    assert (data.attack, sorted(data.profiling.fields)) == (None, sorted(fields))
    np.testing.assert_array_equal(data.profiling.traces, TRACES[rows])
    for role in fields:
        right = {"plaintext": PLAINTEXT, "ciphertext": CIPHERTEXT, "key": KEYS}[role]
        np.testing.assert_array_equal(data.profiling.fields[role], right[rows])
        assert f"the {role} from " in data.notes[0]
    assert not any(note.startswith("Did not use") and "textin" in note for note in data.notes)
    assert not any(HEX_KEY in note or str(Path.cwd()) in note for note in data.notes)


@refused("links to gone.h5, which is missing")
def a_broken_link_beside_another_matrix():
    hdf5(traces=h5py.ExternalLink("gone.h5", "block"), em=OTHER)
    return {"path": "set.h5"}


@refused("made of 6.h5, which is missing")
def a_virtual_dataset_that_lacks_a_part():
    options = a_virtual_dataset()
    Path("6.h5").unlink()
    return options


@refused("pickles are never loaded")
def pickled_traces_beside_another_matrix():
    np.savez("set.npz", traces=np.array([*TRACES[1:], TRACES[0, 1:]], object), em=OTHER)
    return {"path": "set.npz"}


@refused("is a pickle")
def a_pickle_of_traces_beside_another_matrix():
    Path("traces.pkl").write_bytes(b"\x80\x04\x00")
    save("em.npy", OTHER)
    return {"path": "."}


@refused("save one channel")
def two_channels_beside_another_matrix():
    np.savez("set.npz", traces=np.dstack([TRACES, OTHER]), em=OTHER)
    return {"path": "set.npz"}


@refused("non-empty")
def empty_traces_beside_another_matrix():
    np.savez("set.npz", traces=TRACES[:0], em=OTHER)
    return {"path": "set.npz"}


@refused("row 11 is empty")
def an_empty_cell_beside_another_matrix():
    scipy.io.savemat("set.mat", {"traces": np.array([*TRACES[1:], TRACES[0, :0]], object), "em": OTHER})
    return {"path": "set.mat"}


@layout
def a_prompt_before_the_first_line():
    save("plaintext.txt", PLAINTEXT)
    np.savetxt("traces.txt", TRACES, "%d")
    for path in Path().iterdir():
        path.write_text("> " + path.read_text())
    return {"path": "."}


@layout
def a_key_as_the_title_of_the_plaintexts():
    save("traces.npy", TRACES)
    Path("plaintext.txt").write_text("\n".join([f"key: {HEX_KEY}", *map(spelled, PLAINTEXT)]))
    return {"path": "."}


@refused("line 1 of .* holds a row of bytes among words")
def words_before_the_first_text():
    save("traces.npy", TRACES)
    Path("plaintext.txt").write_text("sent " + "\n".join(map(spelled, PLAINTEXT)))
    return {"path": "."}


@refused("line 1 of .* holds 'Out")
def words_before_the_first_trace():
    save("plaintext.npy", PLAINTEXT)
    Path("traces.txt").write_text("Out: " + "\n".join(" ".join(map(str, trace)) for trace in TRACES))
    return {"path": "."}


@layout
def a_small_table_of_masks():
    np.savez("set.npz", traces=TRACES, plaintext=PLAINTEXT, mask=np.arange(4, dtype=np.uint8))
    return {"path": "set.npz"}


def test_masks_that_lack_a_row_are_no_small_table():
    np.savez("set.npz", traces=TRACES, plaintext=PLAINTEXT, masks=CIPHERTEXT[1:])
    with pytest.raises(InputError, match="masks has 11 rows"):
        open_dataset("set.npz")


@refused("traces/ holds no files")
def an_empty_folder_of_traces_beside_another_matrix():
    Path("traces").mkdir()
    save("em.npy", OTHER)
    return {"path": "."}


@refused("name one with --plaintext")
def two_files_that_could_be_the_plaintext():
    for name, array in (("traces.npy", TRACES), ("pt.txt", PLAINTEXT), ("pt_fpga.txt", CIPHERTEXT)):
        save(name, array)
    return {"path": "."}


@refused("any of traces_fixed.npy, traces_random.npy")
def two_groups_of_traces():
    return {"path": the_texts_of_the_group_that_is_named()["path"]}


@refused("read as one trace")
def all_traces_in_one_vector():
    np.savez("set.npz", traces=TRACES.ravel(), plaintext=PLAINTEXT)
    return {"path": "set.npz"}


@refused("the key has 8 bytes")
def half_a_key():
    np.savez("set.npz", traces=TRACES, plaintext=PLAINTEXT, key=KEY[:8])
    return {"path": "set.npz"}


@refused("give one key, or one for each trace")
def a_few_keys():
    np.savez("set.npz", traces=TRACES, plaintext=PLAINTEXT, key=KEYS[:3])
    return {"path": "set.npz"}


@refused("--numbered-from 0 or 1")
def gaps_and_both_ends_missing():
    return {"path": both_ends_missing_and_the_first_number_given()["path"], "first": 3}


@refused("rows of the missing numbers too")
def gaps_and_too_few_texts():
    one_a_file("{}.npy", rows=[0, 3, 9])
    save("plaintext.txt", PLAINTEXT[:5])
    return {"path": ".", "first": 3}


@refused("the same number")
def traces_from_one_and_texts_from_zero():
    one_a_file("trace{}.npy", first=1)
    one_a_file("plaintext{}.npy", PLAINTEXT)
    return {"path": "."}


@refused("nothing says which row")
def a_table_for_files_in_no_order():
    for row in ALL:
        save(f"{spelled(CIPHERTEXT[row])}.npy", TRACES[row])
    return {"path": ".", "plaintext": PLAINTEXT}


@refused("line 4 .* an empty cell")
def a_hex_column_with_a_hole():
    table(["plaintext"], lambda row: ["" if row == 2 else spelled(PLAINTEXT[row])])
    return {"path": "set.csv"}


@refused("line 3 .* an empty cell")
def a_trace_that_lacks_its_first_sample():
    np.savetxt("set.csv", np.ones((2, 40)), delimiter=",")
    Path("set.csv").write_text(Path("set.csv").read_text() + ",2" * 39)
    return {"path": "set.csv"}


@refused("has 16 columns")
def columns_past_the_end():
    hdf5(traces=TRACES, data=PLAINTEXT)
    return {"path": "set.h5", "plaintext": "set.h5:data[8:24]"}


@refused("say --dtype and --samples")
def bare_samples_without_a_description():
    save("set.bin", TRACES)
    return {"path": "set.bin"}


@refused("no whole number of traces")
def bare_samples_of_another_length():
    return bare_samples_without_a_description() | {"dtype": "int16", "samples": 41}


@pytest.mark.parametrize("name", REFUSED)
def test_a_flawed_or_ambiguous_layout_names_the_cause_and_no_wrong_cure(name):
    write, reason = REFUSED[name]
    with pytest.raises(InputError, match=reason) as refusal:
        open_dataset(**write())
    assert "--first" not in str(refusal.value)


def test_the_notes_account_for_every_array():
    np.savez("set.npz", traces=TRACES, pt=PLAINTEXT, last_round_key=KEY, setup=np.array([None]), key=KEY)
    assert open_dataset("set.npz", key=KEY[::-1].tobytes().hex()).notes == (
        "Took the traces from set.npz:traces, the plaintext from pt, the key from the given digits.",
        "Did not use last_round_key, key.",
        "Could not read set.npz:setup: it holds Python objects, and pickles are never loaded.",
    )


def test_a_key_of_eight_bytes_is_one_key():
    save("traces.npy", TRACES)
    save("key.npy", KEY[:8])
    for key in (None, spelled(KEY[:8])):
        np.testing.assert_array_equal(open_dataset(".", plaintext=PLAINTEXT[:, :8], key=key).profiling.key, KEYS[:, :8])


def test_each_file_of_a_folder_keeps_what_it_says_of_itself():
    for part in (0, 1):
        hdf5(f"{part}.h5", traces=TRACES[6 * part : 6 * part + 6], key=KEY + part)
    with h5py.File("1.h5", "a") as file:
        file.attrs.update(simulated=True)
    data = open_dataset(".")
    assert "These traces are simulated." in data.notes
    np.testing.assert_array_equal(data.profiling.key, np.repeat([KEY, KEY + 1], 6, axis=0))


def test_one_given_key_is_the_attack_key_where_the_profiling_keys_vary():
    hdf5(train__traces=TRACES, train__key=CIPHERTEXT, test__traces=OTHER, test__key=KEY[::-1])
    data = open_dataset("set.h5", key=HEX_KEY, attack_plaintext=PLAINTEXT)
    np.testing.assert_array_equal([data.profiling.key, data.attack.key], [CIPHERTEXT, KEYS])
    assert (data.profiling.plaintext, data.attack.plaintext.tolist()) == (None, PLAINTEXT.tolist())


def test_a_folder_needs_few_descriptors(monkeypatch):
    monkeypatch.setattr("evelab.traces.formats.mapped.FEWEST_MAPPED_BYTES", 0)
    one_a_file("{}.npy", TRACES.repeat(25, axis=0), range(300))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        np.testing.assert_array_equal(open_dataset(".").profiling.traces, TRACES.repeat(25, axis=0))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("locked", [True, False])
@pytest.mark.parametrize(("swing", "period"), [(0, 9), (30, 9), (110, 2), (110, 4), (110, 7.3), (110, 50), (125, 20)])
def test_trs_bytes_keep_their_sign_under_a_large_clock(rng, dtype, locked, swing, period):
    phases = 2 * np.pi * (np.arange(200) / period + rng.random((200, 1)) * (not locked))
    levels = np.clip((swing * np.cos(phases) + rng.normal(0, 4, phases.shape)).round(), -128, 127)
    stored = (levels + 128 * (dtype == np.uint8)).astype(dtype)
    trs(stored, random_bytes(rng, 200, 16))
    read = np.asarray(open_dataset("set.trs").profiling.traces, int)
    # Where nothing wraps, either reading only moves each sample by a constant.
    assert not np.ptp(read - stored, axis=0).any()
    assert dtype == np.uint8 or (read == stored).all()
    np.testing.assert_array_equal(open_dataset("set.trs", dtype=dtype.__name__).profiling.traces, stored)
