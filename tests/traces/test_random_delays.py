"""Elastic alignment, --align-on and --align-to, through the commands."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from support import KEY, random_bytes

import evelab
from evelab.algorithms.aes import SBOX, encrypt
from evelab.core.errors import InputError
from evelab.preparation.capture import prepare
from evelab.preparation.elastic import Skipping, Wandering
from evelab.preparation.framing import Framing

CYCLES = 80
PATTERN = np.random.default_rng(7).normal(0, 6, (2 * CYCLES, 4)) + np.array([20, 5, -15, -10])
LEAKING_CYCLES = 10 + 3 * np.arange(16)


def cycles_of(rng, count, *, leaks=True):
    """The texts, and (traces, cycles, 4) in which each S-box leaks, or else only its byte of the plaintext."""
    plaintext = random_bytes(rng, count, 16)
    cycles = PATTERN + rng.normal(size=(count, *PATTERN.shape))
    cycles[:, LEAKING_CYCLES, 1] += np.bitwise_count(SBOX[plaintext ^ KEY] if leaks else plaintext) - 4.0
    return plaintext, cycles


def device(rng, count, rate, **options):
    """A dummy cycle follows that part of the cycles."""
    plaintext, cycles = cycles_of(rng, count, **options)
    traces = []
    for trace in cycles:
        places = np.flatnonzero(rng.random(len(trace)) < rate)
        dummies = PATTERN[rng.integers(len(PATTERN), size=len(places))] + rng.normal(size=(len(places), 4))
        traces.append(np.insert(trace, places, dummies, axis=0)[:CYCLES].ravel())
    return evelab.TraceSet(np.array(traces), plaintext, KEY, encrypt(plaintext, KEY))


def without_key(data):
    return evelab.TraceSet(data.traces, data.plaintext)


def test_cpa_skips_dummy_cycles_by_itself(rng):
    data = evelab.Dataset(without_key(device(rng, 150, 0.1)))
    result = evelab.run_cpa(data).to_dict()
    assert result["best_key"] == KEY.tobytes().hex()
    assert any("by skipping cycles of 4 samples" in note for note in result["notes"])
    assert "The result is that of the aligned traces." in result["notes"]


def test_cpa_can_be_told_not_to_align(rng):
    data = evelab.Dataset(device(rng, 150, 0.1))
    notes = evelab.run_cpa(data, byte=15, target="first-round", order=1, align=False).to_dict()["notes"]
    assert any("try --align" in note for note in notes)


def test_a_wandering_clock_is_followed(rng):
    pattern = ndimage.gaussian_filter1d(rng.normal(0, 25, 600), 1.5)
    times = np.cumsum(1 + rng.normal(0, 0.25, (100, 400)), axis=1) + 50
    values = rng.normal(size=(100, 1))
    traces = ndimage.map_coordinates(pattern, [times]) + rng.normal(0, 0.5, times.shape)
    traces += 1.5 * values * np.exp(-0.5 * ((times - 350) / 1.5) ** 2)
    capture = prepare(evelab.Dataset(evelab.TraceSet(traces)), align=True)
    assert isinstance(capture.framings[0].alignment, Wandering)
    aligned = np.asarray(capture.framed_sets(capture.framings[0])[0].traces)
    assert np.corrcoef(values.T, aligned.T)[0, 1:].max() > 0.6


def test_traces_take_the_time_of_the_capture_that_they_are_aligned_to(rng):
    other = device(rng, 50, 0)
    other = evelab.Dataset(evelab.TraceSet(3 * other.traces[:, :260] + 100))
    data = evelab.Dataset(without_key(device(rng, 150, 0.15)), steps=evelab.Steps(align_to=other))
    result = evelab.run_cpa(data, target="first-round", order=1).cpa
    assert result.guesses.tolist() == KEY.tolist()
    assert [part.sample for part in result.bytes] == (4 * LEAKING_CYCLES + 1).tolist()


def test_a_landmark_is_found_however_far_it_has_moved(rng, cli):
    plaintext, cycles = cycles_of(rng, 150)
    traces = rng.normal(0, 8, (150, 900))
    starts = [100, *rng.integers(0, 640, 149)]
    for trace, start, own in zip(traces, starts, cycles, strict=True):
        trace[start : start + 260] = own.ravel()[:260]
    np.savez("far.npz", traces=traces, plaintext=plaintext)
    assert cli("cpa", "far.npz", "--align-on", "100:140")["best_key"] == KEY.tobytes().hex()


@pytest.mark.parametrize(
    ("kind", "rate", "options"), [("skipping", 0.1, ["--align"]), ("landmark", 0.02, ["--align-on", "20:70"])]
)
def test_a_saved_model_remembers_its_alignment(rng, cli, kind, rate, options):
    profiling = device(rng, 1200, rate)
    attack = device(rng, 200, rate)
    np.savez("profiling.npz", traces=profiling.traces, **profiling.fields)
    cli("train", "profiling.npz", "--byte", 0, *options, "--out", "model.safetensors")
    model = evelab.load_model("model.safetensors")
    assert model.framing.alignment.kind == kind
    rows = np.arange(len(attack))
    aligned = np.asarray(model.framing.apply(attack.traces))
    secrets = SBOX[attack.plaintext[:, 0] ^ KEY[0]]
    assert np.corrcoef(np.bitwise_count(secrets), aligned.T)[0, 1:].max() > 0.5
    assert np.median(model.log_proba(attack.traces)[rows, secrets]) > np.log(1 / 256) + 0.1


@pytest.mark.parametrize("change", [{"reach": 10**9}, {"cell": 7}, {"cell": 4.0}, {"kind": "other"}])
def test_an_impossible_stored_alignment_is_refused(change):
    stored = Framing(40, alignment=Skipping(np.zeros(40), 8, 4, np.zeros(40), np.ones(40))).stored()
    assert isinstance(Framing.from_stored(stored).alignment, Skipping)
    stored.settings["alignment"].update(change)
    with pytest.raises(ValueError, match="impossible"):
        Framing.from_stored(stored)


def test_warping_makes_no_leak_of_the_plaintext(rng):
    result = evelab.evaluate(evelab.Dataset(device(rng, 700, 0.1, leaks=False)), byte=0).to_dict()
    assert result["verdict"] != "leaks"


def test_a_landmark_that_leaves_delays_gives_no_pass(rng):
    data = evelab.Dataset(device(rng, 700, 0.1, leaks=False), steps=evelab.Steps(align_on=(0, 24)))
    assert "misaligned" in [doubt["cause"] for doubt in evelab.evaluate(data, byte=0).to_dict()["doubts"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--align-on", "40"], "must be like"),
        (["--align-on", "40:20"], "a later stop"),
        (["--align-on", "300:400"], "must lie within"),
        (["--align-on", "20:22"], "4 or more samples"),
        (["--align-on", "20:60", "--window", "0:40,50:100"], "must lie within"),
        (["--align-on", "20:60", "--no-align"], "contradicts"),
        (["--align-on", "20:60", "--max-shift", 0], "no room"),
        (["--align-on", "20:60", "--align-to", "few.npz"], "not both"),
        (["--align-to", "missing.npz"], "--align-to: "),
        (["--align-to", "short.npz"], "32 samples"),
    ],
)
def test_bad_requests_are_refused(rng, cli, options, message):
    data = device(rng, 20, 0)
    np.savez("few.npz", traces=data.traces, plaintext=data.plaintext)
    np.savez("short.npz", traces=data.traces[:, :10])
    assert message in " ".join(cli.error("cpa", "few.npz", *options).split())


def test_what_to_align_to_must_be_a_capture():
    with pytest.raises(InputError, match="a path or a Dataset"):
        replace(evelab.Steps(), align_to=np.zeros(100))
