import numpy as np
import pytest
from support import KEY, capture, masked, only_plaintext, random_bytes, unmasked, without

import evelab


def run(data, *arguments, **options):
    return evelab.run_leakage(evelab.Dataset(data), *arguments, **options)


def fixed_and_random(rng, count):
    return np.where(rng.random((count, 1)) < 0.5, KEY ^ 0x7D, random_bytes(rng, count, 16))


def test_a_fixed_plaintext_is_found_and_the_leaking_samples_are_named(rng):
    data = capture(rng, 2000, lambda plaintext, secret, mask: [mask, secret], plaintext=fixed_and_random(rng, 2000))
    result = run(without(data, "key"), window=(2, 20)).to_dict()
    (test,) = result["tests"]
    assert (result["verdict"], test["name"], test["leaking_samples"]) == ("leaks", "fixed against random", [6])
    assert test["growth"]["largest_t"][-1] == test["largest_t"] > 2 * test["growth"]["largest_t"][4]


def test_shares_in_one_sample_show_at_second_order_only(rng):
    data = capture(rng, 6000, masked, plaintext=fixed_and_random(rng, 6000), noise=0.5)
    summed = data.with_traces(data.traces[:, 4:8] + data.traces[:, 7:11])
    assert [test.leaking_samples.tolist() for test in run(summed, order=[1, 2]).tests] == [[], [2]]


def test_the_threshold_grows_with_the_number_of_tests(rng):
    result = run(evelab.TraceSet(rng.integers(-99, 100, (400, 300_000), np.int8)), np.arange(400) % 2)
    assert result.verdict == "no-leak-found"
    assert result.threshold > result.tests[0].largest_t > 4.5


@pytest.mark.parametrize(("leak", "samples"), [(unmasked, {6}), (only_plaintext, set())])
def test_bit_tests_count_the_secret_and_not_the_plaintext(rng, leak, samples):
    result = run(capture(rng, 60_000, leak, noise=0.3), byte=0)
    assert max(abs(test.t[3]) for test in result.tests) > result.threshold
    assert {sample for test in result.tests for sample in test.leaking_samples} == samples


@pytest.mark.parametrize(("drift", "step", "verdict"), [(3, 0, "inconclusive"), (0, 1, "leaks")])
def test_groups_measured_in_blocks_count_only_without_drift(rng, drift, step, verdict):
    groups = np.repeat([0, 1], 1000)
    traces = rng.normal(size=(2000, 10)) + (np.linspace(0, drift, 2000) + step * groups)[:, None]
    assert run(evelab.TraceSet(traces), groups).verdict == verdict


def test_the_snr_shows_the_mask_and_the_masked_value(rng):
    ratios = run(capture(rng, 5000, masked), byte=0).snr
    assert (ratios["mask 1"].argmax(), ratios["S-box output 0 ^ mask 1"].argmax()) == (6, 9)


def test_groups_that_do_not_fit_are_refused(rng):
    with pytest.raises(evelab.InputError, match="99 rows, but there are 100"):
        run(evelab.TraceSet(rng.normal(size=(100, 5))), np.arange(99) % 2)
