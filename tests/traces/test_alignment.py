"""Devices that need the rules of the alignment."""

import numpy as np
import pytest
from scipy import ndimage, signal

from evelab.preparation.misalignment import find_alignment


def delays_of(rng, jitter, size, traces, samples):
    times = np.arange(samples)
    uniform = rng.uniform(-size, size, (traces, 1))
    if jitter == "fractions":
        return uniform
    if jitter == "clock rate":
        return uniform * times / samples
    if jitter == "swing":
        return size * np.sin(times / rng.uniform(100, 300, (traces, 1)) + rng.uniform(0, 7, (traces, 1)))
    if jitter == "heavy tails":
        return np.rint(np.clip(rng.standard_t(2, (traces, 1)) * size / 12, -size, size))
    if jitter == "dummies":
        waits = (rng.random((traces, samples)) < 4 / samples) * rng.integers(1, size // 3, (traces, samples))
        return np.minimum(np.cumsum(waits, axis=1), size) - size // 2
    return np.rint(uniform)


def device(
    seed, jitter="whole", size=5, traces=100, samples=320, *, period=None, width=2, height=9, clock=0, noise=1, memory=0
):
    """Traces, and six values that leak in them. Perfectly aligned, each explains 0.69 of one sample."""
    rng = np.random.default_rng(seed)
    pattern = ndimage.gaussian_filter1d(rng.normal(0, height, period or 3 * samples), width, mode="wrap")
    pattern = np.resize(pattern, 3 * samples) + clock * np.sin(np.arange(3 * samples) * 2 * np.pi / 8.3)
    times = np.arange(samples) - delays_of(rng, jitter, size, traces, samples)
    values = rng.normal(size=(traces, 6))
    pulses = np.exp(-0.5 * ((times[:, :, None] - samples * np.linspace(0.17, 0.84, 6)) / 1.2) ** 2)
    white = rng.normal(size=(traces, samples + 50))
    coloured = signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], white)[:, 50:]
    leaks = 1.5 * np.vecdot(pulses, values[:, None])
    return ndimage.map_coordinates(pattern, [samples + times]) + noise * (leaks + coloured), values


def explained(traces, values):
    correlations = np.corrcoef(values.T, np.asarray(traces).T)[: values.shape[1], values.shape[1] :]
    return np.square(correlations).max(axis=1).mean()


def aligned(traces):
    return find_alignment(traces).reaching(traces).apply(traces)


