"""Where the key does not leak, each p-value is uniform or conservative, however strongly the texts do."""

import numpy as np
import pytest
from devices import Rig, weight
from scipy import stats
from small_ciphers import PRESENT, DesRig, PresentRig, nibbles
from support import executions_of, random_bytes

import evelab
from evelab.algorithms.aes.algorithm import Aes
from evelab.algorithms.custom import Custom
from evelab.algorithms.des.algorithm import Des
from evelab.algorithms.targets import FIRST_ROUND
from evelab.attacks.scoring.labels import label_prior, score_labels
from evelab.attacks.scoring.score import ScoreOptions, score_predictions
from evelab.evidence.decoys import chance_among_many, chance_of_ranks, surprise_of_ranks
from evelab.evidence.tails import chi_square_as_z, fisher
from evelab.search.confirming import against_decoys
from evelab.search.features import read_features
from evelab.search.hits import Hit
from evelab.search.hypotheses import ANY_FUNCTION, SINGLE_BITS, WEIGHT, ZERO, Hypothesis
from evelab.search.labels import label_finding
from evelab.statistics.ttest import corrected_threshold


def assert_no_more_often_small_than_they_say(chances):
    chances = np.ravel(chances)
    for level in (0.3, 0.1, 0.01, 0.001, 1e-4):
        assert stats.binom.sf(np.count_nonzero(chances <= level) - 1, len(chances), level) > 1e-3, level


def decoy_chances(algorithm, rig, name, round, leakage):
    executions = executions_of(algorithm, rig.plaintext, rig.key)
    (candidate,) = (one for one in executions.candidates() if (one.name, one.round) == (name, round))
    features = read_features(rig.traces)
    hits = [Hit(Hypothesis(candidate, leakage), features, (column,), 1.0) for column in range(features.count)]
    return [tested.chance for tested in against_decoys(hits, executions, 0)]


def with_tables(rig, index, size=256, gain=2.0):
    """Each sample leaks its own table of the index."""
    rig.add(0, gain * rig.rng.normal(size=(size, rig.traces.shape[1]))[index])
    return rig


@pytest.mark.parametrize("spread", [1, 1.1, 1.3, 2, 10])
def test_a_score_among_many_decoys(rng, spread):
    scores = rng.normal(0, spread, (20_000, 101))
    chances = [chance_among_many(row[0], row[1:]) for row in scores]
    assert_no_more_often_small_than_they_say(chances)
    assert np.mean(np.array(chances) <= 0.1) > 0.08


@pytest.mark.parametrize("leakage", [WEIGHT, ZERO, SINGLE_BITS[3]], ids=lambda leakage: leakage.name)
@pytest.mark.parametrize("values", [256, 95, 12])
def test_an_outer_value_under_tables_of_the_text(leakage, values):
    chances = []
    for seed in range(4):
        rig = Rig(seed, 2000, 40)
        rig.plaintext = rig.rng.integers(0, values, (2000, 16), np.uint8)
        rig.key = rig.bytes() if leakage is ZERO else rig.key
        chances += decoy_chances(Aes(), with_tables(rig, rig.plaintext[:, 0]), "S-box output 0", 1, leakage)
    assert_no_more_often_small_than_they_say(chances)


def test_a_text_of_so_few_values_that_faint_tables_may_leave_the_decoys_nothing():
    chances = []
    for seed in range(2):
        rig = Rig(seed, 500, 150)
        rig.plaintext %= 4
        chances += decoy_chances(Aes(), with_tables(rig, rig.plaintext[:, 0], gain=0.15), "S-box output 0", 1, WEIGHT)
    assert_no_more_often_small_than_they_say(chances)


@pytest.mark.parametrize("varying_bytes", [1, 16])
def test_any_function_of_an_inner_value(varying_bytes):
    rig = Rig(0, 3000, 100)
    rig.plaintext[:, varying_bytes:] = 0
    rig.traces = rig.rng.standard_t(3, rig.traces.shape)
    chances = decoy_chances(Aes(), with_tables(rig, rig.plaintext[:, 0]), "S-box input 1", 3, ANY_FUNCTION)
    assert_no_more_often_small_than_they_say(chances)


@pytest.mark.parametrize("keys", [20, 50, 400])
@pytest.mark.parametrize(("name", "round"), [("round key byte 3", 2), ("S-box input 0", 1)])
def test_keys_whose_captures_each_have_their_own_level(keys, name, round):
    rig = Rig(keys, 2000, 100)
    which = rig.rng.integers(0, keys, 2000)
    rig.key = rig.bytes()[which]
    with_tables(with_tables(rig, which, keys), rig.plaintext[:, 0])
    assert_no_more_often_small_than_they_say(decoy_chances(Aes(), rig, name, round, WEIGHT))


