import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
import trsfile
from scipy import signal

import evelab
from evelab import Steps, Timing
from evelab.core.store import Stored
from evelab.preparation.capture import prepare
from evelab.preparation.framing import Framing


def framing_of(traces, steps, window=None, timing=None):
    return Framing.of(evelab.Dataset(evelab.TraceSet(traces), steps=steps, timing=timing or Timing()), window)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (
            Steps(band_pass=("10MHz", 0.3)),
            lambda x: signal.sosfiltfilt(signal.butter(4, [0.1, 0.3], "bandpass", fs=1, output="sos"), x),
        ),
        (Steps(band_pass=(None, 2e7)), lambda x: signal.sosfiltfilt(signal.butter(4, 0.4, output="sos"), x)),
        (Steps(resample="1/4"), lambda x: signal.resample_poly(x, 1, 4, 1)),
        (Steps(resample="150MHz"), lambda x: signal.resample_poly(x, 3, 2, 1)),
        (Steps(absolute=True, resample=0.4), lambda x: signal.resample_poly(np.abs(x), 2, 5, 1)),
        (Steps(normalise=True), lambda x: (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)),
        (Steps(spectrum=True), lambda x: np.abs(np.fft.rfft(x, norm="ortho"))),
    ],
)
def test_each_step_equals_scipy_and_any_block_equals_its_part_of_the_whole(rng, steps, expected):
    traces = rng.integers(-128, 128, (5, 1300), np.int8)
    framing = framing_of(traces, steps, (99, 1290), Timing(1e8))
    lazy, wanted = framing.apply(traces), expected(traces[:, 99:1290].astype(float))
    whole = np.asarray(lazy)
    assert whole.shape[1] == wanted.shape[1] == framing.columns.stop - framing.columns.start
    np.testing.assert_allclose(whole[:, 100:-100], wanted[:, 100:-100], atol=0.2)
    for start, stop in np.sort(rng.integers(0, whole.shape[1] + 1, (20, 2))):
        np.testing.assert_allclose(lazy[1:3, start:stop], whole[1:3, start:stop], atol=1e-4)
    stored = framing.stored()
    assert Framing.from_stored(Stored(stored.tensors, json.loads(json.dumps(stored.settings)))) == framing


def test_positions_keep_their_time_after_resampling_and_become_frequencies_in_a_spectrum():
    times, timing = np.arange(2000)[None], Timing.of("100MHz", "12.5MHz")
    pulse, tone = np.exp(-(((times - 1003) / 20) ** 2)), np.sin(2 * np.pi * times / 16)
    places = []
    for traces, steps in ((pulse, Steps(resample=0.25)), (tone, Steps(resample=0.5, spectrum=True))):
        framing = framing_of(traces, steps, (203, 1803), timing)
        places.append(framing.axis.place(framing.columns.start + framing.apply(traces)[0].argmax()))
    assert places == ["captured sample 1003, 10.03 µs, cycle 125.4", "6.25 MHz, 0.5 times the clock"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"band_pass": ("1MHz", "2MHz")}, "without the sampling rate"),
        ({"band_pass": (0.3, 0.2)}, "below its upper"),
        ({"band_pass": (None, 0.5)}, "under half"),
        ({"band_pass": (None, None)}, "above 0"),
        ({"band_pass": "0.1:0.2"}, "a lower and an upper"),
        ({"resample": "fast"}, "such as"),
        ({"resample": 0}, "resampling takes"),
        ({"resample": 0.01}, "would have 1"),
        ({"max_shift": -1}, "from 0 up"),
    ],
)
def test_impossible_steps_are_refused(options, reason):
    with pytest.raises(evelab.InputError, match=reason):
        framing_of(np.zeros((2, 50)), Steps(**options))


def test_the_sampling_rate_comes_from_the_file_unless_it_is_given(rng, tmp_path):
    traces = rng.normal(size=(20, 30))
    np.savez(tmp_path / "a.npz", traces=traces, sample_rate=2e8, clock=1e7)
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file.create_dataset("traces", data=traces).attrs.update({"SamplingRate": "200 MS/s", "clock": "internal"})
    with trsfile.open(str(tmp_path / "c.trs"), "w", headers={trsfile.Header.SCALE_X: 5e-9}) as file:
        file.extend([trsfile.Trace(trsfile.SampleCoding.FLOAT, row) for row in traces])
    rows = "".join(f"{0.005 * index:.3f},{value}\n" for index, value in enumerate(traces[0]))
    (tmp_path / "d.csv").write_text(f"Time (us),Volts\n{rows}")
    assert [evelab.open_dataset(file).timing.sampling_rate for file in sorted(tmp_path.iterdir())] == [2e8] * 4
    assert evelab.open_dataset(tmp_path / "a.npz").timing == Timing(2e8, 20)
    assert evelab.open_dataset(tmp_path / "a.npz", clock="2MHz", samples_per_cycle=4).timing == Timing(8e6, 4)
    with pytest.raises(evelab.InputError, match="sampling rate"):
        Timing.of(clock="2MHz")


def test_convert_writes_the_prepared_traces_with_their_rate(cli, rng):
    np.savez("in.npz", traces=rng.normal(size=(20, 100)))
    cli("convert", "in.npz", "out.h5", "--resample", "25MHz", "--sampling-rate", "100MHz", "--clock", "5MHz")
    written = evelab.open_dataset("out.h5")
    assert (written.profiling.samples, written.timing) == (25, Timing(25e6, 5))


def test_no_shift_exceeds_the_cap(rng):
    pattern, shifts = rng.normal(0, 9, 400), np.where(np.arange(200) % 10, rng.integers(-2, 3, 200), 30)
    traces = pattern[50 + shifts[:, None] + np.arange(300)] + rng.normal(size=(200, 300))
    data = evelab.Dataset(evelab.TraceSet(traces))
    free, capped = (prepare(replace(data, steps=Steps(max_shift=cap))).framings[0] for cap in (None, 5))
    assert free.alignment.reach >= 30
    assert capped.alignment.reaching(traces, capped.most_shift).reach <= 5