CLOCK = {"jitter": "fractions", "size": 3, "clock": 15, "height": 3, "samples": 400}
LOOP = {"period": 40, "width": 1, "height": 12, "traces": 80}
STRAYS = {"jitter": "heavy tails", "size": 120, "clock": 15, "height": 4, "samples": 400, "traces": 150}
SLIGHT = {"size": 1, "period": 24, "samples": 160, "traces": 150, "noise": 5, "memory": 0.6}
FAR_STRAYS = {"jitter": "heavy tails", "size": 120, "traces": 100, "width": 2, "noise": 3, "memory": 0.6}
NOISY_SWING = {"jitter": "swing", "size": 10, "samples": 400, "traces": 60, "noise": 5}
FEW_QUIET = {"jitter": "fractions", "size": 1, "period": 24, "samples": 400, "traces": 30, "width": 2, "noise": 0.3}
SMOOTH_NOISE = {"size": 5, "traces": 150, "width": 4, "height": 4, "memory": 0.9}
SHAKEN = {
    "a clock that washes out of the mean": (0, CLOCK, 0.55),
    "a quiet loop": (0, LOOP | {"jitter": "fractions", "noise": 0.3}, 0.61),
    "a noisy loop": (1, LOOP | {"jitter": "clock rate", "noise": 3}, 0.53),
    "a clock with far strays": (0, STRAYS, 0.5),
    "a clock with far strays, judged on short stretches": (2, STRAYS, 0.5),
    "jitter past the longest reach": (0, {"size": 110, "noise": 3, "samples": 400, "traces": 150}, 0.5),
    "a faint pattern": (0, {"size": 20, "noise": 5}, 0.6),
    "a swing under noise": (1, {"jitter": "swing", "noise": 4, "samples": 400}, 0.54),
    "dummies that push pieces out": (
        1,
        {"jitter": "dummies", "size": 160, "samples": 800, "noise": 0.5, "traces": 80},
        0.48,
    ),
    "a loop that moves by one sample": (219, LOOP | SLIGHT, 0.6),
    "a noisy loop with far strays": (1, LOOP | FAR_STRAYS, 0.45),
    "a loop under a swing and much noise": (0, NOISY_SWING | {"period": 40, "height": 12}, 0.45),
    "a loop of which no single trace is a good start": (2, LOOP | FEW_QUIET, 0.6),
    "a clock with near strays": (3, STRAYS | {"size": 20, "samples": 160, "width": 1, "memory": 0.6}, 0.55),
    "a clock with a few strays to the longest reach": (0, STRAYS | {"width": 1, "noise": 3}, 0.35),
    "a clock under smooth noise": (5, CLOCK | SMOOTH_NOISE, 0.35),
    "a clock under wide jitter": (1, {"size": 60, "traces": 150, "clock": 15, "height": 4}, 0.6),
    "a smooth pattern with far strays": (272, FAR_STRAYS | {"traces": 60, "memory": 0, "width": 4, "height": 25}, 0.57),
    "a quiet loop with stretches that are nearly flat": (
        197,
        {
            "jitter": "heavy tails",
            "samples": 400,
            "traces": 30,
            "noise": 0.3,
            "memory": 0.6,
            "size": 60,
            "period": 70,
            "height": 12,
        },
        0.55,
    ),
    "stretches so short that noise fits their slope": (
        379,
        {"jitter": "heavy tails", "samples": 400, "noise": 3, "memory": 0.9, "size": 20, "height": 25},
        0.55,
    ),
    "a drifting clock under smooth noise": (
        565,
        {"jitter": "clock rate", "samples": 800, "traces": 30, "noise": 3, "memory": 0.9, "width": 4, "size": 5},
        0.53,
    ),
    "a short window": (0, {"size": 4, "samples": 24, "traces": 30, "height": 20, "width": 1, "noise": 0.3}, 0.6),
    "six traces": (0, {"jitter": "fractions", "size": 3, "traces": 6, "width": 1, "height": 20}, 0.85),
}


@pytest.mark.parametrize("name", SHAKEN)
def test_alignment_brings_the_leak_back(name):
    seed, options, least = SHAKEN[name]
    traces, values = device(seed, **options)
    assert explained(aligned(traces), values) > least


@pytest.mark.parametrize(
    ("seed", "samples", "traces", "height", "memory"),
    [
        (6, 40, 40, 1, 0.9),
        (0, 12, 10, 1, 0.6),
        (4, 40, 300, 0, 0.6),
        (3, 24, 10, 1, 0.9),
        (2, 80, 10, 0, 0.6),
        (1, 600, 150, 0, 0.9),
    ],
)
def test_smooth_noise_is_no_misalignment(seed, samples, traces, height, memory):
    assert find_alignment(device(seed, size=0, samples=samples, traces=traces, height=height, memory=memory)[0]) is None


def test_a_few_traces_whose_trigger_slipped_are_aligned():
    traces, values = device(1, size=0, traces=200)
    traces[:6] = np.roll(traces[:6], 9, axis=1)
    assert explained(aligned(traces), values) > 0.65


def test_a_flat_trace_is_not_moved():
    alignment = find_alignment(device(0)[0])
    assert not alignment.shifts(np.ones((1, 320))).any()


def test_short_pieces_do_not_follow_the_leak(rng):
    times = np.arange(120) * rng.normal(1, 0.015, (2000, 1)) + rng.uniform(-2, 2, (2000, 1))
    values = rng.normal(size=(2000, 1))
    traces = 1.5 * np.sin(times[:, :, None] * rng.uniform(0.12, 1.25, 12) + rng.uniform(0, 7, 12)).sum(axis=2)
    traces += 0.5 * values * np.exp(-0.5 * ((times - 80) / 1.3) ** 2) + rng.normal(size=times.shape)
    assert explained(aligned(traces), values) > 0.16
