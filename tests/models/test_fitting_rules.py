"""Devices that need one rule each of the fits of templates and of hidden pairs."""

import numpy as np
import pytest
from scipy import special
from support import leaking, random_bytes

from evelab.attacks.information import perceived_information
from evelab.core.bits import HAMMING_WEIGHT, SIGNS, VALUES
from evelab.core.progress import silent
from evelab.models.blind.pairs import learn_pairs
from evelab.models.templates import labelled
from evelab.models.templates.filters import FilterBank
from evelab.models.templates.profile import Profile
from evelab.models.templates.validation import HeldOutBeliefs, Validation, validation_rows

FRESH = 3000
"""The last so many traces only score a fit."""


def profile_of(traces):
    return Profile(traces[:-FRESH], validation_rows(len(traces) - FRESH, 0))


def information(components, profile, traces, values):
    scores = np.zeros((FRESH, 256))
    for component in components:
        scores += component.log_likelihood(profile.scaling.apply(traces[-FRESH:]))
    return perceived_information(special.log_softmax(scores, axis=1), values[-FRESH:]).value


def with_labels(traces, values):
    profile = profile_of(traces)
    return information([labelled.fit_labelled(profile, values[:-FRESH, None], 8).final], profile, traces, values)


def without_masks(traces, secret):
    profile = profile_of(traces)
    validation = Validation(profile.validation, VALUES, HeldOutBeliefs(secret[:-FRESH], profile.held_out, None))
    pairs = learn_pairs(profile, secret[:-FRESH], validation, 8, 16, silent)
    return information([final for _, final, _ in pairs], profile, traces, secret)


def crosstalk(rng, values):
    return HAMMING_WEIGHT[values] + 0.35 * (SIGNS[values, :-1] * SIGNS[values, 1:]).sum(axis=1)


def table(rng, values):
    return rng.normal(0, 2, 256)[values]


def weight(rng, values):
    return HAMMING_WEIGHT[values]


def faint_weight(rng, values):
    return 0.25 * HAMMING_WEIGHT[values]


@pytest.mark.parametrize(
    ("leak", "count", "samples", "least"),
    [(crosstalk, 600, 25, 0.85), (table, 700, 25, 0.3), (weight, 60, 25, 0.55), (faint_weight, 500, 150, 0.05)],
)
def test_few_traces_give_a_template(rng, leak, count, samples, least):
    found = []
    for values in random_bytes(rng, 3, count + FRESH):
        traces = rng.normal(size=(len(values), samples))
        traces[:, 3] += leak(rng, values)
        found.append(with_labels(traces, values))
    assert np.mean(found) > least


def test_a_clear_leak_of_the_weight_is_spared_the_dear_fits(rng, monkeypatch):
    sizes = []
    regress = labelled.regress
    monkeypatch.setattr(labelled, "regress", lambda moments, size: sizes.append(size) or regress(moments, size))
    monkeypatch.setattr(FilterBank, "pursue", None)
    values = random_bytes(rng, 3000 + FRESH)
    assert with_labels(leaking(rng, values), values) > 0.7
    assert max(sizes) == 8


def test_hidden_shares_that_are_spread_out_are_learned(rng):
    secret, mask = random_bytes(rng, 2, 16_000 + FRESH)
    traces = rng.normal(size=(len(secret), 150))
    for share in (mask, mask ^ secret):
        traces += np.outer(HAMMING_WEIGHT[share], rng.normal(0, 0.08, 150))
    assert without_masks(traces, secret) > 0.043


def test_those_are_learned_under_louder_noise_that_is_spread_out_too(rng):
    secret, mask = random_bytes(rng, 2, 16_000 + FRESH)
    traces = rng.normal(size=(len(secret), 100)) + rng.normal(0, 0.5, (len(secret), 10)) @ rng.normal(size=(10, 100))
    for share in (mask, mask ^ secret):
        traces += np.outer(HAMMING_WEIGHT[share], rng.normal(0, 0.11, 100))
    assert without_masks(traces, secret) > 0.02


def test_hidden_shares_whose_bits_each_leak_in_another_shape_are_learned(rng):
    secret, mask = random_bytes(rng, 2, 5000 + FRESH)
    traces = rng.normal(size=(len(secret), 100))
    for first, share in ((25, mask), (70, mask ^ secret)):
        traces[:, first : first + 8] += SIGNS[share] @ rng.normal(0.2, 0.25, (8, 8))
    assert without_masks(traces, secret) > 0.65


def test_hidden_pulses_are_learned_from_few_traces(rng):
    found = []
    for secret, mask in random_bytes(rng, 6, 2, 800 + FRESH):
        traces = rng.normal(size=(len(secret), 100))
        for centre, share in ((25, mask), (70, mask ^ secret)):
            traces += 1.2 * np.outer(HAMMING_WEIGHT[share], np.exp(-np.square(np.arange(100) - centre) / 8))
        found.append(without_masks(traces, secret))
    assert np.median(found) > 0.15


def test_an_input_that_fills_half_of_the_set_does_not_validate(rng):
    inputs = rng.permutation(np.maximum(np.arange(-500, 500), 0))
    for seed in range(20):
        assert inputs[validation_rows(1000, seed, inputs=inputs)].all()
