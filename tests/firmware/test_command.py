"""`evelab firmware` as a user meets it: its output, its errors and its trace files."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from emulation import BUILT, PROGRAMS, line_of, marks

import evelab
from evelab.algorithms.aes import encrypt
from evelab.core import extras
from evelab.firmware.binary.elf import Firmware
from evelab.jobs.firmware import EXAMPLE
from evelab.preparation.framing import Framing

C = BUILT / "c-m4-O2.elf"
GADGETS = BUILT / "gadgets-m4.elf"
ARGUMENTS = "(out[16], key[4]*2, random[16], plaintext[4])"
FEW = ("--traces", 1000)


def test_a_leak_is_printed_as_compilers_do_and_shown_in_its_source(cli, tmp_path):
    earlier, line = marks("m4", "overwrites")
    command = ("firmware", GADGETS, "--call", f"overwrites{ARGUMENTS}", *FEW)
    printed = cli.run(*command, "--fail-on-leak", status=1).stdout
    assert re.search(
        rf"^gadgets-m4.S:{line}: warning: .* \(gadgets-m4.S:{earlier}\) in r4 \[overwrite\]$", printed, re.M
    )
    assert "@ LEAKS overwrite" in (tmp_path / "evelab-report/report.html").read_text()
    result = cli(*command)
    (leak,) = result["leaks"]
    assert {name: leak[name] for name in ("file", "line", "function", "instruction", "cause", "subject")} == {
        "file": "gadgets-m4.S",
        "line": line,
        "function": "overwrites",
        "instruction": "ldr r4,[r1,#0x4]",
        "cause": "overwrite",
        "subject": "r4",
    }
    assert leak["address"] == leak["meets"]["address"] + 10
    assert result["data_sha256"] == evelab.run_firmware(GADGETS, command[3], traces=1000).to_dict()["data_sha256"]


def test_a_pass_names_its_model_and_only_a_pass_exits_with_zero(cli):
    result = cli("firmware", GADGETS, "--call", f"sound{ARGUMENTS}", "--fail-on-leak", *FEW)
    assert (result["verdict"], result["scope"], result["runs"]) == ("no-leak-found", "leakage-model", 1200)
    assert "under evelab's model" in result["headline"]
    cli.run("firmware", GADGETS, "--call", f"no_share{ARGUMENTS}", "--fail-on-leak", *FEW, status=1)


def test_without_its_source_the_page_shows_the_disassembly(cli, tmp_path):
    (tmp_path / "far").mkdir()
    cli("firmware", shutil.copy(GADGETS, "far"), "--call", f"overwrites{ARGUMENTS}", *FEW)
    page = (tmp_path / "evelab-report/report.html").read_text()
    assert "overwrites, disassembled" in page
    assert "LEAKS overwrite" not in page


def test_a_firmware_gets_no_other_file_than_source_into_the_page_and_source_stays_text(cli, tmp_path):
    (tmp_path / "gadgets-m4.S").write_text("<script>private</script>\n" * 400)
    (tmp_path / "private.conf").write_text("private\n" * 400)
    (tmp_path / "plain.elf").write_bytes(GADGETS.read_bytes())
    (tmp_path / "prying.elf").write_bytes(GADGETS.read_bytes().replace(b"gadgets-m4.S", b"private.conf"))
    cli("firmware", "plain.elf", "--call", f"overwrites{ARGUMENTS}", *FEW)
    assert "&lt;script&gt;private" in (tmp_path / "evelab-report/report.html").read_text()
    assert cli("firmware", "prying.elf", "--call", f"overwrites{ARGUMENTS}", *FEW)["leaks"][0]["file"] == "private.conf"
    assert ">private<" not in (tmp_path / "evelab-report/report.html").read_text()


def test_code_without_debugging_information_is_named_by_its_addresses(cli):
    result = cli("firmware", BUILT / "random-rv32.elf", "--call", "one_0_0(out[128], key[128], random[512])", *FEW)
    first = result["leaks"][0]
    assert (first["file"], first["line"], first["function"]) == (None, None, "enter")
    assert any("-g" in note for note in result["notes"])


@pytest.mark.parametrize("cpu", ["m0", "rv32"])
@pytest.mark.parametrize(
    ("call", "options", "mark", "cure", "cured"),
    [
        ("draws(out[32], key[4])", [], "poll", "--constant 0x50060804=VALUE", None),
        (
            "draws(out[32], key[4])",
            ["--constant", "0x50060804=0"],
            "poll",
            "polled for ever",
            ["--random", "random_byte"],
        ),
        ("waits(out[4], key[4])", [], "wait", "--max-instructions", ["--constant", "ready=1"]),
        ("triggers(out[4], key[4])", [], "trigger", "--constant 0x40020014=", ["--constant", "0x40020014=0"]),
        ("triggers(out[4], key[4])", [], "trigger", "--memory", ["--memory", "0x40020000:0x40020400"]),
        ("follows_null(key[4])", [], "null", "--setup", None),
        ("compare_early(key[4], key)", [], "early exit", "byte 4 of key[4]", None),
    ],
)
def test_a_fault_names_its_line_and_the_option_that_helps(cli, cpu, call, options, mark, cure, cured):
    command = ("firmware", BUILT / f"c-{cpu}-O0.elf", "--call", call, "--max-instructions", 5000, *FEW)
    message = cli.error(*command, *options)
    assert f"Error: masking.c:{line_of('masking.c', mark)}: " in message
    assert cure in message
    if cured:
        cli(*command, *cured)


@pytest.mark.parametrize(
    ("cpu", "name", "reason"),
    [
        ("m4", "unknown", "is unknown"),
        ("m4", "floating", "floating-point"),
        ("m4", "misdescribed", "describes wrongly"),
        ("m4", "calls_the_system", "the system"),
        ("m4", "changes_itself", "code that changes"),
        ("rv32", "unknown", "is unknown"),
        ("rv32", "reads_the_clock", "system register"),
    ],
)
def test_an_instruction_that_cannot_run_is_refused(cli, cpu, name, reason):
    message = cli.error("firmware", BUILT / f"gadgets-{cpu}.elf", "--call", f"{name}(key[4])")
    assert re.search(rf"gadgets-{cpu}.S:\d+: in {name}: .*{reason}.*--constant {name}=0", message)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--call", "wide"], "is no call"),
        (["--call", "wid(key[16])"], "did you mean wide"),
        (["--call", "counter(key[16])"], "is data"),
        (["--call", "wide(out[64], secret[64])"], "no argument is the secret"),
        (["--call", "wide(out, key[64])"], "out[BYTES]"),
        (["--call", "wide(out[0], key[64])"], "bytes in all"),
        (["--call", "wide(key[8], key[64])"], "was key[8] before"),
        (["--call", "wide(key[8], key+8)"], "past the end"),
        (["--call", "wide(key[8], 1.5)"], "is none of"),
        (["--call", "wide(key[8], 0x100000000)"], "32 bits"),
        (["--call", "wide(ciphertext[4000], key[64])"], "2,048 bytes"),
        (["--call", "wide(key[64])", "--random", "randombytes"], "'randombytes(buffer, size)'"),
        (["--call", "wide(key[64])", "--random", "rand", "--constant", "rand=1"], "given twice"),
        (["--call", "wide(key[64])", "--constant", "0x40000000"], "ADDRESS=VALUE"),
        (["--call", "wide(key[64])", "--memory", "0x60000000:0x80000000"], "may take"),
        (
            [
                "--call",
                "masks_from_a_pool(key[4], 0)",
                "--random",
                "pool",
                "--constant",
                f"{Firmware(C).symbol('pool').address + 4}=0",
            ],
            "lies within",
        ),
        (["--call", "calls_a_pointer(0x20000001, key[4])"], "where there is no code"),
        (["--call", "fills(0x30000000, 64, key[4])", "--memory", "0x30000000:0x31000000"], "over 2 MB"),
        (["--call", "permute(key[48]*2, random[48], 60)", "--order", "2"], "up to 50,000"),
        (["--call", "permute(key[48]*2, random[48], 900)", "--save-traces", "long.h5"], "up to 500,000"),
        (["--call", "wide(key[64])", "--order", "3"], "1 or 2"),
        (["--call", "wide(key[64])", "--traces", "10"], "from 1,000"),
        (["--call", "wide(key[64])", "--timing-only", "--order", "2"], "leaves out the power"),
    ],
)
def test_a_wrong_option_gets_one_error(cli, options, cause):
    assert cause in cli.error("firmware", C, *options)


def test_a_call_may_be_typed_loosely():
    clean = evelab.run_firmware(C, "outer(out[8], key[4]*2)", traces=1000)
    loose = evelab.run_firmware(str(C), " outer ( out [0x8] ,\n Key[4] * 2 ); ", traces=np.int64(1000))
    assert loose.leaks == clean.leaks


def test_a_damaged_file_gets_one_error(cli, tmp_path):
    whole = C.read_bytes()
    for content in (b"", (PROGRAMS / "aes.c").read_bytes(), whole[:40], whole[:3000], whole[:18] + b"\3" + whole[19:]):
        (tmp_path / "app.elf").write_bytes(content)
        assert "app.elf is " in cli.error("firmware", "app.elf", "--call", "wide(key[64])")


def test_without_the_extra_it_says_what_to_install(cli, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    assert "evelab[firmware]" in cli.error("firmware", "example", "--call", "and_in_c(key[8])")


def test_the_package_loads_without_the_extra():
    code = "import sys; sys.modules.update(pypcode=None, elftools=None); from evelab import *; print(run_firmware)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_the_tutorial_quotes_what_the_example_holds_and_gives(cli):
    tutorial = (PROGRAMS.parents[2] / "docs/tutorial-firmware.md").read_text()
    sources = "".join(path.read_text() for path in EXAMPLE.parent.glob("*.[cS]"))
    assert all(code in sources for code in re.findall(r"```(?:c|gas)\n(.*?)```", tutorial, re.DOTALL))
    results = [cli("firmware", "example", "--call", call) for call in re.findall(r"--call '(.*?)'", tutorial)]
    assert [result["verdict"] for result in results] == ["leaks", "leaks", "no-leak-found"]
    assert results[0]["headline"] in tutorial
    assert results[2]["headline"] in tutorial
    assert cli.run("firmware", "example", "--call", results[0]["settings"]["call"]).stdout.split("\n")[2] in tutorial
    rows = re.findall(r"^\| (\d+) \| .*? \| (.*?) \|", tutorial, re.MULTILINE)
    listed = [(int(line), cause) for line, causes in rows for cause in re.findall(r"\w+", causes)]
    assert [(leak["line"], leak["cause"]) for leak in results[1]["leaks"]] == listed


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    path = tmp_path_factory.mktemp("emulated") / "aes.h5"
    call = "encrypt(ciphertext[16], plaintext[16], schedule)"
    evelab.run_firmware(C, call, setup="expand(schedule[176], key[16])", traces=2500, save_traces=path, noise=0.5)
    return path


def test_saved_traces_hold_the_texts_the_keys_and_the_chosen_noise(emulated):
    data = evelab.open_dataset(emulated)
    assert (len(data.profiling), len(data.attack)) == (2000, 500)
    assert data.profiling.fixed_key is None
    assert np.array_equal(data.attack.ciphertext, encrypt(data.attack.plaintext, data.attack.fixed_key))
    assert np.std(data.profiling.traces[:, 0]) == pytest.approx(0.5, rel=0.1)
    assert "These traces are emulated." in data.notes
    assert not any("evelab_source" in note for note in data.notes)


def test_only_an_earlier_file_of_emulated_traces_is_replaced(cli, tmp_path):
    command = ("firmware", GADGETS, "--call", f"random_delay{ARGUMENTS}", *FEW, "--save-traces", "traces.h5")
    (tmp_path / "traces.h5").write_text("a day at the bench")
    assert "--force" in cli.error(*command)
    assert (tmp_path / "traces.h5").read_text() == "a day at the bench"
    assert cli(*command, "--force")["saved_traces"] == cli(*command)["saved_traces"]


def sbox_lines(result):
    named = [one for one in result["screen"] if one["variable"].startswith("S-box output") and one["round"] == 1]
    return {(one["samples"][0], *one["source_lines"]) for one in named}


def test_reports_name_lines_through_windows_shifts_and_alignment(cli, emulated):
    lines = evelab.open_dataset(emulated).source.lines
    found = sbox_lines(cli("evaluate", emulated, "--window", "70:330", "--byte", "15"))
    assert found
    assert all(lines[sample] == line for sample, line in found)
    cli("convert", emulated, "shifted.h5", "--window", "40:400", "--shift", 31)
    aligned = cli("evaluate", "shifted.h5", "--align", "--window", "10:330", "--byte", "15")
    assert {line for _, line in sbox_lines(aligned)} == {line for _, line in found}
    assert "aes.c:" in aligned["summary"]
    assert all(share["source_lines"] for result in aligned["results"] for share in result["shares"])


def test_attack_names_the_lines_that_its_model_reads(cli, emulated):
    cli("train", emulated, "--window", "70:330", "--byte", "15", "--out", "model.safetensors")
    result = cli("attack", "model.safetensors", emulated)["bytes"][15]
    assert result["best_guess"] == evelab.open_dataset(emulated).attack.fixed_key[15]
    lines = evelab.open_dataset(emulated).source.lines
    peaks = [share.peak for share in evelab.load_model("model.safetensors").shares]
    assert peaks
    assert all(200 < peak < 330 for peak in peaks)  # that S-box is looked up at the sample 209
    assert set(result["source_lines"]) == {lines[peak] for peak in peaks}


def test_measured_traces_that_are_aligned_to_emulated_ones_are_not_taken_for_aligned(emulated):
    reference = evelab.open_dataset(emulated)
    steps = evelab.Steps(align_to=reference)
    assert Framing.of(replace(reference, steps=steps)).axis.lines(209) == [reference.source.lines[209]]
    measured = Framing.of(evelab.Dataset(reference.profiling, steps=steps))
    assert (measured.is_known_aligned, measured.axis.lines(209)) == (False, [])


def test_notes_tell_what_was_assumed_of_each_generator():
    generators = ["rand", "random_byte", "0x50060808"]
    notes = evelab.run_firmware(C, "calls_a_pointer(rand, key[4])", random=generators, traces=1000).notes
    for words in ("0x50060808 was never read", "rand was taken to return 31", "random_byte was never called"):
        assert any(words in note for note in notes)
