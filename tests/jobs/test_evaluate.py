import numpy as np
import pytest
from scipy import special
from support import (
    KEY,
    capture,
    dataset,
    leaking,
    masked,
    only_plaintext,
    random_bytes,
    small_device,
    unmasked,
    without,
)

import evelab
from evelab.algorithms import aes
from evelab.algorithms.targets import TARGETS
from evelab.core.bits import HAMMING_WEIGHT, SIGNS


def evaluate(data, byte=0, **options):
    return evelab.evaluate(data, byte, runs=100, **options)


class ClassMeans:
    """A user's model, which knows nothing of evelab."""

    def fit(self, traces, secret):
        self.means = np.array([traces[secret == value].mean(axis=0) for value in range(256)])

    def log_proba(self, traces):
        return special.log_softmax(traces @ self.means.T - 0.5 * np.square(self.means).sum(axis=1), axis=1)


def test_a_masked_device_leaks_its_byte_and_no_other(rng):
    result = evaluate(dataset(rng, masked, noise=0.5), [0, 1])
    row, other = result.results
    assert (result.verdict, row.best_guess, row.masks_used) == ("leaks", KEY[0], True)
    assert 30 < row.traces_to_disclosure < 130
    assert (other.leaks, other.traces_to_disclosure) == (False, None)


@pytest.mark.parametrize("varying_profiling_keys", [False, True])
def test_a_leak_of_the_plaintext_alone_is_no_leak(rng, varying_profiling_keys):
    key = random_bytes(rng, 8000, 16) if varying_profiling_keys else KEY
    data = evelab.Dataset(
        capture(rng, 8000, only_plaintext, key, noise=0.2), capture(rng, 5000, only_plaintext, noise=0.2)
    )
    result = evaluate(data, models=["share", "template", ClassMeans()])
    assert result.verdict == "no-leak-found"
    assert abs(result.results[0].perceived_information) < 0.005
    assert "would have been found 9 times in 10" in result.document().headline


@pytest.mark.parametrize("shape", [np.tanh, np.abs])
def test_a_distorted_leak_of_the_plaintext_is_no_leak_and_hides_none(rng, shape):
    plaintext = random_bytes(rng, 20_000, 16)
    traces = shape(SIGNS[plaintext[:, 0]] @ rng.normal(size=(8, 6))) + rng.normal(0, 0.05, (20_000, 6))
    traces[:, 0] += HAMMING_WEIGHT[plaintext[:, 9]]
    assert (
        evaluate(evelab.Dataset(evelab.TraceSet(traces, plaintext, KEY, aes.encrypt(plaintext, KEY)))).verdict
        == "no-leak-found"
    )
    traces += 0.3 * HAMMING_WEIGHT[aes.SBOX[plaintext[:, :1] ^ KEY[0]]]
    assert evaluate(evelab.Dataset(evelab.TraceSet(traces, plaintext, KEY))).results[0].leaks


def test_a_few_glitched_traces_hide_no_leak(rng):
    data = capture(rng, 6000, masked, noise=0.5)
    data.traces[::700, 6], data.traces[350::700] = 1e4, 300 * data.traces[350::700]
    result = evaluate(evelab.Dataset(data), ignore_masks=True)
    assert result.results[0].traces_to_disclosure < 100
    assert "left out 18" in result.notes[-1]


@pytest.mark.parametrize(("share", "times"), [(0.1, 100), (0.6, 5)])
def test_the_count_is_that_of_the_quiet_traces(rng, share, times):
    data = capture(rng, 5000, unmasked)
    noisy = rng.random(5000) < share
    (quiet,) = evaluate(evelab.Dataset(data.take(np.flatnonzero(~noisy)))).results
    data.traces[noisy] += rng.normal(0, times, (noisy.sum(), 24))
    (result,) = evaluate(evelab.Dataset(data)).results
    assert result.traces_to_disclosure < 1.5 * quiet.traces_to_disclosure


