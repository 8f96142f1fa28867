"""No output tells a stated key, unless an attack recovered it or the user asks."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import KEY, random_bytes

import evelab
from evelab.algorithms.aes import SBOX
from evelab.core.disclosure import StatedKeys

HEX = KEY.tobytes().hex()
OTHER_KEY = KEY ^ np.uint8(0x5A)
BYTES = [0, 1, 2]


def saved(name, traces, plaintext, **fields):
    np.savez(name, traces=traces.astype(np.float32), plaintext=plaintext, **fields)
    return name


def everything_written(*results):
    files = [path for path in Path("evelab-report").iterdir() if path.suffix in (".html", ".json", ".csv", ".svg")]
    return "".join([*(result.output for result in results), *(path.name + path.read_text() for path in files)])


@pytest.fixture
def half_leaking(cli, rng):
    """Only byte 0 leaks."""
    plaintext = random_bytes(rng, 500, 16)
    traces = rng.normal(size=(500, 20))
    traces[:, 3] += np.bitwise_count(SBOX[plaintext[:, 0] ^ KEY[0]])
    return saved("capture.npz", traces, plaintext)


@pytest.fixture
def table_device(cli, rng):
    """Bytes 0 and 1 leak a table of their plaintext, and only byte 2 its key."""
    plaintext = random_bytes(rng, 6000, 16)
    traces = rng.normal(size=(6000, 30))
    traces[:, [3, 9]] += np.bitwise_count(random_bytes(rng, 256)[plaintext[:, :2]])
    traces[:, 20] += np.bitwise_count(SBOX[plaintext[:, 2] ^ KEY[2]])
    return saved("table.npz", traces, plaintext)


def guess_from(log_proba, plaintext):
    values = SBOX[plaintext[:, None] ^ np.arange(256, dtype=np.uint8)]
    return int(np.take_along_axis(log_proba, values, axis=1).sum(axis=0).argmax())


def test_what_cpa_gives_does_not_depend_on_the_parts_that_it_did_not_find(cli, half_leaking):
    def outputs(key):
        shown = cli("cpa", half_leaking, "--key", key.tobytes().hex())
        return shown, {path.name: path.read_bytes() for path in Path("evelab-report").glob("*.csv")}

    shown, curves = outputs(KEY)
    assert (shown, curves) == outputs(np.r_[KEY[:1], OTHER_KEY[1:]])
    assert [byte["true_rank"] for byte in shown["bytes"]] == [0, *[None] * 15]
    assert curves


def test_cpa_ranks_every_part_when_asked(cli, half_leaking):
    shown = cli("cpa", half_leaking, "--key", HEX, "--reveal-key")
    assert None not in [byte["true_rank"] for byte in shown["bytes"]]
    assert shown["key_rank"]
    data = evelab.open_dataset(half_leaking, key=HEX)
    assert evelab.run_cpa(data).truth is None
    assert evelab.run_cpa(data, reveal_key=True).truth.tolist() == KEY.tolist()


def test_a_memorised_byte_is_no_guess(cli, table_device):
    results = cli("evaluate", table_device, "--key", HEX, "--byte", "0,1,2", "--runs", 5)["results"]
    assert [(result["best_guess"], bool(result["shares"])) for result in results] == [
        (None, False),
        (None, False),
        (KEY[2], True),
    ]


def test_a_saved_model_holds_a_memorised_byte_only_when_asked(cli, table_device):
    plaintext = np.load(table_device)["plaintext"][4800:]

    def predictions(*options):
        notes = cli("train", table_device, "--key", HEX, "--byte", "0,1,2", "--out", "m.safetensors", *options)["notes"]
        cli("predict", "m.safetensors", table_device, "--out", "predictions.npy")
        return np.load("predictions.npy"), " ".join(notes)

    log_proba, notes = predictions()
    assert not np.ptp(log_proba[:, :2])
    assert guess_from(log_proba[:, 2], plaintext[:, 2]) == KEY[2]
    assert "--reveal-key" in notes
    log_proba, _ = predictions("--reveal-key")
    assert [guess_from(log_proba[:, byte], plaintext[:, byte]) for byte in BYTES] == KEY[BYTES].tolist()
    np.save("held_out.npy", log_proba[:, 0])
    assert cli("score", "held_out.npy", table_device, "--key", HEX, "--byte", 0)["results"][0]["best_guess"] is None


def test_a_network_that_shows_no_leak_is_not_saved(cli, rng):
    noise = saved("noise.npz", rng.normal(size=(400, 20)), random_bytes(rng, 400, 16), key=KEY)
    command = ["train", noise, "--model", "ascad-mlp", "--epochs", 1, "--byte", 0, "--out", "network.safetensors"]
    assert "nothing was saved" in cli.error(*command)
    assert sorted(path.name for path in Path().iterdir()) == ["noise.npz"]
    cli(*command, "--reveal-key")


def test_a_key_from_a_file_is_hidden_in_names_titles_and_notes(cli, rng):
    noise = saved("noise.npz", rng.normal(size=(400, 20)), random_bytes(rng, 400, 16), key=KEY)
    model = f"for_{HEX}.safetensors"
    trained = cli.run("train", noise, "--byte", 0, "--out", model)
    words = ["--title", f"Key {KEY.tobytes().hex('.', 2)}", "--note", f"{KEY.tolist()} of board {'ab' * 16}"]
    evaluated = cli.run("evaluate", noise, "--model", model, "--figures", "svg", *words)
    shown = everything_written(trained, evaluated)
    assert not any(part in shown for part in ("2b7e", "4f3c", "43, 126"))
    result = json.loads(Path("evelab-report/result.json").read_text())
    assert (result["title"], result["user_notes"]) == ("Key <hidden>", [f"[<hidden>] of board {'ab' * 16}"])


def test_a_report_from_python_hides_the_key_too(rng, tmp_path):
    data = evelab.Dataset(evelab.TraceSet(rng.normal(size=(300, 20)), random_bytes(rng, 300, 16), KEY), name=HEX)
    page = evelab.run_cpa(data).save(tmp_path, title=HEX.upper(), notes=KEY.tobytes().hex(" "))
    assert not any(part in page.read_text().lower() for part in (HEX[:16], "2b 7e 15"))


@pytest.mark.parametrize(
    "words",
    [
        [HEX],
        ["cipher", HEX],
        [f"--key{HEX}"],
        ["info", "capture.npz", f"--key{HEX}"],
        ["info", "capture.npz", "--key", *KEY.tobytes().hex(" ", 2).split()],
        ["info", "capture.npz", "--key", *KEY.tobytes().hex(" ", 4).split()],
        ["info", "capture.npz", "--key", *(f"0x{byte:02x}," for byte in KEY)],
        ["info", "capture.npz", "--key", *map(str, KEY)],
        ["cpa", "capture.npz", "--order", HEX],
    ],
)
def test_the_parser_does_not_quote_a_key(cli, words):
    shown = "".join(letter for letter in cli.run(*words, status=2).output if letter.isalnum())
    assert not any(part in shown for part in ("28ae", "0x280xae", "40174", "4f3c"))


@pytest.mark.parametrize(
    "spell",
    [
        lambda key: ", ".join(map(hex, key)),
        lambda key: repr(list(key)),
        lambda key: ",\n        ".join(f"0x{byte:02x}u" for byte in key),
        lambda key: " ".join(f"{byte:02X}h" for byte in key),
    ],
)
def test_a_key_is_hidden_as_programs_write_it(spell):
    hidden = StatedKeys.of([HEX]).hidden_in(spell(KEY))
    assert hidden.replace("np.uint8", "").strip("[()]hu") == "<hidden>"


def test_a_model_file_does_not_hold_the_key_in_the_name_of_its_data(cli, half_leaking):
    named = Path(half_leaking).rename(f"{KEY.tobytes().hex('.')}.npz")
    cli("train", named, "--key", HEX, "--byte", 0, "--out", "model.safetensors")
    assert evelab.load_model("model.safetensors").origin.dataset == "<hidden>.npz"


@given(st.binary(min_size=8, max_size=32), st.sampled_from(["", " ", ":", ", ", "_", "-"]), st.booleans())
def test_any_spelling_of_a_stated_key_is_hidden(key, between, is_upper):
    stated = StatedKeys.of([key.hex()])
    spelled = between.join(f"{byte:02x}" for byte in key)
    assert stated.hidden_in(f"run {spelled.upper() if is_upper else spelled}.npy") == "run <hidden>.npy"
    assert stated.hidden_in({"note": [f"is {list(key)}"]}) == {"note": ["is [<hidden>]"]}
