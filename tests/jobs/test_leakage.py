from dataclasses import replace

import numpy as np
import pytest
from support import KEY, capture, masked, only_plaintext, random_bytes, unmasked, without

import evelab
from evelab.algorithms.targets import FIRST_ROUND
from evelab.core.progress import silent
from evelab.statistics.streaming import locally
from evelab.traces.timing import Timing
from evelab.tvla.groups import Grouping, fixed_text
from evelab.tvla.t_tests import TTestOptions, run_t_tests


def run(data, *arguments, **options):
    return evelab.run_leakage(bare(data), *arguments, **options)


def bare(data):
    return evelab.Dataset(data if isinstance(data, evelab.TraceSet) else evelab.TraceSet(data))


def fixed_and_random(rng, count):
    return np.where(rng.random((count, 1)) < 0.5, KEY ^ 0x7D, random_bytes(rng, count, 16))


GROUPS = np.random.default_rng(1).integers(0, 2, 2000)
BLOCKS = np.repeat([0, 1], 1000)


def leaking_at(rng, sample, size=0.6, groups=GROUPS):
    traces = rng.normal(size=(len(groups), 40))
    traces[:, sample] += size * groups
    return traces


def test_a_fixed_plaintext_is_found_and_the_leaking_samples_are_named(rng):
    data = capture(rng, 2000, lambda plaintext, secret, mask: [mask, secret], plaintext=fixed_and_random(rng, 2000))
    timed = replace(bare(without(data, "key")), timing=Timing.of("4MHz", "1MHz"))
    result = evelab.run_leakage(timed, window=(2, 20)).to_dict()
    test, *_ = result["tests"]
    assert (result["verdict"], test["name"], test["leaking_samples"]) == ("leaks", "fixed against random", [6])
    assert test["growth"]["largest_t"][-1] == test["largest_t"] > 2 * test["growth"]["largest_t"][4]
    assert "sample 6 (1.5 µs, cycle 1.5)" in result["summary"]


def test_a_fixed_key_is_found_but_an_attack_sets_one_key_is_no_group(rng):
    keys = np.where(GROUPS[:, None], random_bytes(rng, 2000, 16), KEY)
    data = evelab.TraceSet(leaking_at(rng, 7), key=keys)
    test = run(data).tests[0]
    assert (test.name, test.leaking_samples.tolist(), test.t[7] < 0) == ("fixed against random key", [7], True)
    with pytest.raises(evelab.InputError, match="two groups"):
        evelab.run_leakage(evelab.Dataset(data.take(np.flatnonzero(GROUPS)), data.take(np.flatnonzero(GROUPS == 0))))


def test_shares_show_at_second_order_in_one_sample_and_as_a_pair_in_two(rng):
    data = without(capture(rng, 6000, masked, plaintext=fixed_and_random(rng, 6000), noise=0.5), "key")
    summed = data.with_traces(data.traces[:, 4:8] + data.traces[:, 7:11])
    assert [test.leaking_samples.tolist() for test in run(summed).tests] == [[], [2], []]
    assert run(data, window=(4, 20)).to_dict()["tests"][2]["leaking_pairs"] == [[6, 9]]
    assert run(data, pairs=False, window=(4, 20)).verdict == "no-leak-found"


def test_long_traces_pair_sums_and_say_so(rng, monkeypatch):
    monkeypatch.setattr("evelab.tvla.t_tests.MOST_PAIRED", 15)
    traces = rng.normal(size=(2000, 40))
    traces[:, [4, 39]] += 3 * rng.normal(size=(2000, 1)) * np.column_stack([np.ones(2000), 2 * GROUPS - 1])
    result = run(traces, GROUPS)
    assert result.tests[2].leaking_samples.tolist() == [3, 4, 5, 39]
    assert "sums of 3" in result.not_tested[-1]


