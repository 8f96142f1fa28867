from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize
from support import values_by_name

import evelab
from evelab.algorithms.aes import SBOX
from evelab.algorithms.aes.algorithm import Aes
from evelab.api.hardening import harden
from evelab.core.bits import HAMMING_WEIGHT
from evelab.evidence.findings import Finding
from evelab.evidence.verdict import Evidence
from evelab.hardening.forecast import Forecast, ShareInformation, fewest_traces
from evelab.hardening.noisy import Noisy
from evelab.hardening.plan import least_noise, scaled_to
from evelab.hardening.ranges import ranked_ranges
from evelab.jobs.evaluate import evaluate
from evelab.models.shares import Share
from evelab.traces.timing import Timing

KEY = np.arange(16, dtype=np.uint8)


def forecast(rng, factors, traces, masks=0):
    """An Eve on 12 samples with correlated noise."""
    patterns = [rng.normal(size=(12, 2)) * (rng.random((12, 1)) < 0.4) for _ in factors]
    mixing = rng.normal(size=(12, 30)) / 4
    covariance = mixing @ mixing.T + sum(own @ own.T for own in patterns)
    shares = [
        Share("share", np.arange(12), np.ones(12), own, factor, role="mask" if index < masks else "")
        for index, (own, factor) in enumerate(zip(patterns, factors, strict=True))
    ]
    leakage = ShareInformation(shares, np.linalg.inv(covariance))
    return Forecast(0, "plaintext", leakage, traces, leakage.information(np.zeros(12))[0]), patterns, covariance


def test_the_information_and_its_slopes_follow_the_formula(rng):
    eve, patterns, covariance = forecast(rng, [(0, 1), (0,), (0,), (1,), (2,)], 10, masks=1)

    def information(variances):
        r = [np.linalg.eigvalsh(own.T @ np.linalg.solve(covariance + np.diag(variances), own)) for own in patterns]
        known = [(own + own**6).sum() for own in r]
        return (known[0] * sum(known[1:4]) + known[1] * known[2]) / 8 - np.log(1 - 0.97 * r[4]).sum()

    variances = rng.random(12) * (np.arange(12) % 3 > 0)
    found, slopes = eve.leakage.information(variances)
    assert found == pytest.approx(information(variances))
    falls = [(found - information(variances * (1 + 1e-6 * unit))) / 1e-6 for unit in np.eye(12)]
    np.testing.assert_allclose(slopes, falls, atol=1e-5)


@pytest.mark.parametrize("goal", [30, 1000])
def test_a_general_optimiser_finds_no_cheaper_plan(rng, goal):
    eves = [forecast(rng, factors, traces)[0] for factors, traces in (([(0,), (0,)], 20), ([(0,)], 15), ([(0,)], 2000))]
    plan = least_noise(eves, goal, np.ones(12))
    assert fewest_traces(eves, plan) == pytest.approx(goal, rel=0.01)
    met = {"type": "ineq", "fun": lambda logs: [eve.log_traces(np.exp(logs))[0] - np.log(goal) for eve in eves]}
    best = optimize.minimize(
        lambda logs: np.log(np.exp(logs).sum()), np.zeros(12), constraints=met, bounds=[(-9, 12)] * 12
    )
    assert best.success
    assert plan.sum() < 1.03 * np.exp(best.fun)


@pytest.mark.parametrize("seed", range(4))
def test_a_plan_for_millions_of_traces_beats_even_noise(seed):
    rng = np.random.default_rng(seed)
    eves = [forecast(rng, factors, traces)[0] for factors, traces in (([(0,), (0,)], 20), ([(0,)], 15), ([(0,)], 2000))]
    plan = least_noise(eves, 1e7, np.ones(12))
    assert fewest_traces(eves, plan) == pytest.approx(1e7, rel=0.01)
    assert plan.sum() < scaled_to(eves, 1e7, np.ones(12)).sum()


def test_all_slices_of_noisy_traces_agree(rng):
    deviations = rng.random(700) * (rng.random(700) < 0.6)
    noisy = Noisy(np.ones((600, 700), np.int16), deviations, (1,))
    whole = noisy[:]
    np.testing.assert_allclose(whole.std(axis=0), deviations, rtol=0.15)
    assert np.abs(np.corrcoef(whole[:, deviations > 0].T) - np.eye(np.count_nonzero(deviations))).max() < 0.25
    for top, bottom, left, right in np.sort(rng.integers(0, 600, (20, 2, 2)), axis=2).reshape(20, 4):
        np.testing.assert_array_equal(noisy[top:bottom, left:right], whole[top:bottom, left:right])


