import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from support import random_bytes

from evelab.core.bits import SIGNS, XOR
from evelab.models.blind.hidden_pair import HiddenPair
from evelab.models.templates.component import Component, normalised


@given(st.integers(0, 999), st.sampled_from([0.1, 1, 4, 30]), st.integers(1, 10), st.integers(1, 20))
def test_prediction_equals_the_broadcast_formula_however_strong_the_leak(seed, strength, dimensions, count):
    rng = np.random.default_rng(seed)
    first, second = tables = rng.normal(0, strength, (2, 256, dimensions)) + 500
    points = first[random_bytes(rng, count)] + second[random_bytes(rng, count)] + rng.normal(size=(count, dimensions))
    energies = np.square(points[:, None, None] - first - second[XOR]).sum(axis=3)
    expected = special.log_softmax(special.logsumexp(-0.5 * energies, axis=2), axis=1)
    found = normalised(Component(np.eye(dimensions), tables).log_likelihood(points))
    np.testing.assert_allclose(found, expected, atol=1e-3, rtol=1e-5)


@pytest.mark.parametrize("strength", [0.1, 1, 5])
def test_the_masks_posterior_equals_numpy(rng, strength):
    patterns, secret, points = rng.normal(0, strength, (16, 5)), random_bytes(rng, 200), rng.normal(size=(200, 5))
    signs = np.concatenate([np.broadcast_to(SIGNS, (200, 256, 8)), SIGNS[XOR[secret]]], axis=2)
    weights = special.softmax(-0.5 * np.square(points[:, None] - signs @ patterns).sum(axis=2), axis=1)
    found = HiddenPair(np.eye(5), patterns, np.eye(5)).posterior(points.astype(np.float32), secret)
    np.testing.assert_allclose(found.bits, np.einsum("ir,irb->ib", weights, signs), atol=1e-4)
    np.testing.assert_allclose(found.second_moment, np.einsum("ir,ira,irb->ab", weights, signs, signs) / 200, atol=1e-4)