def test_the_threshold_grows_with_the_number_of_tests_unless_it_is_given(rng):
    traces, groups = rng.integers(-99, 100, (400, 200_000), np.int8), np.arange(400) % 2
    result = run(traces, groups, 1)
    assert result.verdict == "no-leak-found"
    assert result.threshold > result.tests[0].largest_t > 4.5
    assert run(traces[:, result.tests[0].peak[0] :][:, :9], groups, threshold=4.5).verdict == "leaks"


def test_pairs_keep_their_own_threshold(rng):
    assert [round(test.threshold) for test in run(leaking_at(rng, 0, 0), GROUPS, threshold=4).tests] == [4, 4, 5]


def test_rare_values_that_a_small_group_lacks_are_no_leak(rng):
    groups = (np.arange(3000) % 80 > 0).astype(int)
    result = run(rng.normal(0, 0.01, (3000, 40)) + (rng.random((3000, 40)) < 0.06), groups)
    assert result.tests[0].largest_t > result.threshold
    assert result.verdict == "no-leak-found"


def test_a_few_glitches_hide_no_leak(rng):
    traces = leaking_at(rng, 7)
    traces[::100] *= 300
    assert run(traces, GROUPS).tests[0].leaking_samples.tolist() == [7]


def test_aligning_hides_no_leak_in_the_timing(rng):
    def shifted(groups):
        return rng.normal(0, 9, 140)[3 * groups[:, None] + np.arange(120)] + rng.normal(size=(2000, 120))

    assert run(shifted(GROUPS), GROUPS).verdict == "leaks"
    assert "measured apart" in run(shifted(BLOCKS), BLOCKS).doubts[0].reason


def test_a_pass_states_its_groups_and_an_effect_that_is_then_found(rng):
    result = run(leaking_at(rng, 0, 0), GROUPS)
    assert f"{np.sum(GROUPS == 0):,} and {GROUPS.sum():,} traces" in result.to_dict()["summary"]
    effect = result.tests[0].smallest_effect
    found = np.abs(evelab.ttest(rng.normal(size=(2000, 400)) + effect * GROUPS[:, None], GROUPS)) > result.threshold
    assert 0.87 < found.mean() < 0.97


def test_one_offset_is_named(rng):
    result = run(rng.normal(size=(2000, 40)) - 0.5 * GROUPS[:, None], GROUPS).to_dict()
    assert (result["verdict"], result["tests"][0]["only_offset"]) == ("leaks", True)
    assert result["tests"][0]["offset"] == pytest.approx(0.5, abs=0.03)
    assert "one offset" in result["summary"]
    assert run(leaking_at(rng, 7), GROUPS).tests[0].offset is None


def clocked(rng, *, rate=1.0, late=0.0, gain=1.0, offset=0.0, leak=0.0):
    traces = 9 * np.sin((np.arange(400) * rate - late) * 0.9) + rng.normal(size=(1000, 400))
    traces[:, 7] += leak
    return gain * traces + offset


@pytest.mark.parametrize("change", [{"rate": 1.001}, {"late": 0.3}, {"gain": 1.3}, {"offset": 1.0}, {"leak": 0.6}])
def test_a_difference_between_two_files_proves_nothing(rng, change):
    result = run(clocked(rng), against=bare(clocked(rng, **change)))
    assert result.tests[0].largest_t > result.threshold
    assert (result.verdict, [doubt.cause for doubt in result.doubts]) == ("inconclusive", ["drift"])
    assert not any(test["leaking_samples"] for test in result.to_dict()["tests"])


def test_two_files_that_do_not_differ_pass(rng):
    assert run(clocked(rng), against=bare(clocked(rng))).verdict == "no-leak-found"


def test_two_files_count_if_they_are_one_capture(cli, rng):
    np.save("fixed.npy", clocked(rng, leak=0.6))
    np.save("random.npy", clocked(rng))
    result = cli("leakage", "fixed.npy", "--against", "random.npy", "--interleaved")
    assert (result["verdict"], result["tests"][0]["leaking_samples"]) == ("leaks", [7])


