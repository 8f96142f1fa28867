import itertools

import numpy as np
import pytest
from support import KEY, leaking, random_bytes

import evelab
from evelab.algorithms import aes
from evelab.algorithms.enumeration import best_keys
from evelab.attacks.cpa import by_classes
from evelab.core.bits import HAMMING_WEIGHT, VALUES
from evelab.statistics import streaming


def pearson(hypotheses, traces):
    return np.corrcoef(hypotheses.T, traces.T)[:256, 256:]


@pytest.mark.parametrize("dtype", ["int8", "float64"])
def test_correlations_equal_numpy_for_plaintexts_far_from_uniform(rng, dtype, monkeypatch):
    monkeypatch.setattr(streaming, "STATE_BYTES", 3 << 20)
    blocks = np.minimum(rng.geometric(0.03, (700, 16)), 255).astype(np.uint8)
    traces = (rng.normal(50, 9, (700, 130)) + blocks[:, 5:6] % 7).astype(dtype)
    guesses = blocks[:, 5:6] ^ VALUES
    first = evelab.cpa(traces, blocks, curves=True)
    np.testing.assert_allclose(first.curves[5], pearson(HAMMING_WEIGHT[aes.SBOX[guesses]], traces), atol=1e-6)
    np.testing.assert_allclose(first.peaks[5], np.abs(first.curves[5]).max(axis=1))
    last = evelab.cpa(traces, ciphertext=blocks, target="last-round", curves=True).curves[5]
    distances = HAMMING_WEIGHT[aes.INVERSE_SBOX[guesses] ^ blocks[:, [aes.SHIFT_ROWS[5]]]]
    np.testing.assert_allclose(last, pearson(distances, traces), atol=1e-6)


@pytest.mark.parametrize("skewed", [False, True])
def test_correlations_equal_numpy_with_and_without_the_transform(rng, skewed, monkeypatch):
    monkeypatch.setattr(by_classes, "MOST_COLUMNS", 6)
    blocks = random_bytes(rng, 20_000, 16)
    if skewed:  # two values, but for three traces: under many guesses the weight hardly varies
        blocks[3:] = np.where(rng.random((19_997, 1)) < 0.5, 7, 200)
    traces = rng.normal(size=(20_000, 21)) + blocks[:, 5:6] % 7
    guesses = blocks[:, 5:6] ^ VALUES
    for result, secrets in [
        (evelab.cpa(traces, blocks, curves=True), aes.SBOX[guesses]),
        (
            evelab.cpa(traces, blocks, target=lambda byte, guess: aes.SBOX[byte] ^ guess // 2, curves=True),
            aes.SBOX[blocks[:, 5:6]] ^ VALUES // 2,
        ),
        (
            evelab.cpa(traces, ciphertext=blocks, target="last-round", curves=True),
            aes.INVERSE_SBOX[guesses] ^ blocks[:, [aes.SHIFT_ROWS[5]]],
        ),
    ]:
        with np.errstate(invalid="ignore"):
            expected = np.nan_to_num(pearson(HAMMING_WEIGHT[secrets], traces))
        np.testing.assert_allclose(result.curves[5], expected, atol=1e-6)
        np.testing.assert_array_equal(result.peak_samples[5], np.abs(result.curves[5]).argmax(axis=1))


@pytest.mark.parametrize(("values", "samples"), [(256, 1), (256, 16), (256, 53), (32, 53), (1, 53)])
def test_partial_correlations_equal_least_squares(rng, values, samples):
    blocks = rng.integers(0, values, (900, 16), np.uint8)
    traces = rng.integers(1900, 2100, (900, samples), np.int16) + blocks[:, 5:6] % 16
    peaks = evelab.cpa(traces, blocks).bytes[5].history[-1]
    public = np.column_stack([np.ones(900), np.unpackbits(blocks[:, 5:6], axis=1)])
    both = np.hstack([HAMMING_WEIGHT[aes.SBOX[blocks[:, 5:6] ^ VALUES]], traces])
    residuals = both - public @ np.linalg.lstsq(public, both)[0]
    expected = pearson(residuals[:, :256], residuals[:, 256:]) if values > 1 else np.zeros((256, samples))
    np.testing.assert_allclose(peaks.partial, np.abs(expected).max(axis=1), atol=1e-6)
    assert peaks.best_sample == np.abs(expected).max(axis=0).argmax()
    np.testing.assert_allclose(peaks.at_best, expected[:, peaks.best_sample], atol=1e-6)


def test_no_correlation_exceeds_one_and_a_constant_column_gives_zero(rng):
    plaintext = random_bytes(rng, 300, 16)
    traces = np.column_stack([HAMMING_WEIGHT[aes.SBOX[plaintext ^ KEY]] * 1e-3 + 1e5, np.full(300, 0.1)])
    result = evelab.cpa(traces, plaintext, curves=True)
    assert 0.999999 < np.abs(result.curves).max() <= 1
    assert not result.curves[:, :, -1].any()
    assert (result.key == KEY).all()


@pytest.mark.parametrize("power", [1, 2])
def test_samples_before_the_sbox_give_no_byte(rng, power):
    plaintext = random_bytes(rng, 20_000, 16)
    traces = HAMMING_WEIGHT[plaintext ^ KEY] ** power + rng.normal(size=(20_000, 16))
    assert not any(evelab.cpa(traces, plaintext).found)


def test_a_weak_leak_is_found_beside_a_strong_leak_of_the_plaintext(rng):
    plaintext = random_bytes(rng, 20_000, 16)
    weak = HAMMING_WEIGHT[aes.SBOX[plaintext ^ KEY]] + rng.normal(0, 15, (20_000, 16))
    assert (evelab.cpa(np.hstack([weak, HAMMING_WEIGHT[plaintext]]), plaintext).key == KEY).all()


def test_a_ciphertext_confirms_a_key_whose_last_byte_does_not_leak(rng):
    plaintext = random_bytes(rng, 300, 16)
    traces = leaking(rng, *aes.SBOX[plaintext ^ KEY].T[:15], samples=50)
    assert evelab.cpa(traces, plaintext).key is None
    result = evelab.cpa(traces, plaintext, aes.encrypt(plaintext, KEY))
    assert result.confirmed
    assert (result.key == KEY).all()


def test_a_key_that_fails_the_ciphertexts_is_never_reported(rng):
    plaintext = random_bytes(rng, 300, 16)
    result = evelab.cpa(leaking(rng, *aes.SBOX[plaintext ^ KEY].T, samples=50), plaintext, random_bytes(rng, 300, 16))
    assert result.refuted
    assert not any(result.found)
    assert result.key is None


def test_second_order_breaks_a_mask(rng):
    plaintext, mask = random_bytes(rng, 3000, 1), random_bytes(rng, 3000)
    traces = leaking(rng, mask, mask ^ aes.SBOX[plaintext[:, 0] ^ KEY[0]], samples=12) + 1000
    assert evelab.cpa(traces, plaintext).found == [False]
    result = evelab.cpa(traces, plaintext, order=2)
    assert (result.found, result.guesses[0]) == ([True], KEY[0])


def test_the_best_keys_equal_brute_force(rng):
    scores = rng.normal(size=(2, 256))
    everything = sorted(itertools.product(range(256), repeat=2), key=lambda key: -scores[0, key[0]] - scores[1, key[1]])
    np.testing.assert_array_equal(best_keys(scores, 500), everything[:500])
