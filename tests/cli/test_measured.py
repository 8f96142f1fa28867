"""The right answers for measured traces and other people's files."""

import numpy as np
import pytest
from support import KEY

import evelab


@pytest.mark.parametrize(("options", "most"), [([], 80), (["--ignore-masks"], 120)])
def test_two_share_gives_its_byte(cli, measured, options, most):
    (result,) = cli("evaluate", measured / "two-share.h5", *options)["results"]
    assert (result["byte"], result["best_guess"], result["masks_used"]) == (2, 0xE0, not options)
    assert result["traces_to_disclosure"] <= most
    assert sorted(share["peak_sample"] for share in result["shares"]) == pytest.approx([24, 112], abs=2)


def test_two_shares_other_bytes_show_nothing(cli, measured):
    others = ",".join(str(byte) for byte in range(16) if byte != 2)
    result = cli("evaluate", measured / "two-share.h5", "--byte", others, "--runs", 10)
    assert (result["verdict"], [doubt["cause"] for doubt in result["doubts"]]) == ("inconclusive", ["unconfirmed-key"])


@pytest.mark.parametrize(
    ("command", "path", "variable", "round", "samples"),
    [
        ("leakage", "two-share.h5", "S-box output 2", 1, [24, 112]),
        ("evaluate", "masked-word.npz", "S-box output 0 to 3", 1, [185, 205]),
        ("evaluate", "aes-round3.npz", "S-box output 0", 3, None),
        ("leakage", "aes-round3.npz", "S-box output 0", 3, None),
    ],
)
def test_the_search_names_the_leak(cli, measured, command, path, variable, round, samples):
    options = ["--runs", 10] if command == "evaluate" else []
    result = cli(command, measured / path, *options)
    first = result["screen"][0] if samples else min(result["screen"], key=lambda finding: finding["sample_ranges"])
    assert (result["verdict"], first["variable"], first["round"]) == ("leaks", variable, round)
    assert samples is None or first["samples"] == pytest.approx(samples, abs=2)


@pytest.mark.parametrize("path", ["aes-round3.npz", "masked-word.npz"])
def test_a_wrong_key_is_inconclusive(cli, measured, path):
    assert cli("leakage", measured / path, "--key", bytes(range(16, 32)).hex())["verdict"] == "inconclusive"


def test_the_firmware_is_not_taken_for_misaligned_and_its_masks_are_not_counted(cli, measured):
    assert not cli("info", measured / "firmware/boolean.h5")["sets"][0]["misaligned"]
    (result, *_) = cli("evaluate", measured / "firmware/boolean.h5", "--align", "--byte", 2)["results"]
    assert result["traces_to_disclosure"] < 160
    affine = evelab.open_dataset(measured / "firmware/affine.h5").profiling
    fewer = evelab.TraceSet(affine.traces, **affine.fields | {"masks": affine.masks[:, :18]})
    assert evelab.run_leakage(evelab.Dataset(fewer), byte=2).verdict == "inconclusive"


def test_ascads_far_window_shows_nothing(cli, measured):
    result = cli("evaluate", measured / "ascad-far-window", "--runs", 10)
    assert (result["verdict"], result["doubts"][0]["cause"]) == ("inconclusive", "no-control")
    assert max(abs(row["perceived_information"]) for row in result["results"]) < 0.005
    assert not any(row["found"] for row in cli("cpa", measured / "ascad-far-window")["bytes"])


def test_evaluate_says_that_the_dpa_contests_traces_leak(cli, measured):
    assert cli("evaluate", measured / "dpa_v2_sub.ets", "--runs", 10)["verdict"] == "leaks"


@pytest.mark.parametrize(
    ("path", "options", "key"),
    [
        ("dpa_v2_sub.ets", [], "0000000000000003243f6a8885a308d3"),
        ("chipwhisperer/Tutorial_B5.cwp", [], KEY.tobytes().hex()),
        ("chipwhisperer/jittertime.cwp", ["--no-align"], None),
        ("chipwhisperer/jittertime.cwp", [], KEY.tobytes().hex()),
        ("chipwhisperer/sclive_cal1_swaes_onefile.zip", [], KEY.tobytes().hex()),
        ("stm32-em", ["--first", 300], "179e481628aed2a6abf7158809cf4f3c"),
        (
            "formats/aes128_sb_ciph_0fec9ca47fb2f2fd4df14dcb93aa4967.trs",
            ["--align"],
            "0fec9ca47fb2f2fd4df14dcb93aa4967",
        ),
    ],
)
def test_cpa_gives_the_key(cli, measured, path, options, key):
    assert cli("cpa", measured / path, *options)["key"] == key


def test_evaluate_notices_the_jitter(cli, measured):
    assert KEY.tobytes().hex() in cli("evaluate", measured / "chipwhisperer/jittertime.cwp", "--runs", 10)["summary"]


@pytest.mark.parametrize(
    ("pattern", "shape"),
    [
        ("90x500xfloat.trs", (90, 500)),
        ("example.trs", (1, 528)),
        ("*.ets", (200, 33)),
        ("pulse.trc", (1, 502)),
        ("pulse_sequence.trc", (20, 502)),
        ("lecroy-csv", (5, 502)),
        ("analog_*", (1, 50_000)),
        ("cmos_*.mat", (100, 673)),
    ],
)
def test_other_tools_files_have_their_shape(cli, measured, pattern, shape):
    sets = [cli("info", path)["sets"][0] for path in (measured / "formats").glob(pattern)]
    assert {(row["traces"], row["samples"]) for row in sets} == {shape}


def test_other_tools_files_have_their_values(cli, measured):
    waveforms = [evelab.open_dataset(path).profiling.traces[0] for path in (measured / "formats").glob("analog_*")]
    assert np.corrcoef(waveforms).min() > 0.999999
    # As lecroyscope reads them.
    assert evelab.open_dataset(measured / "formats/pulse.trc").profiling.traces[0][[0, -1]] == pytest.approx(
        [-0.02395904, 0.07203712]
    )
    assert "no samples" in cli.error("info", measured / "formats/header.trc")