def test_a_value_of_few_guesses_under_tables_of_its_public_bits():
    chances = []
    for seed in range(6):
        rig = PresentRig(seed, 1000, 40)
        chances += decoy_chances(
            Custom(given=PRESENT), with_tables(rig, nibbles(rig.plaintext)[:, 0], 16), "target 0", 1, WEIGHT
        )
        rig = DesRig(seed, 1000, 10)
        with_tables(rig, rig.at(1)["before"][:, 2], 64)
        chances += decoy_chances(Des(), rig, "S-box output 2", 1, WEIGHT)
    assert_no_more_often_small_than_they_say(chances)


@pytest.mark.parametrize("alike", [False, True])
def test_ranks_pooled_over_parts_also_where_all_leak_alike(rng, alike):
    chances = []
    for _ in range(600):
        scores = np.abs(rng.normal(size=(1 if alike else 8, 16))) * np.ones((8, 1))
        chances.append(chance_of_ranks(np.array(list(map(surprise_of_ranks, scores))), rng.integers(0, 16, 8)))
    assert_no_more_often_small_than_they_say(chances)


def test_fishers_method_and_the_normal_score_of_chi_square(rng):
    assert stats.kstest([fisher(row) for row in rng.random((2000, 16))], "uniform").pvalue > 0.01
    for freedom in (1, 8, 255):
        tails = np.array([1e-2, 1e-5, 1e-10])
        assert (stats.norm.sf(chi_square_as_z(stats.chi2.isf(tails, freedom), freedom)) > 0.9 * tails).all()


@pytest.mark.parametrize(("target", "size"), [("first-round", 256), (PRESENT, 16)], ids=["AES", "PRESENT"])
def test_cpa_under_tables_of_the_text(rng, target, size):
    chances = []
    for _ in range(12):
        texts = random_bytes(rng, 1500, 16)
        indices = texts if size == 256 else nibbles(texts)[:, :16]
        traces = rng.normal(size=(16, size))[np.arange(16), indices] + rng.normal(size=(1500, 16))
        chances.append(min(part.p_value for part in evelab.cpa(traces, texts, target=target).bytes))
    assert_no_more_often_small_than_they_say(chances)


@pytest.mark.parametrize("keys_vary", [False, True])
def test_a_model_that_has_learned_only_the_text(rng, keys_vary):
    chances = []
    for _ in range(60):
        texts = random_bytes(rng, 600, 16)
        hypotheses = FIRST_ROUND.hypotheses(texts, random_bytes(rng, 600 if keys_vary else 1, 16), 0)
        log_proba = rng.normal(size=(256, 256))[texts[:, 0]] + rng.normal(size=(600, 256))
        chances.append(score_predictions(np.float32(log_proba), hypotheses, ScoreOptions(1, 1)).p_value)
    assert_no_more_often_small_than_they_say(chances)


def test_labels_that_the_traces_follow_in_no_pattern(rng):
    of_traces, of_models = [], []
    for _ in range(100):
        labels = random_bytes(rng, 1000)
        traces = rng.normal(size=(256, 1))[labels] + rng.normal(size=(1000, 1))
        of_traces.append(label_finding(evelab.TraceSet(traces), labels, 0, 1).p_value)
        of_models.append(score_labels(np.float32(rng.normal(size=(1000, 256))), labels, label_prior(labels), 1).p_value)
    assert_no_more_often_small_than_they_say(of_traces)
    assert_no_more_often_small_than_they_say(of_models)


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("sizes", [(500, 500), (60, 940)])
def test_t_tests_of_normal_noise(rng, order, sizes):
    t = np.abs(evelab.ttest(rng.normal(size=(1000, 20_000)), np.repeat([0, 1], sizes), order))
    for level in (0.01, 0.001):
        passing = np.count_nonzero(t > corrected_threshold(sizes, order, level))
        assert stats.binom.sf(passing - 1, len(t), level) > 1e-3


def test_the_check_itself_fails_without_decoys():
    rig = with_tables(rig := Rig(0, 2000, 40), rig.plaintext[:, 0])
    z = np.corrcoef(weight(rig.after(1)[:, 0]), rig.traces.T)[0, 1:] * 2000**0.5
    with pytest.raises(AssertionError):
        assert_no_more_often_small_than_they_say(2 * stats.norm.sf(np.abs(z)))
