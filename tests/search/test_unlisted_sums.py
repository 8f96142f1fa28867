"""The sums behind the wider search against plain NumPy, and its tests where nothing leaks."""

import itertools

import numpy as np
import pytest
from devices import Rig, weight
from scipy import stats
from support import executions_of

from evelab.algorithms.aes.algorithm import Aes
from evelab.algorithms.catalogue import ALGORITHMS
from evelab.evidence.decoys import chance_of_agreeing
from evelab.evidence.public_values import of_texts
from evelab.evidence.text_model import fit_texts
from evelab.preparation.design import Repeats
from evelab.search import product_hits, products
from evelab.search.class_differences import chances_between
from evelab.search.distances import distance_hits
from evelab.search.features import read_features
from evelab.search.hypotheses import Hypothesis
from evelab.search.lineup import Lineup, single_columns
from evelab.search.periodic import periodic_features
from evelab.search.scan import Scan
from evelab.search.windows import likeliest_window


def prepared(rig):
    return read_features(rig.traces), executions_of(Aes(), rig.plaintext, rig.key)


def test_distances_and_their_words_equal_plain_correlations():
    features, executions = prepared(Rig(0, 900, 30))
    lifetimes = Aes().lifetimes
    hits = distance_hits(Scan(features), executions, [lifetimes.meetings[1], lifetimes.meetings_with_previous[1]], 0)
    assert any(hit.candidate.is_word for hit in hits)
    for hit in hits:
        z = np.abs(np.corrcoef(hit.hypothesis.predict(executions.values), features.values.T)[0, 1:]) * 30
        assert (hit.columns, hit.z) == ((z.argmax(),), pytest.approx(z.max(), rel=1e-3))


@pytest.mark.parametrize("name", ALGORITHMS)
def test_no_distance_is_a_round_key_in_disguise(name, rng):
    """Its decoys would not be constant under a key, so a level for each key would pass for its leak."""
    algorithm = ALGORITHMS[name]
    texts = rng.integers(0, 256, (12, algorithm.block_bytes), np.uint8)
    values = executions_of(algorithm, texts, rng.integers(0, 256, algorithm.key_length, np.uint8)).values
    for meeting in algorithm.lifetimes.meetings:
        if not (meeting.example.variable.is_key or meeting.example.variable.is_linear):
            first, second = (values.of(state.variables) for state in (meeting.first, meeting.second))
            assert all(np.ptp(first[place] ^ second[other]) for place, other in meeting.places)


def test_a_sum_over_all_rounds_is_its_weight_moved_down():
    rig = Rig(0, 500, 4)
    _, executions = prepared(rig)
    (total,) = (one for one in executions.candidates() if one.name == "S-box output summed over all rounds")
    expected = sum(weight(rig.after(round)).sum(axis=1) for round in range(1, 10))  # the last looks like the text
    assert np.ptp(expected - Hypothesis(total).predict(executions.values)) == 0


def test_lags_and_spectra_equal_numpy():
    features, _ = prepared(Rig(0, 400, 24))
    lags, spectra = periodic_features(features, in_segments=True)
    values = features.values.astype(float)
    for derived, column, expected in (
        (lags, 5, (values[:, 5:] * values[:, :-5]).sum(axis=1)),
        (spectra, 7, np.abs(values @ np.exp(2j * np.pi * spectra.derivation.numbers[7] * np.arange(24)))),
    ):
        assert np.corrcoef(derived.values[:, column], expected)[0, 1] > 0.999


@pytest.mark.parametrize("repeated", [False, True])
def test_all_products_and_the_shortlist_agree(monkeypatch, repeated):
    rig = Rig(0, 3000, 24)
    if repeated:
        rig.plaintext[1500:] = rig.plaintext[np.arange(1500) % 700]
    rig.leak_shares(rig.after(1)[:, 0])
    features, executions = prepared(rig)
    arguments = products.Products(features, 2), executions.distinct(), executions.design.repeats
    hypotheses = [Hypothesis(executions.candidates()[0])]
    held = product_hits.product_hits(*arguments, hypotheses)[0]
    monkeypatch.setattr(product_hits, "SHORTLISTED_PRODUCTS", -(10**9))
    listed = product_hits.product_hits(*arguments, hypotheses)[0]
    assert (held.columns, held.z) == (listed.columns, pytest.approx(listed.z, rel=0.02))
    assert held.columns == (0, 20)


def test_classes_are_compared_as_by_scipy(rng):
    values, numbers = rng.normal(size=(600, 5)), rng.integers(0, 7, 600)
    values[:, 2] += 0.1 * numbers
    expected = stats.f_oneway(*(values[numbers == number] for number in range(7))).pvalue
    np.testing.assert_allclose(chances_between(values, Repeats(numbers)), expected, rtol=1e-3)


def test_products_that_differ_between_classes_are_those_of_numpy(rng):
    features, _ = prepared(Rig(0, 2000, 6))
    numbers = rng.integers(0, 5, 2000)
    scores = {}
    for pair in itertools.combinations_with_replacement(range(6), 2):
        product = stats.zscore(features.values[:, pair].prod(axis=1, dtype=float))
        scores[pair] = (np.bincount(numbers, product) ** 2 / np.bincount(numbers)).sum()
    found = products.Products(features, 2).differing(Repeats(numbers), 5)
    assert list(map(tuple, found)) == [pair for pair in sorted(scores, key=scores.get)[::-1] if scores[pair] > 5]


def test_the_window_is_where_the_bits_leak():
    rig = Rig(0, 5000, 8)
    rig.traces[3100:3300, 2] += weight(rig.after(1)[3100:3300, 1] ^ 0x3C) - 4
    window = likeliest_window(Scan(prepared(rig)[0]), rig.after(1).T)
    assert abs(window.start - 3100) < 100 > abs(window.stop - 3300)


def test_the_texts_fit_predicts_a_fixed_input_and_leaves_a_secret():
    rig = Rig(0, 2000, 2, noise=0.5)
    levels = np.column_stack([weight(rig.plaintext[:, 3] ^ rig.plaintext[:, 4]), weight(rig.after(1)[:, 0])])
    fit = fit_texts(of_texts([rig.plaintext, rig.ciphertext]), levels + rig.traces)
    np.testing.assert_allclose((fit.predicted - levels).std(axis=0), [0, 1.35], atol=0.1)


@pytest.mark.parametrize("scale", [0.3, 1])
def test_agreement_by_chance_is_as_rare_as_stated(rng, scale):
    chances = np.array([chance_of_agreeing(scale * rng.standard_t(2, (3, 4, 8))) for _ in range(1500)])
    assert 0 < np.mean(chances <= 0.05) <= 0.05


def test_a_loud_table_of_the_text_lines_up_under_no_random_key(rng):
    rig = Rig(0, 1500, 4)
    rig.add(1, rng.normal(size=256)[rig.plaintext].sum(axis=1))
    columns = single_columns(prepared(rig)[0], 16)
    texts = rig.plaintext.T
    assert min(Lineup(columns, texts ^ key[:, None], texts).best().chance for key in rig.bytes()[:30]) > 0.01
    assert Lineup(columns, texts, texts ^ rig.key[:, None]).best().chance < 1e-20