def test_a_varying_attack_key_is_never_read_from_row_zero(rng):
    data = evelab.Dataset(capture(rng, 3000, unmasked), capture(rng, 1000, unmasked, random_bytes(rng, 1000, 16)))
    (result,) = evaluate(data).results
    assert result.key_varies
    assert result.traces_to_disclosure < 30


@pytest.mark.parametrize(("leak", "verdict"), [(unmasked, "leaks"), (only_plaintext, "no-leak-found")])
def test_with_an_unknown_attack_key_the_verdict_comes_from_profiling_traces(rng, leak, verdict):
    attack = without(capture(rng, 1000, leak, KEY ^ 0x55), "key")
    result = evaluate(evelab.Dataset(capture(rng, 4000, leak), attack))
    (row,) = result.results
    assert (result.verdict, row.score.stands_out, row.score.tested_traces) == (verdict, verdict == "leaks", 800)
    assert (row.mean_rank, row.perceived_information, row.traces_to_disclosure) == (None, None, None)
    assert (row.best_guess == KEY[0] ^ 0x55) == row.leaks


def test_plaintexts_in_order_with_drift_are_inconclusive(rng):
    def drifting(count):
        plaintext = random_bytes(rng, count, 16)
        plaintext[:, 0].sort()
        data = capture(rng, count, lambda *_: [np.zeros(count, int)], plaintext=plaintext)
        return data.with_traces(data.traces + 5 * np.sin(np.linspace(0, 9, count))[:, None])

    result = evaluate(evelab.Dataset(drifting(5000), drifting(3000)))
    assert result.verdict == "inconclusive"
    assert "in order" in result.doubts[0].reason


def test_drift_hides_no_leak_and_fakes_none():
    steady, drifting = (evaluate(small_device(drift=drift), 2).results[0] for drift in (0.0, 3.0))
    assert [share.name for share in drifting.shares] == ["mask 2", "S-box output ^ mask 2"]
    assert drifting.traces_to_disclosure < 1.3 * steady.traces_to_disclosure
    assert evaluate(small_device(drift=3.0, leak="plaintext"), 2).verdict == "no-leak-found"


def test_a_row_that_cannot_be_tested_says_so(rng):
    constant = evaluate(dataset(rng, masked, plaintext=np.zeros((500, 16), np.uint8), profiling=500, attack=500))
    assert constant.verdict == "inconclusive"
    assert "same in every trace" in constant.results[0].score.untestable
    few = evaluate(dataset(rng, only_plaintext, attack=20))
    assert few.verdict == "no-leak-found"
    assert "a model of byte 0, since there are only 20 traces to test on" in few.not_tested


def test_three_shares_that_the_search_cannot_reach_are_inconclusive_by_their_masks():
    data = small_device(shares=3, noise=2.0)
    result = evaluate(evelab.Dataset(data.profiling, data.attack), 2)
    assert result.verdict == "inconclusive"
    assert "masks 2, 17 leak, but no masked value is explained" in result.doubts[0].reason


def test_a_wrongly_stated_attack_key_is_named(rng):
    attack = capture(rng, 3000, masked, noise=0.5)
    result = evaluate(
        evelab.Dataset(capture(rng, 4000, masked, noise=0.5), evelab.TraceSet(attack.traces, attack.plaintext, KEY ^ 1))
    )
    assert (result.verdict, result.results[0].leaks) == ("leaks", False)
    assert "not the stated key" in result.doubts[0].reason


def test_a_model_that_works_only_on_the_profiling_traces_is_named(rng):
    attack = capture(rng, 3000, masked, noise=0.5)
    shuffled = evelab.TraceSet(attack.traces, attack.plaintext[::-1], KEY)
    result = evaluate(evelab.Dataset(capture(rng, 4000, masked, noise=0.5), shuffled))
    assert result.verdict == "leaks"
    assert "not on the attack traces" in result.doubts[0].reason


def test_a_byte_outside_the_window_gives_no_leak_found(rng):
    assert evaluate(dataset(rng, masked), window=(8, 24)).verdict == "no-leak-found"


