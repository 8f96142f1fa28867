"""Other people's models score inside `evaluate` as their own predictions do."""

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.random_projection import GaussianRandomProjection
from support import KEY, capture, dataset, random_bytes, unmasked

import evelab
from evelab.algorithms.aes import SBOX
from evelab.core.bits import HAMMING_WEIGHT
from evelab.core.information import perceived_information
from evelab.models.predictions import WEIGHT_PRIOR, as_log_proba

OTHER_KEY = KEY ^ 0x5C


def secret(data):
    return SBOX[data.plaintext[:, 0] ^ data.key[:, 0]]


def device(rng, leaks, profiling_key, attack_key):
    def part(count, key):
        def leak(plaintext, output, mask):
            values = {"plaintext": plaintext, "input": plaintext ^ key[..., 0], "output": output}
            return [values[name] for name in leaks]

        return capture(rng, count, leak, key, samples=10)

    return evelab.Dataset(
        part(4000, random_bytes(rng, 4000, 16) if profiling_key is None else profiling_key), part(600, attack_key)
    )


def both_ways(data):
    alone = LinearDiscriminantAnalysis().fit(data.profiling.traces, secret(data.profiling))
    scored = evelab.score(alone.predict_proba(data.attack.traces), data, 0, runs=100)
    return scored.results[0], evelab.evaluate(data, 0, [LinearDiscriminantAnalysis()], runs=100).results[0]


@pytest.mark.parametrize(
    ("leaks", "profiling_key", "attack_key"),
    [(["plaintext", "output"], None, KEY), (["input", "output"], KEY, OTHER_KEY), (["input", "output"], KEY, KEY)],
)
def test_evaluate_and_score_agree_where_the_plaintext_cannot_flatter(rng, leaks, profiling_key, attack_key):
    scored, evaluated = both_ways(device(rng, leaks, profiling_key, attack_key))
    assert not evaluated.public_hidden
    assert evaluated.traces_to_disclosure == pytest.approx(scored.traces_to_disclosure, rel=0.15)


def test_a_plaintext_that_would_flatter_is_still_hidden(rng):
    scored, evaluated = both_ways(device(rng, ["plaintext", "output"], KEY, KEY))
    assert evaluated.public_hidden
    assert evaluated.traces_to_disclosure > 1.3 * scored.traces_to_disclosure


def test_a_classifier_finds_no_leak_in_the_plaintext_alone(rng):
    result = evelab.evaluate(device(rng, ["plaintext"], KEY, KEY), 0, [LinearDiscriminantAnalysis()], runs=10)
    assert result.verdict == "no-leak-found"


def test_nine_classes_give_the_information_about_the_weight(rng):
    values = np.arange(256)
    certain, ignorant = np.eye(9)[HAMMING_WEIGHT], np.tile(WEIGHT_PRIOR, (256, 1))
    entropy = -WEIGHT_PRIOR @ np.log2(WEIGHT_PRIOR)
    assert perceived_information(as_log_proba(certain), values).value == pytest.approx(entropy, abs=1e-5)
    assert perceived_information(as_log_proba(np.log2(ignorant)), values).value == pytest.approx(0, abs=1e-5)


def test_a_fitted_classifier_of_weights_is_used_as_it_is(rng):
    data = dataset(rng, lambda plaintext, output, mask: [output], 2000, 500)
    fitted = LinearDiscriminantAnalysis().fit(data.profiling.traces, HAMMING_WEIGHT[secret(data.profiling)])
    weights, chances = HAMMING_WEIGHT[secret(data.attack)], fitted.predict_proba(data.attack.traces)
    expected = np.log2(chances[np.arange(500), weights] / WEIGHT_PRIOR[weights]).mean()
    for result in (evelab.evaluate(data, 0, [fitted], runs=10), evelab.score(chances, data, 0, runs=10)):
        assert result.results[0].recovered
        assert result.results[0].perceived_information == pytest.approx(expected, abs=1e-4)
    with pytest.raises(evelab.InputError, match="fitted already"):
        evelab.evaluate(evelab.Dataset(data.profiling), 0, [fitted])


@pytest.mark.parametrize("state", [None, 7])
def test_each_seed_fits_a_new_clone_and_the_same_seeds_repeat(rng, state):
    data = dataset(rng, unmasked, 2000, 300, samples=10)
    given = make_pipeline(GaussianRandomProjection(6, random_state=state), LinearDiscriminantAnalysis())
    bits = [
        [run.perceived_information for run in (result, *result.repeats)]
        for result in (evelab.evaluate(data, 0, [given], runs=10, seeds=seeds).results[0] for seeds in (3, 2))
    ]
    assert len(set(bits[0])) == 3 and bits[0][:2] == bits[1]
    assert not hasattr(given, "classes_")


def test_the_report_gives_the_spread_over_seeds(rng):
    projected = make_pipeline(GaussianRandomProjection(8), LinearDiscriminantAnalysis())
    result = evelab.evaluate(dataset(rng, unmasked, 2000, 500, samples=10), 0, [projected], runs=10, seeds=3)
    spread = result.to_dict()["results"][0]["seeds"]
    needs = [spread[f"{name}_traces"] for name in ("lowest", "median", "highest")]
    assert needs == sorted(spread["traces_to_disclosure"])
    assert spread["information_deviation"] == pytest.approx(np.std(spread["perceived_information"], ddof=1))
    assert any(table.title == "The models over 3 seeds" and table.rows for table in result.document().tables)