def device(leaks, traces=4000, seed=0):
    """Unmasked; `leaks` gives the sample and the size of each byte's S-box output."""
    rng = np.random.default_rng(seed)
    plaintext, values = rng.integers(0, 256, (traces, 16), np.uint8), rng.normal(size=(traces, 24))
    for byte, (sample, size) in leaks.items():
        values[:, sample] += size * HAMMING_WEIGHT[SBOX[plaintext[:, byte] ^ KEY[byte]]]
    return evelab.Dataset(evelab.TraceSet(values, plaintext, KEY))


def test_the_weakest_byte_decides_and_a_stronger_one_gets_no_noise():
    data = replace(device({1: (6, 1.0), 2: (14, 0.5), 3: (20, 0.13)}), timing=Timing(samples_per_cycle=2))
    result = harden(data, [1, 2, 3], 8, window=(4, 22))
    assert (result.verdict, result.byte, len(result.noise)) == ("checked", 1, 24)
    assert 5 < result.checked_factor < 13
    assert np.flatnonzero(result.noise > 0.1).tolist() == [6, 14]
    first, second = result.to_dict()["ranges"]
    assert (first["first"], first["cycles"], first["shares"][0]["byte"], second["first"]) == (6, [3, 3], 1, 14)
    assert "simulated" in result.document().headline


def test_a_file_too_small_for_the_factor_says_so():
    result = harden(device({1: (6, 0.7)}, 2000, seed=5), 1, 1000)
    assert (result.verdict, result.checked_factor) == ("not-checked", None)
    assert "too small" in result.document().headline
    assert result.check.factor < 20
    assert all(attempt.traces for attempt in result.plan.attempts)
    assert result.plan.power > 30 * result.check.power
    # The formula alone asks for 2,640, and one short check must not take the plan far from that.
    assert result.plan.power < 7000


def test_a_slight_factor_is_not_bent_by_the_error_of_a_measurement():
    assert harden(device({1: (6, 1)}, 2000), 1, 1.1).plan.power < 0.25


def test_the_forecast_holds_for_a_weight_that_is_read_exactly():
    result = harden(device({1: (6, 30)}, 2000), 1, 10)
    assert result.plan.attempts[0].traces > 8 * result.traces_before


def test_a_quiet_masked_devices_plan_is_corrected_until_it_fits():
    quiet = evelab.Device(profiling=3000, attack=1500, samples=40, noise=0.03, nuisance=0, bit_skew=1.5)
    assert harden(evelab.simulate(quiet), 2, 20).checked_factor < 35


def test_a_faint_leak_that_eve_turns_to_under_noise_is_covered_too():
    data = device({}).profiling
    weight = HAMMING_WEIGHT[SBOX[data.plaintext[:, 1] ^ KEY[1]]]
    traces = np.random.default_rng(9).normal(size=(4000, 300))
    traces[:, 3] += 10 * weight
    traces[:, -6:] += 0.15 * weight[:, None]
    assert harden(evelab.Dataset(data.with_traces(traces)), 1, 30).verdict == "checked"


def test_hiding_a_shuffled_loops_index_protects_only_so_far(rng):
    plaintext = rng.integers(0, 256, (8000, 16), np.uint8)
    order = rng.permuted(np.tile(np.arange(16, dtype=np.uint8), (8000, 1)), axis=1)
    slots = HAMMING_WEIGHT[np.take_along_axis(SBOX[plaintext ^ KEY], order, axis=1)]
    index_bits = (order[:, :, None] >> np.arange(4) & 1).reshape(8000, -1)
    cheap_to_hide = 0.01 * rng.normal(index_bits, 0.1)
    traces = np.hstack([rng.normal(slots, 0.5), cheap_to_hide])
    data = evelab.Dataset(evelab.TraceSet(traces, plaintext, KEY, permutation=order))
    assert harden(data, 2, 30).verdict == "checked"


def with_leak(data, sample, values):
    traces = data.profiling.traces.copy()
    traces[:, sample] += HAMMING_WEIGHT[values]
    return evelab.Dataset(data.profiling.with_traces(traces))