@pytest.mark.parametrize(("again", "verdict"), [(0.6, "leaks"), (0, "inconclusive"), (-0.6, "inconclusive")])
def test_two_files_count_if_two_more_repeat_the_difference(rng, again, verdict):
    second = {"confirm": bare(clocked(rng, leak=again)), "second_against": bare(clocked(rng))}
    assert run(clocked(rng, leak=0.6), against=bare(clocked(rng)), **second).verdict == verdict


def test_two_files_leak_if_the_search_ties_them_to_the_key(rng):
    fixed = capture(rng, 1000, unmasked, plaintext=np.tile(KEY ^ 0x7D, (1000, 1)))
    result = run(fixed, against=bare(capture(rng, 1000, unmasked)))
    assert (result.verdict, result.tests[0].leaks, result.search.findings[0].samples) == ("leaks", False, (6,))


@pytest.mark.parametrize(
    ("groups", "verdict"),
    [
        (BLOCKS, "inconclusive"),
        (np.arange(2000) // 25 % 2, "inconclusive"),
        (np.where(np.arange(2000) < 1200, GROUPS, 1), "inconclusive"),
        (np.arange(2000) % 2, "leaks"),
        (GROUPS, "leaks"),
    ],
)
def test_groups_of_one_file_were_measured_apart_if_they_come_in_blocks(rng, groups, verdict):
    assert run(leaking_at(rng, 7, groups=groups), groups).verdict == verdict


@pytest.mark.parametrize(
    ("first", "second", "verdict", "words"),
    [
        ((7, 0.6), (7, 0.6), "leaks", "confirms"),
        ((7, 0.6), (7, -0.6), "inconclusive", "opposite signs"),
        ((7, 0.6), (9, 0.6), "inconclusive", "not at the same samples"),
        ((7, 0.6), (7, 0), "inconclusive", "only the first"),
        ((7, 0), (7, 0.6), "inconclusive", "only the second"),
        ((7, 0), (7, 0), "no-leak-found", "either"),
    ],
)
def test_a_leak_counts_where_both_sets_show_it(rng, first, second, verdict, words):
    other = bare(leaking_at(rng, *second, GROUPS[::-1]))
    result = run(leaking_at(rng, *first), GROUPS, confirm=other, second_groups=GROUPS[::-1]).to_dict()
    assert (result["verdict"], words in result["summary"]) == (verdict, True)


def test_the_searchs_findings_need_confirming_too(rng):
    leaky, again, clean = (capture(rng, 800, leak) for leak in (unmasked, unmasked, only_plaintext))
    assert [run(leaky, confirm=bare(other), byte=0).verdict for other in (again, clean)] == ["leaks", "inconclusive"]
    with pytest.raises(evelab.InputError, match="share traces"):
        run(leaky, confirm=bare(leaky.take(slice(100, None))))


def test_two_versions_stand_side_by_side_on_the_command_line(cli, rng):
    np.savez("new.npz", traces=leaking_at(rng, 7, 0), which=GROUPS)
    np.savez("old.npz", traces=leaking_at(rng, 7, 0.6, GROUPS[:1500])[:, :30], which=GROUPS[:1500])
    result = cli("leakage", "new.npz", "--groups", "new.npz:which", "--compare", "old.npz")
    assert [one["verdict"] for one in (result, *result["comparison"])] == ["no-leak-found", "no-leak-found", "leaks"]


def test_a_measured_masked_word_leaks_in_a_pair(measured):
    traces = evelab.open_dataset(measured / "masked-word.npz").profiling.traces
    result = run(traces, np.load(measured / "masked-word-groups.npy"))
    assert (result.verdict, result.tests[0].leaks, result.tests[2].peak) == ("leaks", False, [185, 205])


@pytest.mark.parametrize(("leak", "samples"), [(unmasked, {6}), (only_plaintext, set())])
def test_bit_tests_count_the_secret_and_not_the_plaintext(rng, leak, samples):
    result = run(capture(rng, 60_000, leak, noise=0.3), byte=0)
    assert max(abs(test.t[3]) for test in result.tests) > result.threshold
    assert {sample for test in result.tests for sample in test.leaking_samples} == samples


def test_the_snr_shows_the_mask_and_the_masked_value(rng):
    ratios = run(capture(rng, 5000, masked), byte=0).snr
    assert (ratios["mask 1"].argmax(), ratios["S-box output 0 ^ mask 1"].argmax()) == (6, 9)


def test_groups_that_do_not_fit_are_refused(rng):
    with pytest.raises(evelab.InputError, match="99 rows, but there are 100"):
        run(rng.normal(size=(100, 5)), np.arange(99) % 2)


def test_two_fixed_texts_are_the_groups(rng):
    texts = random_bytes(rng, 2, 16)[GROUPS]
    test = run(evelab.TraceSet(leaking_at(rng, 7), texts)).tests[0]
    assert (test.name, test.leaking_samples.tolist()) == ("fixed against fixed", [7])


def test_two_keys_are_groups_only_if_they_take_turns(rng):
    keys = random_bytes(rng, 2, 16)
    assert run(evelab.TraceSet(leaking_at(rng, 7), key=keys[GROUPS])).tests[0].name == "fixed against fixed key"
    with pytest.raises(evelab.InputError, match="two groups"):
        run(evelab.TraceSet(leaking_at(rng, 7), key=keys[BLOCKS]))


def test_a_fixed_text_counts_with_its_fixed_key(rng):
    texts, keys = fixed_and_random(rng, 2000), np.where(GROUPS[:, None], random_bytes(rng, 2000, 16), KEY)
    both = np.count_nonzero((texts == KEY ^ 0x7D).all(axis=1) & (GROUPS == 0))
    assert fixed_text(evelab.TraceSet(np.zeros((2000, 1)), texts, keys)).sizes == (both, 2000 - both)


@pytest.mark.parametrize(("sizes", "words"), [((40, 40), "only 80 traces"), ((20, 980), "one group has only 20")])
def test_small_groups_get_no_pass(rng, sizes, words):
    result = run(rng.normal(size=(sum(sizes), 10)), rng.permutation(np.repeat([0, 1], sizes)))
    assert result.verdict == "inconclusive"
    assert words in result.doubts[0].reason


@pytest.mark.parametrize("of_secret", [True, False])
def test_a_bit_that_shows_in_the_variance_counts_if_it_beats_the_decoys(rng, of_secret):
    hypotheses = FIRST_ROUND.hypotheses(random_bytes(rng, 40_000, 16), KEY[None], 0)
    bit = hypotheses.secret() & 1
    spreads = 1 + 0.3 * bit[:, None] if of_secret else rng.uniform(0.2, 3, (256, 20))[hypotheses.public]
    options = TTestOptions([2], False, 1e-3, None, locally, silent)
    (test,) = run_t_tests(spreads * rng.normal(size=spreads.shape), [Grouping("bit 0", bit, hypotheses)], options)
    assert test.largest_t > test.threshold
    assert test.leaks == of_secret


def test_a_second_set_is_aligned_on_the_first_and_keeps_its_own_doubts(rng):
    pattern = 10 * rng.normal(size=120)

    def jittered(delay):
        traces = pattern + rng.normal(size=(2000, 120))
        traces[:, 60] += 0.6 * GROUPS
        return np.array([np.roll(trace, delay + rng.integers(-3, 4)) for trace in traces])

    assert run(jittered(0), GROUPS, 1, confirm=bare(jittered(5))).verdict == "leaks"
    dead = rng.normal(size=(2000, 40)) * (np.arange(40) // 10 != 2)
    (doubt,) = run(rng.normal(size=(2000, 40)), GROUPS, 1, confirm=bare(dead)).doubts
    assert doubt.reason.startswith("in the second set, the capture is dead")
