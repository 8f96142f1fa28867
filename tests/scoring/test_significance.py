import numpy as np
import pytest
from scipy import stats
from support import KEY, random_bytes

from evelab.algorithms.aes import INVERSE_SBOX
from evelab.algorithms.targets import FIRST_ROUND
from evelab.attacks.scoring.significance import KeyTest
from evelab.core.bits import HAMMING_WEIGHT, SIGNS
from evelab.evidence.checks import untestable
from evelab.evidence.tails import sum_tail
from evelab.preparation.design import Design


def p_value(log_proba, plaintext):
    repeats = Design.of_rows(len(plaintext), plaintext, None).repeats
    return KeyTest(log_proba, FIRST_ROUND.hypotheses(plaintext, KEY[None], 0), repeats).evidence(KEY[0]).p_value


@pytest.mark.parametrize(("trials", "chance", "observed"), [(20, 1 / 256, 3), (30, 0.5, 30), (4000, 0.3, 1330)])
def test_the_tail_bounds_the_exact_binomial_closely(trials, chance, observed):
    bound = sum_tail(np.tile(np.float32([0, 1]), (trials, 1)), np.array([1 - chance, chance]), observed)
    exact = stats.binom.sf(observed - 1, trials, chance)
    assert 0.999 * exact <= bound < 20 * exact


def test_few_traces_with_peaky_predictions_keep_the_level(rng):
    chances = [
        p_value(-30 * (np.arange(256) != random_bytes(rng, 40, 1)), random_bytes(rng, 40, 16)) for _ in range(400)
    ]
    assert np.mean(np.array(chances) <= 0.05) <= 0.05
    assert min(chances) > 1e-3


@pytest.mark.parametrize(
    "shape", [lambda weight: weight, lambda weight: (weight - 3.0) ** 2, lambda weight: 4.0 * (weight > 4)]
)
def test_a_model_of_the_plaintexts_leak_alone_is_no_leak(rng, shape):
    plaintext = random_bytes(rng, 10_000, 16)
    observed = shape(HAMMING_WEIGHT[plaintext[:, :1]]) + rng.normal(size=(10_000, 1))
    assert p_value(-0.5 * (observed - shape(HAMMING_WEIGHT[INVERSE_SBOX ^ KEY[0]])) ** 2, plaintext) > 0.01


def test_nor_is_a_model_of_its_unequal_bits_in_a_saturating_probe(rng):
    levels = np.tanh(SIGNS @ rng.uniform(0.3, 1.7, 8) / 2)
    plaintext = random_bytes(rng, 10_000, 16)
    observed = levels[plaintext[:, :1]] + rng.normal(size=(10_000, 1))
    assert p_value(-0.5 * (observed - levels[INVERSE_SBOX ^ KEY[0]]) ** 2, plaintext) > 0.1


def test_a_leak_of_five_thousandths_of_a_bit_is_found(rng):
    plaintext, variance = random_bytes(rng, 10_000, 16), 2 / (2**0.01 - 1)
    secret = FIRST_ROUND.hypotheses(plaintext, KEY[None], 0).secret()
    observed = HAMMING_WEIGHT[secret, None] + rng.normal(0, variance**0.5, (10_000, 1))
    assert p_value(-0.5 * (observed - HAMMING_WEIGHT) ** 2 / variance, plaintext) < 1e-5


def test_repeated_measurements_of_one_input_count_once(rng):
    plaintext, log_proba = random_bytes(rng, 300, 16), rng.normal(size=(300, 256))
    log_proba[np.arange(300), FIRST_ROUND.hypotheses(plaintext, KEY[None], 0).secret()] += 0.1
    assert p_value(np.repeat(log_proba, 30, axis=0), np.repeat(plaintext, 30, axis=0)) > 1e-3


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        (np.zeros(500), "same in every"),
        (np.arange(2000) * 256 // 2000, "in order"),
        (np.arange(256), "in order"),
        (np.arange(10), "only 10"),
    ],
)
def test_untestable_inputs_are_named(column, reason):
    texts = column.astype(np.uint8)[:, None]
    assert reason in untestable(FIRST_ROUND.hypotheses(texts, KEY[None], 0), Design.of_rows(len(texts), texts, None))
