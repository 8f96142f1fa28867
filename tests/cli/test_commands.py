from pathlib import Path

import h5py
import numpy as np
import pytest

SMALL = ["--profiling", 5000, "--attack", 1500, "--samples", 200, "--noise", 0.5]
RESULT_KEYS = {
    "model",
    "byte",
    "masks_used",
    "leaks",
    "p_value",
    "best_guess",
    "traces_to_disclosure",
    "perceived_information",
    "mean_rank",
    "parameters",
    "fit_seconds",
}


@pytest.fixture
def device(cli):
    cli("simulate", "device.h5", *SMALL)
    return "device.h5"


def test_evaluate_gives_the_documented_json_and_exit_status(cli, device):
    result = cli("evaluate", device, "--fail-on-leak", "--traces", 70, "--out", "here", status=1)
    (first,) = result["results"]
    assert first.keys() >= RESULT_KEYS
    assert (result["verdict"], first["byte"], len(first["mean_rank"])) == ("leaks", 2, 70)
    assert Path("here/report.html").is_file()
    assert "NO LEAK FOUND" in cli.run("evaluate", device, "--byte", 3, "--fail-on-leak").stdout


@pytest.mark.parametrize("options", [[], ["--window", "20:190", "--ignore-masks"]])
def test_train_predict_and_score_together_equal_evaluate(cli, options):
    cli("simulate", "device.h5", *SMALL, "--jitter", 20)
    cli("train", "device.h5", "--model", "share", "--byte", 2, "--out", "model.safetensors", *options)
    cli("predict", "model.safetensors", "device.h5", "--out", "logp.npy")
    scored = cli("score", "logp.npy", "device.h5", "--byte", 2)["results"][0]
    whole, loaded = (
        cli("evaluate", "device.h5", *extra)["results"][0] for extra in (options, ["--model", "model.safetensors"])
    )
    assert scored["traces_to_disclosure"] == whole["traces_to_disclosure"] == loaded["traces_to_disclosure"] < 400
    for share in whole["shares"]:
        share["part_of_information"] = pytest.approx(share["part_of_information"])
    assert (loaded["shares"], loaded["aligned"]) == (whole["shares"], True)


def test_a_single_set_of_arrays_holds_out_the_same_traces_in_every_command(cli, device):
    with h5py.File(device) as file:
        np.save("traces.npy", file["Profiling_traces/traces"])
        np.save("other.npy", file["Attack_traces/traces"])
        metadata = file["Profiling_traces/metadata"][()]
    np.save("p.npy", metadata["plaintext"])
    np.save("m.npy", metadata["masks"])
    source = [
        "traces.npy",
        "--plaintext",
        "p.npy",
        "--masks",
        "m.npy",
        "--key",
        metadata["key"][0].tobytes().hex(),
        "--byte",
        2,
    ]
    cli("train", *source, "--out", "model.safetensors")
    assert cli("predict", "model.safetensors", "other.npy", "--out", "logp.npy")["traces"] == 1500
    assert cli("predict", "model.safetensors", "traces.npy", "--out", "logp.npy")["traces"] == 1000
    results = [
        cli(*command, *source)["results"][0]
        for command in (["score", "logp.npy"], ["evaluate"], ["evaluate", "--model", "model.safetensors"])
    ]
    assert len({result["traces_to_disclosure"] for result in results}) == 1
    assert all(result["leaks"] for result in results)


def test_several_bytes_go_through_one_model_file_and_one_file_of_predictions(cli):
    cli(
        "simulate", "device.h5", "--profiling", 2000, "--attack", 400, "--samples", 100, "--noise", 0.2, "--byte", "1,3"
    )
    assert cli("train", "device.h5", "--byte", "1,3", "--out", "key.safetensors")["bytes"] == [1, 3]
    cli("predict", "key.safetensors", "device.h5", "--out", "all.npy")
    cli("predict", "key.safetensors", "device.h5", "--out", "one.npy", "--byte", 3)
    np.testing.assert_allclose(np.load("all.npy")[:, 3], np.load("one.npy"), atol=1e-4)
    assert cli("score", "all.npy", "device.h5", "--byte", 3, "--runs", 10)["results"][0]["leaks"]
    scored = cli("score", "all.npy", "device.h5", "--runs", 10)["results"]
    assert [one["byte"] for one in scored if one["leaks"]] == [1, 3]
    assert "of one byte" in cli.error("score", "one.npy", "device.h5", "--byte", "1,3")