def test_a_leak_of_the_other_round_is_named_or_covered_although_a_target_hid_it():
    data = device({1: (6, 0.7)})
    last = values_by_name(Aes(), data.profiling.plaintext, KEY)("S-box input", 10)
    data = with_leak(data, 15, last[:, 4])
    assert "round 10" in harden(data, [1, 4], 4, target="first-round").remaining[0]
    data.profiling.ciphertext = Aes().run(data.profiling.plaintext, KEY)
    assert np.flatnonzero(harden(data, [1, 4], 4, target="first-round").noise).tolist() == [6, 15]


def test_an_inner_round_that_the_noise_misses_is_named():
    data = device({1: (6, 1)}, 2500)
    inner = values_by_name(Aes(), data.profiling.plaintext, KEY)("S-box output", 3)
    result = harden(with_leak(data, 15, inner[:, 4]), factor=4, window=(4, 22))
    assert (result.verdict, result.to_dict()["remaining"]) == ("falls-short", ["round 3, S-box output 4, sample 15"])
    assert result.remaining[0] in result.document().headline


def test_a_finding_with_a_count_of_its_own_counts_before_and_after(monkeypatch):
    def with_finding(data, *arguments, **options):
        evaluation = evaluate(data, *arguments, **options)
        finding = Finding("distance 1", 1, 1, (9,), ((9, 9),), 0, 30, "", (1,), traces_needed=8)
        return replace(evaluation, search=evaluation.search.adding(Evidence((finding,))))

    monkeypatch.setattr("evelab.jobs.harden.evaluate", with_finding)
    result = harden(device({1: (6, 0.3)}, 2000), 1, 10)
    assert (result.verdict, result.traces_before, result.check.traces) == ("falls-short", 8, 8)
    assert "remains: round 1, distance 1, sample 9" in result.document().headline


def unmasked(byte, pattern, traces=10):
    """An Eve on the samples where `pattern` is not 0, in white noise."""
    samples = np.flatnonzero(pattern)
    column = pattern[samples, None]
    share = Share("secret", samples, pattern[samples] ** 2, column, (0,))
    leakage = ShareInformation([share], np.linalg.inv(np.eye(len(samples)) + column @ column.T))
    return Forecast(byte, "plaintext", leakage, traces, leakage.information(np.zeros(len(pattern)))[0])


def test_a_byte_that_needs_a_tiny_part_of_the_noise_keeps_it():
    eves = [unmasked(0, np.array([100.0, 0])), unmasked(1, np.array([0, 1.0]))]
    assert fewest_traces(eves, least_noise(eves, 100, np.ones(2))) == pytest.approx(100, rel=0.01)


def test_samples_that_need_next_to_no_noise_get_none():
    data = evelab.simulate(evelab.Device(profiling=6000, attack=4000, samples=40, shares=1))
    assert np.count_nonzero(harden(data, 2, 10).noise) < 20


def test_an_eve_who_fails_to_learn_earns_the_plan_only_so_much():
    eve = unmasked(0, np.ones(1))
    noise = np.array([3.0])
    assert fewest_traces([eve.corrected(noise, 100_000, 0.1)], noise) < 3 * fewest_traces([eve], noise)


def test_ranges_bridge_the_dips_of_a_clock_cycle_and_part_where_the_shares_do():
    times = np.arange(60)
    first = np.exp(-(((times - 15) / 8) ** 2)) * (times % 3 == 0)
    second = 2 * np.exp(-(((times - 42) / 8) ** 2)) * (times % 3 == 0)
    ranges = ranked_ranges([unmasked(0, first, 50), unmasked(1, second)], first + second, 0)
    assert [part.shares for part in ranges] == [[(1, "secret")], [(0, "secret")]]


def test_a_device_without_a_leak_gets_no_plan():
    result = harden(device({}, 2000), 1)
    assert (result.verdict, result.to_dict()["noise"]) == ("no-plan", None)


@pytest.mark.parametrize("factor", [1, np.nan, np.inf])
def test_an_impossible_factor_is_refused(factor):
    with pytest.raises(evelab.InputError, match="factor must be"):
        harden(device({}, 10), factor=factor)


def test_labels_without_a_key_are_refused():
    with pytest.raises(evelab.InputError, match="needs the key"):
        harden(evelab.Dataset(evelab.TraceSet(np.eye(30), labels=np.arange(30))))
