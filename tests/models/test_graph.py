"""How likelihoods combine, against sums written out in NumPy."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from evelab.algorithms.aes import INVERSE_SBOX
from evelab.algorithms.masking import PRODUCTS
from evelab.core.bits import VALUES, XOR
from evelab.models.graph.factors import Factor, SharedLikelihoods, ShareGraph, Slot
from evelab.models.graph.mask_kernel import mask_sums
from evelab.models.graph.shuffling import slot_posteriors
from evelab.models.templates.component import Component
from evelab.models.templates.template import Template

TRACES = 3


class Likelihoods(dict):
    """Templates that give stated likelihoods."""

    def add(self, likelihood):
        template = Template(np.zeros(1, int), np.zeros(1), Component(np.zeros((1, 1)), np.zeros((1, 256, 1))))
        self[template] = likelihood
        return template

    def posterior(self, graph, public=None):
        def of(template):
            return np.log(self[template] / self[template].max(axis=1, keepdims=True)).astype(np.float32)

        return special.softmax(graph.log_likelihood(SharedLikelihoods(TRACES, of), public), axis=1)


def peaked(rng):
    return rng.random((TRACES, 256)) ** 60 + 1e-4


def normalised(values):
    return values / values.sum(axis=1, keepdims=True)


def over_mask(mask, *shares):
    """Each share is its likelihood and its (256,) form."""
    return (mask[:, None] * np.prod([likelihood[:, XOR[form]] for likelihood, form in shares], axis=0)).sum(axis=2)


def test_the_fields_products_are_those_of_the_standard():
    assert (PRODUCTS[0x57, 0x83], PRODUCTS[0x57, 0x13], PRODUCTS[0x53, 0xCA]) == (0xC1, 0xFE, 1)


@given(st.integers(0, 1000), st.integers(1, 5))
def test_the_kernel_sums_over_the_mask(seed, traces):
    rng = np.random.default_rng(seed)
    mask, first, second = rng.random((3, traces, 256), np.float32) ** 9
    forms, choices = rng.integers(0, 256, (4, 2, 256), np.uint8), rng.integers(0, 4, traces, np.uint8)
    expected = [(mask[i] * first[i, XOR[u]] * second[i, XOR[v]]).sum(axis=1) for i, (u, v) in enumerate(forms[choices])]
    sums = mask_sums(mask.ravel(), first.ravel(), second.ravel(), forms, choices)
    np.testing.assert_allclose(sums, np.ravel(expected), rtol=1e-4)


def test_four_shares_with_both_sides_of_the_sbox_and_the_key(rng):
    known, public = Likelihoods(), np.uint8([3, 200, 77])
    *masks, output, of_input, key = (peaked(rng) for _ in range(6))
    mask = over_mask(over_mask(masks[0], (masks[1], VALUES)), (masks[2], VALUES))
    expected = over_mask(mask, (output, VALUES), (of_input, INVERSE_SBOX))
    shared = Factor((known.add(output), known.add(of_input)), (VALUES, INVERSE_SBOX), tuple(map(known.add, masks)))
    graph = ShareGraph([shared, Factor((known.add(key),), (INVERSE_SBOX,), keyed=True)])
    np.testing.assert_allclose(known.posterior(graph), normalised(expected), rtol=1e-3)
    expected *= np.take_along_axis(key, INVERSE_SBOX ^ public[:, None], axis=1)
    np.testing.assert_allclose(known.posterior(graph, public), normalised(expected), rtol=1e-3)


def test_affine_shares_are_summed_over_the_multiplier(rng):
    known, mask, share, multiplier = Likelihoods(), peaked(rng), peaked(rng), np.full((TRACES, 256), 1e-11)
    multiplier[:, [5, 90, 201]] = rng.uniform(0.2, 1, (TRACES, 3))
    expected = sum(multiplier[:, [by]] * over_mask(mask, (share, PRODUCTS[by])) for by in range(256))
    factor = Factor((known.add(share),), (VALUES,), (known.add(mask),), multiplied=True)
    graph = ShareGraph([factor], multiplier=known.add(multiplier))
    np.testing.assert_allclose(known.posterior(graph), normalised(expected), rtol=1e-3)


def test_without_indices_a_byte_is_the_sum_over_the_slots(rng):
    known, values = Likelihoods(), [peaked(rng) for _ in range(5)]
    slots = [Slot([Factor((known.add(own),), (VALUES,))], None) for own in values]
    expected = sum(map(normalised, values)) / 16 + 11 / 16 / 256
    np.testing.assert_allclose(known.posterior(ShareGraph(slots=slots, byte=7)), expected, rtol=1e-3)


def test_no_two_slots_hold_one_byte(rng):
    logs = 2 * rng.normal(size=(3, 20, 16)) + 3 * (np.arange(16) < 2)
    orders = np.array(list(permutations(range(16), 3)))
    chances = special.softmax(sum(logs[slot][:, orders[:, slot]] for slot in range(3)), axis=1)
    exact = np.array([chances @ np.eye(16)[orders[:, slot]] for slot in range(3)])
    error, of_separate_slots = (
        np.abs(own - exact).mean() for own in (slot_posteriors(logs, 20), special.softmax(logs, 2))
    )
    assert error < of_separate_slots / 3
    assert slot_posteriors([None] * 16, 2) == pytest.approx(1 / 16)
