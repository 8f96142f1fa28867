from dataclasses import replace

import numpy as np
import pytest

import evelab
from evelab.api import plot
from evelab.jobs import plot as overview
from evelab.traces.steps import Steps


def of(traces):
    return evelab.Dataset(evelab.TraceSet(traces))


def test_mean_and_deviation_equal_numpys_with_an_offset_gaps_and_a_window(rng, monkeypatch):
    monkeypatch.setattr(overview, "CHUNK_VALUES", 4000)
    traces = 1e7 + rng.normal(size=(700, 50)) * np.arange(50)
    traces[3, 12], traces[500, 20] = np.nan, np.inf
    result = plot(of(traces), [3, 699], window=(10, 40))
    finite, spread = np.where(np.isfinite(traces), traces, np.nan)[:, 10:40], result.spreads["traces"]
    np.testing.assert_allclose(spread.mean, np.nanmean(finite, axis=0), rtol=1e-13)
    np.testing.assert_allclose(spread.deviation, np.nanstd(finite, axis=0, ddof=1), rtol=1e-8)
    np.testing.assert_array_equal(result.singles[3], finite[3])
    assert (spread.missing, result.to_dict()["sets"][0]["largest_deviation_sample"] >= 35) == (2, True)


def test_the_spectrum_gives_a_sines_amplitude_and_a_filter_is_shown_before_and_after(rng):
    time = np.arange(400) + rng.uniform(0, 400, (40, 1))
    result = plot(replace(of(3 * np.sin(np.pi / 2 * time)), steps=Steps(band_pass=(0.01, 0.05))), align=False)
    assert (result.to_dict()["strongest_frequency"], result.spectrum.max()) == (0.25, pytest.approx(3, rel=0.01))
    assert np.median(result.comparison.after) < np.median(result.comparison.before) / 10


def test_only_misaligned_traces_are_shown_before_and_after(rng):
    pattern, noise = rng.normal(size=300), 0.1 * rng.normal(size=(100, 200))
    shifted = plot(of(np.array([pattern[shift : shift + 200] for shift in rng.integers(0, 20, 100)]) + noise))
    assert np.median(shifted.comparison.after) < 0.15 < 0.8 < np.median(shifted.comparison.before)
    assert plot(of(pattern[:200] + noise)).comparison is None


@pytest.mark.parametrize("traces", [np.zeros((4, 30), np.int8), np.ones((1, 1))], ids=["blank", "one sample"])
def test_a_useless_capture_can_still_be_looked_at(traces, tmp_path):
    assert plot(of(traces)).save(tmp_path).exists()
    with pytest.raises(evelab.InputError, match="no trace 9"):
        plot(of(traces), [9])


def test_long_traces_are_summed_in_tiles_and_keep_every_point_in_their_file(rng, monkeypatch, tmp_path):
    monkeypatch.setattr(overview, "TILE_SAMPLES", 700)
    traces = rng.integers(-100, 100, (5, 5000), np.int8)
    result = plot(of(traces), align=False)
    result.save(tmp_path)
    saved = np.loadtxt(tmp_path / "mean-deviation.csv", delimiter=",", skiprows=1).T
    np.testing.assert_allclose(saved, [range(5000), traces.mean(axis=0), traces.std(axis=0, ddof=1)], atol=1e-6)