def test_blank_and_repeated_rows_are_left_out_and_a_single_set_is_split(rng):
    data = capture(rng, 1000, unmasked).take(np.tile(np.arange(1000), 2)[:1200])
    traces = np.array(data.traces)
    traces[500] = 0
    result = evaluate(evelab.Dataset(data.with_traces(traces)))
    assert (result.settings["profiling_traces"], result.settings["attack_traces"]) == (959, 40)
    assert len(result.notes) == 3


def test_a_model_is_never_scored_on_traces_that_it_was_fitted_on(rng):
    data = capture(rng, 1000, unmasked)
    model = evelab.ShareModel().fit(data.traces, aes.SBOX[data.plaintext[:, 0] ^ KEY[0]])
    with pytest.raises(evelab.InputError, match="was fitted on"):
        evaluate(evelab.Dataset(data), models=[model])
    with pytest.raises(evelab.InputError, match="copies of profiling traces"):
        evaluate(evelab.Dataset(data, data))


def test_a_users_model_and_target_are_scored_like_ours(rng):
    def leak(plaintext, secret, mask):
        return [aes.INVERSE_SBOX[plaintext ^ KEY[0]]]

    result = evaluate(
        dataset(rng, leak), models=[ClassMeans()], target=lambda public, guess: aes.INVERSE_SBOX[public ^ guess]
    )
    assert (result.results[0].model, result.results[0].leaks, result.results[0].best_guess) == (
        "ClassMeans",
        True,
        KEY[0],
    )


@pytest.mark.parametrize("target", [TARGETS["last-round"], TARGETS["last-round-value"]])
def test_the_last_round_is_profiled_as_a_transition_or_as_a_value(rng, target):
    ciphertext = random_bytes(rng, 3000, 16)
    data = evelab.TraceSet(
        leaking(rng, target.hypotheses(ciphertext, KEY[None], 1).secret()), ciphertext=ciphertext, key=KEY
    )
    (result,) = evaluate(evelab.Dataset(data), 1, target="last-round").results
    assert (result.leaks, result.target, result.best_guess) == (True, target.name, aes.round_keys(KEY)[-1, 1])


def test_under_varying_keys_a_leak_of_the_sbox_input_is_a_leak(rng):
    keys = random_bytes(rng, 3000, 16)
    profiling = capture(rng, 3000, lambda plaintext, secret, mask: [aes.INVERSE_SBOX[secret]], keys)
    attack = capture(rng, 1000, lambda plaintext, secret, mask: [aes.INVERSE_SBOX[secret]])
    assert evaluate(evelab.Dataset(profiling, attack)).verdict == "leaks"


def test_all_bytes_give_the_rank_of_the_whole_key(rng):
    plaintext = random_bytes(rng, 2500, 16)
    data = evelab.TraceSet(leaking(rng, *aes.SBOX[plaintext ^ KEY].T, noise=3, samples=50), plaintext, KEY)
    result = evaluate(evelab.Dataset(data), "all", models=["template"], traces=15)
    ranks = result.key_ranks()["template"]
    assert ranks[1].bits[0] > 110 > ranks[15].bits[2] > ranks[500].bits[2] == 0
    assert f"2^{ranks[15].bits[1]:.0f} guesses are left after 15 traces" in result.document().headline


@pytest.mark.parametrize("ignore_masks", [False, True])
def test_misaligned_traces_are_aligned_by_default(ignore_masks):
    steady, shaken = (
        evaluate(small_device(samples=300, jitter=jitter), 2, ignore_masks=ignore_masks).results[0]
        for jitter in (0, 40)
    )
    assert (steady.aligned, shaken.aligned) == (False, True)
    assert shaken.traces_to_disclosure < 1.5 * steady.traces_to_disclosure


def test_misalignment_of_the_attack_traces_alone_is_noticed():
    steady, shaken = (small_device(samples=300, jitter=jitter) for jitter in (0, 60))
    assert evaluate(evelab.Dataset(steady.profiling, shaken.attack), 2).results[0].traces_to_disclosure < 150
