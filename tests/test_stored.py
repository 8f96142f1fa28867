"""Files of each released format version keep opening, with the same results. Never regenerate them."""

from pathlib import Path

import numpy as np
import pytest

import evelab

STORED = Path(__file__).parent / "stored/version-1"


@pytest.mark.parametrize("name", ["share", "network"])
def test_a_stored_model_predicts_what_it_did(name):
    traces = evelab.open_dataset(STORED / "traces.h5").attack.traces
    predicted = evelab.load_model(STORED / f"{name}.safetensors").log_proba(traces)
    np.testing.assert_allclose(predicted, np.load(STORED / "expected.npz")[name], atol=1e-3)


@pytest.mark.parametrize("name", ["fast", "pad"])
def test_a_stored_cipher_encrypts_as_it_did(name):
    cipher, message, key = evelab.cipher.load(STORED / f"{name}.safetensors"), np.eye(4), np.tri(4)
    sent = cipher.encrypt(message, key)
    np.testing.assert_allclose(np.hstack([sent, cipher.eve(sent)]), np.load(STORED / "expected.npz")[name], atol=1e-4)
    np.testing.assert_array_equal(cipher.decrypt(sent, key), message)
