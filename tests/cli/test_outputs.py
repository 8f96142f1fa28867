"""No command replaces what it did not write, and no output spells a stated key."""

import json
import os
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import dataset, random_bytes, unmasked

import evelab
from evelab.cli.recording import recorded_command

SMALL = ["--profiling", 400, "--attack", 100, "--samples", 40, "--noise", 0.2]
GAME = ["cipher", "train", "--max-loops", 1, "--no-audit", "--eve-extra-steps", 1]
SECRET = "c0ffee112233445566778899aabbccdd"


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def device(cli):
    cli("simulate", "device.h5", *SMALL)
    return "device.h5"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["simulate", *SMALL], "capture.h5"),
        (["convert", "device.h5"], "capture.h5"),
        (["train", "device.h5", "--out"], "capture.h5"),
        (["train", "device.h5", "--out"], "capture.bin"),
        (["predict", "model.safetensors", "device.h5", "--out"], "capture.npy"),
        ([*GAME, "--out"], "capture.h5"),
    ],
)
def test_a_capture_is_replaced_only_by_force_and_a_commands_result_freely(cli, rng, command, name):
    cli("simulate", "device.h5", *SMALL, "--profiling", 3000)
    cli("train", "device.h5", "--out", "model.safetensors")
    with h5py.File("capture.h5", "w") as file:
        file["traces"] = rng.normal(size=(9, 9))
    rng.normal(size=(552, 10)).astype("<f4").tofile("capture.bin")  # a well-formed model, too
    np.save("capture.npy", np.full((100, 256), -np.log(256), np.float32))  # as another tool predicts
    before = snapshot()
    assert "--force" in cli.error(*command, name)
    assert snapshot() == before
    cli(*command, name, "--force")
    assert Path(name).read_bytes() != before[Path(name)]
    cli(*command, name)


def test_one_command_does_not_replace_the_result_of_another(cli, device):
    cli("convert", device, "converted.h5")
    cli("train", device, "--out", "model.safetensors")
    assert "--force" in cli.error("simulate", "converted.h5", *SMALL)
    assert "--force" in cli.error(*GAME, "--out", "model.safetensors")
    assert "is an input" in cli.error("convert", device, device, "--force")


def test_convert_replaces_only_a_conversion_of_the_same_traces(cli, device):
    cli("convert", device, "out.h5")
    assert cli("convert", device, "out.h5", "--window", "5:25", "--first", 50)["samples"] == 20
    cli("simulate", device, *SMALL, "--seed", 1)
    assert "--force" in cli.error("convert", device, "out.h5")


@pytest.mark.parametrize("name", ["report.html", "result.json"])
def test_a_users_file_is_found_in_the_reports_place_before_the_work(cli, name):
    Path("mine").mkdir()
    Path("mine", name).write_text('{"about": "evelab"}')
    assert "--force" in cli.error("cpa", "not even opened.h5", "--out", "mine")


def test_a_reused_folder_loses_the_last_reports_figures_and_keeps_the_users(cli, device):
    cli("cpa", device, "--out", "here")
    Path("here/kept copy.png").write_bytes(Path("here/cpa-traces.png").read_bytes())
    Path("here/rank.png").write_text("the user's")
    Path("here/key-rank.csv").write_text("edited since")
    for _ in range(2):
        cli("evaluate", device, "--runs", 5, "--out", "here")
        names = {file.name for file in Path("here").iterdir()}
        assert not any(name.startswith("cpa") for name in names)
        assert names >= {"kept copy.png", "rank-2.png", "rank.csv", "key-rank.csv"} and "rank-3.png" not in names
    assert Path("here/rank.png").read_text() == "the user's"


def test_a_result_in_python_keeps_a_users_page_too(rng, tmp_path):
    result = evelab.run_cpa(dataset(rng, unmasked, 100, 100), 0)
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(evelab.InputError, match="exists"):
        result.save(tmp_path)
    assert "<footer>evelab" in result.save(tmp_path, force=True).read_text()


def test_a_default_name_never_replaces_a_cipher(cli):
    cli(*GAME)
    first = Path("evelab-report/cipher-fast-0.safetensors").read_bytes()
    cli(*GAME, "--bits", 8, "--force")
    assert Path("evelab-report/cipher-fast-0.safetensors").read_bytes() == first
    assert evelab.cipher.load("evelab-report/cipher-fast-0-2.safetensors").bits == 8


def test_a_report_holds_neither_the_stated_key_nor_a_folder(cli, rng, tmp_path, monkeypatch):
    np.save(traces := tmp_path / f"noise_{SECRET}.npy", rng.normal(size=(300, 20)))
    np.save(tmp_path / "texts.npy", random_bytes(rng, 300, 16))
    arguments = ["leakage", traces, f"--plaintext={tmp_path}/texts.npy", "--key", SECRET, "--out", tmp_path / "a/b"]
    monkeypatch.setattr(sys, "argv", ["evelab", *map(str, arguments)])
    shown = json.dumps(cli(*arguments)) + Path("a/b/report.html").read_text() + Path("a/b/result.json").read_text()
    assert SECRET not in shown
    assert tmp_path.name not in shown
    assert "--plaintext=texts.npy --key '<hidden>' --out b" in shown


def test_the_recorded_command_keeps_what_is_neither_key_nor_folder(cli):
    Path("lab").mkdir()
    Path("lab/set.h5").touch()
    typed = "cpa lab/set.h5 --key lab/set.h5:meta/data[0:16] --attack-key=0x2B,0x7E --scheduler tcp://host:1 and/or"
    assert recorded_command(typed.split()) == (
        "evelab cpa set.h5 --key 'set.h5:meta/data[0:16]' '--attack-key=<hidden>' --scheduler tcp://host:1 and/or"
    )


@pytest.mark.parametrize(
    "options",
    [
        ["--key", SECRET[:-1]],
        ["--key", SECRET[:9] + "o" + SECRET[10:20] + "l" + SECRET[21:]],
        ["--key", *bytes.fromhex(SECRET).hex(" ").split()],
        ["--key", "flawed.txt"],
        ["--plaintext", SECRET],
        ["--first", SECRET],
    ],
)
def test_an_error_does_not_spell_a_mistyped_key(cli, device, options):
    Path("flawed.txt").write_text(SECRET[:12] + "g" + SECRET[13:])
    message = cli.run("info", device, *options, status=2).output.replace(" ", "")
    assert "ee1122" not in message and "c0ffee" not in message and "aabbcc" not in message


def test_latin_1_names_of_files_are_shown_with_a_stand_in(cli, device):
    traces, model = os.fsdecode(b"caf\xe9.h5"), os.fsdecode(b"mod\xe8le.safetensors")
    cli.run("convert", device, traces)
    cli.run("train", traces, "--out", model)
    cli.run("train", traces, "--out", model)
    assert cli("evaluate", traces, "--model", model, "--runs", 5)["dataset"] == "caf?.h5"