def test_a_comparison_meets_the_same_batches(cli, device):
    cli("train", device, "--out", "simple_model.bin")
    assert Path("simple_model.bin").stat().st_size == 40 * (200 + 512)
    models = [
        "--model",
        "simple_model.bin",
        "--model",
        "simple_model.bin",
        "--model",
        "mlp-small",
        "--epochs",
        1,
        "--whole-traces",
    ]
    first, second, network = cli("evaluate", device, *models, "--runs", 100, "--traces", 70)["results"]
    assert first["mean_rank"] == second["mean_rank"] != network["mean_rank"]
    assert (first["leaks"], network["parameters"]) == (True, 33_306)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["evaluate", "missing.h5"], "no file or folder missing.h5"),
        (["evaluate", "device.h5", "--byte", "16"], "from 0 to 15"),
        (["evaluate", "device.h5", "--byte", "two"], "--byte must be like"),
        (["evaluate", "device.h5", "--window", "150:900"], "200 samples"),
        (["evaluate", "device.h5", "--model", "oracle"], "neither a model file nor"),
        (["evaluate", "device.h5", "--runs", "0"], "runs must be"),
        (["evaluate", "device.h5", "--seed", "-1"], "seed must be"),
        (["evaluate", "device.h5", "--key", "00" * 16], "differ from --key"),
        (["evaluate", "device.h5", "--out", "device.h5"], "not a folder"),
        (["evaluate", "device.h5", "--scaling", "standard"], "Keras files"),
        (["train", "device.h5", "--out", "device.h5"], "is an input"),
        (["convert", "device.h5", "device.h5"], "is an input"),
        (["simulate", "other.h5", "--shares", "0"], "shares must be"),
        (["leakage", "device.h5", "--order", "4"], "1, 2 or 3"),
        (["cipher", "audit", "device.h5"], "not an evelab cipher"),
        (["cipher", "train", "--learning_rate", "-1"], "learning_rate"),
        (["fetch", "everything"], "no public file"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(cli, device, arguments, reason):
    before = Path(device).read_bytes()
    assert reason in cli.error(*arguments)
    assert ([file.name for file in Path().iterdir()], Path(device).read_bytes()) == ([device], before)


def test_a_model_for_another_length_and_predictions_for_other_rows_are_refused(cli, device):
    cli("simulate", "short.h5", "--profiling", 300, "--attack", 100, "--samples", 50)
    cli("train", "short.h5", "--out", "short.safetensors")
    cli("predict", "short.safetensors", "short.h5", "--out", "logp.npy")
    assert "50 samples, and these have 200" in cli.error("predict", "short.safetensors", device, "--out", "other.npy")
    assert "50 samples, and these have 200" in cli.error("evaluate", device, "--model", "short.safetensors")
    assert "100 rows, but there are 1,500" in cli.error("score", "logp.npy", device)


def test_convert_cuts_shifted_windows_that_anssis_loader_reads(cli, device):
    cli("convert", device, "cut.h5", "--window", "50:120", "--shift", 9, "--attack-every", 3, "--byte", 5)
    with h5py.File(device) as source, h5py.File("cut.h5") as file:
        traces, metadata = np.array(file["Attack_traces/traces"], dtype=np.int8), file["Attack_traces/metadata"][()]
        assert (traces.shape, len(file["Profiling_traces/labels"]), np.ptp(metadata["desync"])) == ((2166, 70), 4334, 9)
        start = 50 + metadata[4]["desync"][0]
        np.testing.assert_array_equal(traces[4], source["Profiling_traces/traces"][14, start : start + 70])
        np.testing.assert_array_equal(metadata[4]["masks"], source["Profiling_traces/metadata"][14]["masks"])
    assert cli("info", "cut.h5")["sets"][1]["labelled_byte"] == 5


def test_convert_keeps_floats_unless_asked_for_bytes(cli, rng):
    np.save("traces.npy", traces := rng.normal(0, 0.01, (50, 30)))
    cli("convert", "traces.npy", "exact.h5", "--attack-traces", 0)
    cli("convert", "traces.npy", "bytes.h5", "--attack-traces", 0, "--int8")
    with h5py.File("exact.h5") as exact, h5py.File("bytes.h5") as scaled:
        np.testing.assert_array_equal(exact["Profiling_traces/traces"], traces)
        assert np.corrcoef(np.ravel(scaled["Profiling_traces/traces"]), traces.ravel())[0, 1] > 0.999


def test_info_reports_what_is_odd(cli, rng):
    traces = np.clip(rng.normal(size=(200, 50)), -9, 1.5)
    traces[3], traces[4], traces[5, 5] = 0, traces[2], -np.inf
    np.savez("set.npz", traces=traces, plaintext=np.zeros((200, 16)), ciphertext=np.zeros((200, 16)), key=np.zeros(16))
    (facts,) = cli("info", "set.npz")["sets"]
    assert [
        facts[name] for name in ("blank_rows", "duplicate_rows", "infinite_samples", "ciphertexts_match", "key")
    ] == [
        1,
        1,
        1,
        False,
        "fixed",
    ]
    assert facts["clipped_share"] == pytest.approx(0.067, abs=0.01)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_info_says_how_much_of_a_large_file_it_checked(cli, rng, monkeypatch, save):
    monkeypatch.setattr("evelab.jobs.info.GLANCED_VALUES", 64 * 40)
    monkeypatch.setattr("evelab.traces.formats.numpy_files.FEWEST_PACKED_BYTES", 0)
    traces = rng.normal(size=(200, 100))
    traces[[3, 150], 30:70] = 0
    save("set.npz", traces=traces, plaintext=rng.integers(0, 256, (200, 16)))
    result = cli("info", "set.npz")
    names = ("traces", "samples", "checked_traces", "checked_samples", "blank_rows")
    assert [result["sets"][0][name] for name in names] == [200, 100, 64, 40, 1]
    assert "Checked only samples 30:70 of the first 64 traces. An analysis checks all." in result["notes"]


def test_the_cipher_commands_work_together(cli):
    trained = cli(
        "cipher", "train", "--bits", 8, "--batch_size", 256, "--eve-resets", 1, "--runs", 2, "--out", "c.safetensors"
    )
    assert (trained["converged"], trained["success_rate"], trained["audit"]["verdict"]) == (True, 1, "broken")
    assert cli("cipher", "audit", "c.safetensors")["best_bits_wrong"] == trained["audit"]["best_bits_wrong"]
    shown = cli.run("cipher", "send", "c.safetensors", "[red]hi\x1b[2J").stdout
    assert "[red]hi" in shown
    assert "\x1b" not in shown
    failed = cli.run("cipher", "train", "--max-loops", 5, "--no-audit")
    assert "did not converge" in failed.stdout
