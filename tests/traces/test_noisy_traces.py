import numpy as np
import pytest
from scipy import signal

from evelab.preparation.noisy_traces import trace_weights, weighted, worth_keeping

COUNT = 2000


def weights_of_bytes(rng, samples):
    return np.bitwise_count(rng.integers(0, 256, (COUNT, samples))).astype(float)


EQUALLY_NOISY = {
    "white": lambda rng, noise: noise,
    "units and offsets": lambda rng, noise: (noise + 9) * np.exp(2 * rng.normal(size=60)),
    "drift": lambda rng, noise: noise + np.cumsum(rng.normal(0, 0.1, (COUNT, 1)), axis=0),
    "hum": lambda rng, noise: noise + 9 * np.sin(0.3 * np.arange(60) + rng.uniform(0, 7, (COUNT, 1))),
    "coloured": lambda rng, noise: signal.lfilter([1], [1, -0.9], noise),
    "coarse": lambda rng, noise: np.rint(0.6 * noise),
    "spikes": lambda rng, noise: noise + 1e4 * (rng.random(noise.shape) < 0.005),
    "a strong leak": lambda rng, noise: noise + 40 * np.outer(rng.random(COUNT) < 0.05, np.arange(60) < 6),
    "padding": lambda rng, noise: np.pad(noise, ((0, 0), (0, 300))),
    "uneven padding": lambda rng, noise: (noise + 3) * (np.arange(60) < rng.integers(30, 61, (COUNT, 1))),
    "some without noise": lambda rng, noise: noise * (rng.random((COUNT, 1)) < 0.7),
    "no noise": lambda rng, noise: weights_of_bytes(rng, 60) * (rng.random((COUNT, 1)) < 0.5) + np.arange(60),
}


@pytest.mark.parametrize("kind", EQUALLY_NOISY)
def test_equally_noisy_traces_get_no_weights(rng, kind):
    assert trace_weights(EQUALLY_NOISY[kind](rng, rng.normal(size=(COUNT, 60)))) is None


@pytest.mark.parametrize("kind", ["white", "units and offsets", "hum", "padding"])
@pytest.mark.parametrize("share", [0.01, 0.1, 0.6])
@pytest.mark.parametrize("times", [3, 100])
def test_a_weight_is_the_ratio_of_the_variances(rng, kind, share, times):
    noisy = rng.random(COUNT) < share
    weights = trace_weights(EQUALLY_NOISY[kind](rng, rng.normal(size=(COUNT, 60)) * np.where(noisy, times, 1)[:, None]))
    assert np.median(weights[noisy]) == pytest.approx(times**-2, rel=0.35)
    assert np.mean(weights[~noisy] == 1) > 0.97
    assert np.mean(worth_keeping(weights) == ~noisy) > 0.97


def test_a_fixed_input_need_not_set_the_quiet_level(rng):
    is_random = np.arange(COUNT) % 2 > 0
    traces = 4 + (weights_of_bytes(rng, 60) - 4) * is_random[:, None] + rng.normal(0, 0.1, (COUNT, 60))
    assert trace_weights(traces)[is_random].max() < 0.1
    assert trace_weights(traces, among=np.flatnonzero(is_random)) is None


def test_weighted_traces_shrink_towards_the_quiet_ones(rng):
    traces = rng.integers(98, 103, (300, 20), np.int16)
    traces[:200] = 1100
    view = weighted(traces, np.repeat([0.01, 1], [200, 100]))
    assert np.allclose(view[150:200, 3:9], 110, atol=1)
    assert np.array_equal(view[200:], traces[200:])
