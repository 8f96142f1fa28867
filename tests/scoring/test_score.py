"""Predictions that each need one of the rules for what a model's success proves."""

import numpy as np
from support import KEY, random_bytes

import evelab
from evelab.algorithms.aes import INVERSE_SBOX, SBOX
from evelab.algorithms.targets import FIRST_ROUND
from evelab.attacks.scoring.score import Background, ScoreOptions, score_predictions
from evelab.core.bits import HAMMING_WEIGHT, SIGNS, VALUES
from evelab.evidence.doubts import Cause

OPTIONS = ScoreOptions(runs=1)


def predictions(rng, levels, values, noise):
    """Of the true model, where each of 256 values leaks a row of `levels`."""
    levels = np.reshape(levels, (256, -1)).astype(float)
    observed = levels[values] + rng.normal(0, noise, (len(values), levels.shape[1]))
    log_proba = -0.5 * np.square(observed[:, None] - levels).sum(axis=2) / noise**2
    return log_proba - np.logaddexp.reduce(log_proba, axis=1, keepdims=True)


def test_a_model_that_recalls_its_profiling_key_does_not_doubt_the_stated_one(rng):
    plaintext = random_bytes(rng, 3000, 16)
    profiling_guess = int(KEY[0]) ^ 0x35
    log_proba = predictions(rng, rng.normal(size=256), SBOX[plaintext[:, 0] ^ profiling_guess], 3)
    hypotheses = FIRST_ROUND.hypotheses(plaintext, KEY[None], 0)
    profiling = FIRST_ROUND.hypotheses(plaintext, KEY[None] ^ 0x35, 0)
    explained = score_predictions(log_proba, hypotheses, OPTIONS, Background(profiling, public_is_nonlinear=True))
    assert (explained.leaks, explained.stands_out, explained.doubt) == (False, False, None)
    assert score_predictions(log_proba, hypotheses, OPTIONS, Background(profiling)).doubt.cause is Cause.WRONG_KEY


def test_a_model_of_the_keys_own_leak_succeeds_though_its_neighbours_come_close(rng):
    plaintext = random_bytes(rng, 2000, 16)
    of_key = predictions(rng, SIGNS, np.full(2000, KEY[0]), 4)
    log_proba = np.take_along_axis(of_key, INVERSE_SBOX[VALUES] ^ plaintext[:, :1], axis=1)
    background = Background(found=True, profiling_keys_vary=True)
    assert score_predictions(log_proba, FIRST_ROUND.hypotheses(plaintext, KEY[None], 0), OPTIONS, background).leaks


def test_under_random_keys_a_leak_of_the_sbox_input_needs_no_decoys(rng):
    plaintext = random_bytes(rng, 3000, 16)
    hypotheses = FIRST_ROUND.hypotheses(plaintext, random_bytes(rng, 3000, 16), 0)
    log_proba = predictions(rng, HAMMING_WEIGHT[INVERSE_SBOX], hypotheses.secret(), 2)
    assert score_predictions(log_proba, hypotheses, OPTIONS).leaks


def test_after_random_profiling_keys_a_faint_leak_keeps_its_ordinary_shapes(rng):
    plaintext = random_bytes(rng, 5000, 16)
    hypotheses = FIRST_ROUND.hypotheses(plaintext, KEY[None], 0)
    background = Background(FIRST_ROUND.hypotheses(plaintext, random_bytes(rng, 5000, 16), 0))
    gains = []
    for _ in range(6):
        log_proba = predictions(rng, HAMMING_WEIGHT, hypotheses.secret(), 20)
        chances = [score_predictions(log_proba, hypotheses, OPTIONS, one).p_value for one in (Background(), background)]
        gains.append(chances[0] / chances[1])
    assert np.median(gains) > 3


def test_after_random_profiling_keys_predictions_that_follow_the_text_keep_the_level(rng):
    plaintext = random_bytes(rng, 1000, 16)
    hypotheses = FIRST_ROUND.hypotheses(plaintext, KEY[None], 0)
    background = Background(FIRST_ROUND.hypotheses(plaintext, random_bytes(rng, 1000, 16), 0))
    shape = np.square(HAMMING_WEIGHT - 4.0)[plaintext[:, :1]]
    chances = [
        score_predictions(shape * rng.normal(0, 0.01, 256), hypotheses, OPTIONS, background).p_value for _ in range(150)
    ]
    assert np.mean(np.array(chances) <= 0.05) <= 0.1
    assert min(chances) > 1e-3


def test_of_few_guesses_the_right_one_stands_out_by_the_error_of_its_lead(rng):
    target = evelab.Target(
        "XOR", 1, 16, lambda blocks, part, guess: (blocks[:, 0] ^ guess) & 15, lambda keys, part: keys[:, 0] & 15
    )
    hypotheses = target.hypotheses(random_bytes(rng, 2000, 1), np.uint8([[6]]), 0)
    log_proba = predictions(rng, SIGNS[:, :4] * [1, 1, 1, 0.4], hypotheses.secret(), 1)
    score = score_predictions(log_proba, hypotheses, OPTIONS, Background(found=True, linear=True))
    assert (score.best_guess, score.stands_out) == (6, True)


def test_under_the_profiling_key_a_model_of_a_table_is_a_doubt_and_one_of_the_bits_a_leak(rng):
    hypotheses = FIRST_ROUND.hypotheses(random_bytes(rng, 3000, 16), KEY[None], 0)
    of_table, of_bits = (
        score_predictions(predictions(rng, levels, hypotheses.secret(), 3), hypotheses, OPTIONS, Background(hypotheses))
        for levels in (rng.normal(size=256), HAMMING_WEIGHT)
    )
    assert (of_table.leaks, of_table.doubt.cause, of_bits.leaks) == (False, Cause.PUBLIC_OR_KEY, True)
