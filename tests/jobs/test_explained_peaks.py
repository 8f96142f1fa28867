import numpy as np
import pytest
from support import KEY, leaking, random_bytes

import evelab
from evelab.algorithms import aes
from evelab.algorithms.aes.cipher import encrypt

COUNT = 3000


@pytest.fixture
def texts(rng):
    """Byte 0 of the fixed text has the weight 0, and so has the S-box output of its byte 1."""
    plaintext = random_bytes(rng, COUNT, 16)
    plaintext[rng.random(COUNT) < 0.5] = [0, 0x52 ^ KEY[1], *random_bytes(rng, 14)]
    return plaintext


def run(traces, plaintext, key=None, **options):
    return evelab.run_leakage(evelab.Dataset(evelab.TraceSet(traces, plaintext, key)), **options).to_dict()


def test_the_texts_peaks_are_told_from_the_secrets(rng, texts):
    secret = aes.SBOX[texts[:, 1] ^ KEY[1]]
    traces = leaking(rng, texts[:, 0], secret, texts[:, 0])
    traces[:, 9] += 0.5 * np.bitwise_count(secret)
    result = run(traces, texts, window=(2, 20))
    assert (result["tests"][0]["leaking_samples"], result["tests"][0]["explained_by_texts"]) == ([3, 6, 9], [3])
    assert "explain sample 3, but not samples 6, 9" in result["summary"]


@pytest.mark.parametrize("noisy", [0, 0.2])
def test_where_they_explain_all_the_verdict_stays_and_the_next_step_is_named(rng, texts, noisy):
    traces = leaking(rng, texts[:, 0], texts[:, 0], texts[:, 0] ^ texts[:, 1], noise=0.5)
    traces += 30 * rng.normal(size=traces.shape) * (rng.random((COUNT, 1)) < noisy)
    result = run(traces, texts)
    assert all(test["explained_by_texts"] == test["leaking_samples"] for test in result["tests"])
    assert result["tests"][3]["leaking_pairs"]
    assert (result["verdict"], "evelab plan" in result["summary"]) == ("leaks", True)


@pytest.mark.parametrize("noise", [0.3, 1])
def test_no_s_box_passes_for_its_text_of_zeros(rng, noise):
    texts = random_bytes(rng, COUNT, 16) * (rng.random((COUNT, 1)) < 0.5)
    public = np.bitwise_count(texts)
    secret = np.bitwise_count(aes.SBOX[texts ^ KEY])
    traces = rng.normal(np.hstack([public, secret, public + secret]), noise)
    assert run(traces, texts, order=1)["tests"][0]["explained_by_texts"] == list(range(16))


def test_a_masked_text_is_explained_and_a_masked_secret_is_not(rng, texts):
    first, second = random_bytes(rng, 2, COUNT)
    traces = leaking(rng, first, first ^ texts[:, 0], second, second ^ aes.SBOX[texts[:, 1] ^ KEY[1]], noise=0.5)
    pairs = run(traces, texts)["tests"][3]
    assert (pairs["leaking_pairs"], pairs["explained_by_texts"]) == ([[3, 6], [9, 12]], [3, 6])


def test_the_ciphertext_is_computed_from_a_stated_key(rng, texts):
    traces = leaking(rng, *encrypt(texts, KEY).T[:6])
    assert "explain all" in run(traces, texts, KEY, byte=0)["summary"]
    assert "explain none" in run(traces, texts)["summary"]


def test_groups_without_one_fixed_input_are_not_explained(rng):
    plaintext = random_bytes(rng, COUNT, 16)
    groups = rng.integers(0, 2, COUNT, np.uint8)
    plaintext[:, 1] *= groups
    result = run(leaking(rng, aes.SBOX[plaintext[:, 1] ^ 0x52]), plaintext, groups=groups)
    assert (result["tests"][0]["leaking_samples"], result["tests"][0]["explained_by_texts"]) == ([3], [])
