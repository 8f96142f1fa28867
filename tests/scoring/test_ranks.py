import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from support import KEY, random_bytes

import evelab
from evelab.algorithms.targets import FIRST_ROUND
from evelab.attacks import ranks
from evelab.attacks.ranks import RankCurve, rank_curve
from evelab.attacks.scoring.score import ScoreOptions, score_predictions
from evelab.models.predictions import as_log_proba


@pytest.fixture
def hypotheses(rng):
    return FIRST_ROUND.hypotheses(random_bytes(rng, 1500, 16), KEY[None], 0)


@pytest.fixture
def probabilities(rng, hypotheses):
    return special.softmax(0.5 * rng.normal(size=(1500, 256)) + 0.25 * np.eye(256)[hypotheses.secret()], axis=1)


def scored(predictions, hypotheses, **options):
    return score_predictions(as_log_proba(predictions), hypotheses, ScoreOptions(**{"runs": 100} | options))


def test_ranks_equal_numpy_at_the_first_and_the_last_trace(rng):
    scores = rng.integers(0, 4, (6, 256)).astype(np.float32)

    def rank(totals):
        return (totals > totals[9]).sum() + ((totals == totals[9]).sum() - 1) / 2

    curve = rank_curve(scores, 9, 20_000, 6, seed=0)
    assert curve.mean_rank[-1] == rank(scores.sum(axis=0))
    assert curve.mean_rank[0] == pytest.approx(np.mean([rank(row) for row in scores]), abs=1.5)
    pairs = [rank(scores[first] + scores[second]) for first in range(6) for second in range(first)]
    assert curve.mean_rank[1] == pytest.approx(np.mean(pairs), abs=1.5)


@pytest.mark.parametrize(("lead", "outliers"), [(0.8, 0), (2.0, 0), (2.0, 2)])
def test_runs_that_stop_once_the_key_is_surely_first_give_the_whole_runs_curve(rng, monkeypatch, lead, outliers):
    scores = (lead * rng.normal(size=(1200, 256))).astype(np.float32)
    scores[:, 9] += lead**2
    scores[:outliers, 9] -= 500
    quick = rank_curve(scores, 9, 100, 1000, seed=0)
    assert (ranks._settled_after(scores, 9, 100_000) < 1000) == (not outliers)
    monkeypatch.setattr(ranks, "_settled_after", lambda scores, *_: len(scores))
    np.testing.assert_equal(vars(quick), vars(rank_curve(scores, 9, 100, 1000, seed=0)))


def test_uniform_predictions_rank_in_the_middle(hypotheses):
    score = scored(np.full((1500, 256), 1 / 256), hypotheses)
    assert (score.curve.mean_rank == 127.5).all()
    assert score.curve.success_rate == pytest.approx(1 / 256)
    assert (score.leaks, score.traces_to_disclosure) == (False, None)
    assert score.information.value == pytest.approx(0, abs=1e-6)


def test_disclosure_is_where_the_mean_rank_stays_below_one():
    assert RankCurve(np.array([9, 0.5, 1, 0.9, 0]), *[None] * 5).traces_to_disclosure == 4
    assert RankCurve(np.array([0, 0, 1]), *[None] * 5).traces_to_disclosure is None


def test_the_curve_length_changes_nothing_else(probabilities, hypotheses):
    whole, short = scored(probabilities, hypotheses), scored(probabilities, hypotheses, traces=10)
    assert (short.p_value, short.traces_to_disclosure) == (whole.p_value, whole.traces_to_disclosure)
    assert whole.traces_to_disclosure > 10
    np.testing.assert_array_equal(short.curve.mean_rank, whole.curve.mean_rank[:10])


@pytest.mark.parametrize("form", [np.log, np.log2, np.log10, lambda own: np.log(own) + 6, np.float32])
def test_probabilities_logarithms_and_logits_are_read_alike(probabilities, form):
    np.testing.assert_allclose(as_log_proba(form(probabilities)), np.log(probabilities), atol=1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nan_in_predictions_names_the_row(probabilities, value):
    probabilities[1234, 7] = value
    with pytest.raises(evelab.InputError, match="row 1234"):
        as_log_proba(probabilities)


@pytest.mark.parametrize("confidently_wrong", [False, True])
def test_one_zero_probability_costs_forty_bits_and_leaves_the_verdict(probabilities, hypotheses, confidently_wrong):
    secret, clean = hypotheses.secret(), scored(probabilities, hypotheses)
    lost = 40 + np.log2(probabilities[5, secret[5]])
    probabilities[5] = (
        np.eye(256)[secret[5] ^ 1] if confidently_wrong else probabilities[5] * (np.arange(256) != secret[5])
    )
    score = scored(probabilities, hypotheses)
    assert (score.leaks, score.best_guess, score.floored_traces) == (True, KEY[0], 1)
    assert score.information.value == pytest.approx(clean.information.value - lost / 1500, abs=1e-6)


@given(st.integers(0, 9999), st.sampled_from([2, 5, 10**6]), st.sampled_from([16, 4096]))
def test_the_whole_keys_rank_is_bounded_as_brute_force_says(seed, levels, bins):
    rng = np.random.default_rng(seed)
    scores, key = rng.integers(0, levels, (4, 12)), rng.integers(0, 12, 4)
    totals = sum(np.ix_(*scores))
    true = (totals > totals[tuple(key)]).sum() + ((totals == totals[tuple(key)]).sum() - 1) / 2
    rank = evelab.key_rank(scores, key, bins)
    assert rank.lower <= true <= rank.upper
    assert rank.lower <= rank.estimate <= rank.upper


def test_the_whole_keys_bounds_are_tight_at_full_size(rng):
    lower, _, upper = evelab.key_rank(rng.normal(size=(16, 256)) + 2 * np.eye(256)[KEY], KEY).bits
    assert 30 < lower <= upper < lower + 0.5
    assert evelab.key_rank(np.zeros((16, 256)), KEY).bits[1] == pytest.approx(127)
