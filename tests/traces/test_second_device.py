import json

import numpy as np
import pytest
from scipy import ndimage
from support import KEY, random_bytes

import evelab
from evelab.algorithms.aes import SBOX
from evelab.core.store import Stored
from evelab.preparation.capture import prepare
from evelab.preparation.framing import Framing

TIMES = np.arange(120)
PATTERN = ndimage.gaussian_filter1d(np.random.default_rng(5).normal(0, 30, 200), 1.5)


def device(rng, count, key=None, plaintext=None, *, gain=1.0, offset=0.0, delay=0.0, pattern=1.0):
    """The key is loaded, and leaks more than the S-boxes do."""
    key = random_bytes(rng, count, 16) if key is None else np.tile(key, (count, 1))
    plaintext = random_bytes(rng, count, 16) if plaintext is None else np.tile(plaintext, (count, 1))
    weights = np.hstack([2.0 * np.bitwise_count(key[:, :3]) - 8, np.bitwise_count(SBOX[plaintext ^ key][:, :3]) - 4.0])
    pulses = np.exp(-(((TIMES - delay - np.array([15, 25, 35, 70, 80, 90])[:, None]) / 1.8) ** 2))
    clock = pattern * ndimage.map_coordinates(PATTERN, [40 + TIMES - delay])
    return evelab.TraceSet(gain * (clock + weights @ pulses + rng.normal(size=(count, 120))) + offset, plaintext, key)


def matched(profiling, attack):
    stored = Framing(120).signed(profiling).stored()
    return Framing.from_stored(Stored(stored.tensors, json.loads(json.dumps(stored.settings)))).matched(attack)


@pytest.mark.parametrize(
    ("gain", "delay", "pattern", "count"),
    [(1.15, 2.4, 1, 1000), (-0.5, -11.7, 1, 1000), (1.15, 2.4, 0, 1000), (2, 0.4, 1, 5)],
)
def test_gain_offset_and_delay_are_found_without_the_key(rng, gain, delay, pattern, count):
    attack = device(rng, count, KEY, gain=gain, offset=7, delay=delay, pattern=pattern)
    found = matched(device(rng, 2000, pattern=pattern), evelab.TraceSet(attack.traces, attack.plaintext)).match
    assert (found.gain, found.offset, found.delay) == pytest.approx((gain, 7, delay), abs=0.15, rel=0.05)


@pytest.mark.parametrize("pattern", [0, 1])
@pytest.mark.parametrize("plaintext", [None, KEY[::-1]], ids=["random", "fixed"])
def test_a_fixed_key_or_plaintext_is_no_second_device(rng, pattern, plaintext):
    attack, profiling = device(rng, 1000, KEY, plaintext, pattern=pattern), device(rng, 2000, pattern=pattern)
    assert matched(profiling, attack).match is None
    assert matched(profiling, evelab.TraceSet(attack.traces)).match is None


@pytest.mark.parametrize("texts_known", [True, False])
def test_the_leak_in_a_fixed_plaintexts_mean_survives_the_matching(rng, texts_known):
    plaintext = KEY ^ 0x7D  # every S-box output is 0xff
    attack = device(rng, 1000, KEY, plaintext, gain=1.15, offset=7, delay=2.4)
    attack = attack if texts_known else evelab.TraceSet(attack.traces)
    mean = np.asarray(matched(device(rng, 2000), attack).apply(attack.traces)).mean(axis=0)
    np.testing.assert_allclose((mean - PATTERN[40:160])[[60, 70, 80, 90]], [0, 4, 4, 4], atol=0.5)


def test_preparing_matches_the_attack_set_says_so_and_can_be_told_not_to(rng):
    sets = device(rng, 1000, KEY), device(rng, 500, KEY, gain=1.15, offset=7, delay=2.4)
    for wanted in (True, False):
        prepared = prepare(evelab.Dataset(*sets, steps=evelab.Steps(match_devices=wanted)))
        first, second = (np.std(part.traces, axis=0) for part in prepared.framed_sets(prepared.framings[0]))
        assert (
            np.allclose(first, second, rtol=0.15)
            == any("2.40 samples late" in note for note in prepared.notes)
            == wanted
        )


def test_jittered_traces_of_a_second_device_are_matched_before_they_are_aligned(rng):
    def jittered(gain, offset, delay):
        times = 40 + TIMES - delay - rng.uniform(-4, 4, (300, 1))
        traces = 5 * ndimage.map_coordinates(PATTERN, [times]) + rng.normal(size=times.shape)
        return evelab.TraceSet(gain * traces + offset, random_bytes(rng, 300, 16))

    (framing,) = prepare(evelab.Dataset(jittered(1, 0, 0)), align=True).framings
    stored, attack = framing.stored(), jittered(2, 500, 12.4)
    framing = Framing.from_stored(stored).matched(attack)
    assert (framing.match.gain, framing.match.offset) == pytest.approx((2, 500), rel=0.05)
    assert np.median(np.asarray(framing.apply(attack.traces)).std(axis=0)) == pytest.approx(1, abs=0.25)


def test_groups_that_are_the_two_sets_are_not_matched_away(rng):
    sets = device(rng, 500, KEY), device(rng, 500, KEY, offset=1)
    data = evelab.Dataset(*(evelab.TraceSet(part.traces) for part in sets))
    assert evelab.run_leakage(data, np.repeat([0, 1], 500)).tests[0].only_offset


def with_texts(rng, traces):
    return evelab.TraceSet(traces, random_bytes(rng, len(traces), 16))


def match_of(rng, first, second):
    return Framing(first.shape[1]).signed(with_texts(rng, first)).matched(with_texts(rng, second)).match


def flat(rng, traces=2000, samples=160):
    """Only the spread shows the timing."""
    noise = rng.normal(size=(traces, samples))
    noise[:, 60:63] += rng.normal(0, 2, (traces, 1))
    return noise


@pytest.mark.parametrize("samples", [10, 16, 24, 40])
@pytest.mark.parametrize(("degrees_of_freedom", "count"), [(100, 40), (3, 500), (3, 2000)])
def test_chance_gives_no_delay_on_short_traces_or_under_heavy_tails(rng, samples, degrees_of_freedom, count):
    for _ in range(10):
        first, second = rng.standard_t(degrees_of_freedom, (2, 2000, samples))
        first[:, 3] += rng.normal(0, 2, 2000)
        second[:, 3] += 6
        found = match_of(rng, first, second[:count])
        assert found is None or found.delay == 0


def test_a_leak_is_not_moved_to_where_the_profiling_keys_varied(rng):
    first = flat(rng)
    first[:, 40:43] += rng.normal(0, 3, (2000, 1))
    assert match_of(rng, first, flat(rng)) is None
    assert match_of(rng, first, np.roll(flat(rng), 4, axis=1)).delay == pytest.approx(4, abs=0.3)


@pytest.mark.parametrize("delay", [1.3, 3.4, -2.6, -3.7])
def test_a_clock_is_moved_by_less_than_a_cycle_and_is_not_inverted(rng, delay):
    first, second = (10 * np.sin((TIMES - late) * np.pi / 4) + rng.normal(size=(500, 120)) for late in (0, delay))
    found = match_of(rng, first, second)
    assert (found.gain, found.delay) == pytest.approx((1, delay), abs=0.03)


def test_a_pattern_at_half_the_sampling_rate_does_not_spoil_the_delay(rng):
    first = PATTERN[:120] + 15 * (-1) ** TIMES + rng.normal(size=(500, 120))
    found = match_of(rng, first, ndimage.shift(first, (0, 2.4), mode="nearest"))
    assert (found.gain, found.delay) == pytest.approx((1, 2.4), abs=0.05)


def test_the_means_of_two_keys_give_no_gain(rng):
    for signs in ([1, -1, 1, -1], [-1, -1, -1, 1]):
        first, second = flat(rng), flat(rng) + 5
        first[:, [10, 20, 30, 40]] += 4
        second[:, [10, 20, 30, 40]] += 4 * np.array(signs)
        assert match_of(rng, first, second).gain == pytest.approx(1, abs=0.03)


def test_a_fixed_texts_faint_mean_gives_no_gain(rng):
    first, second = flat(rng), flat(rng) + 5
    first[:, 10:20] += 3
    second[:, 10:20] += 1.5
    attack = evelab.TraceSet(second, np.tile(KEY, (2000, 1)))
    assert Framing(160).signed(with_texts(rng, first)).matched(attack).match.gain == 1


def test_an_inverted_probe_shows_in_a_single_pulse(rng):
    pulse = 20 * np.exp(-(((TIMES - 50) / 3) ** 2))
    first, second = pulse + rng.normal(size=(2, 500, 120))
    assert match_of(rng, first, -second).gain == pytest.approx(-1, abs=0.03)


def test_only_an_uneven_gain_is_undone_sample_by_sample(rng):
    first, second = PATTERN[:160] + flat(rng), flat(rng)
    assert np.ptp(match_of(rng, first, 1.3 * (PATTERN[:160] + second)).scale) == 0
    second *= np.linspace(0.6, 1.5, 160)
    second[:, 100] = 0
    found = match_of(rng, first, PATTERN[:160] + second)
    assert found.delay == 0
    assert found.scale.max() < 11
    np.testing.assert_allclose(np.std(found.apply(second), axis=0)[:100], first.std(axis=0)[:100], rtol=0.1)


def test_a_long_traces_delay_is_sought_where_it_shows(rng):
    first, second = rng.normal(size=(2, 100, 20_000))
    first[:, 17_000:17_200] += PATTERN
    second[:, 17_003:17_203] += PATTERN
    assert match_of(rng, first, second).delay == pytest.approx(3, abs=0.05)


def test_a_leak_in_most_of_a_few_samples_is_no_second_device(rng):
    assert match_of(rng, rng.normal(size=(500, 4)), rng.normal(2, 1, (500, 4))) is None


@pytest.mark.parametrize(("traces", "texts"), [(10, 10), (1000, 4)])
def test_the_mean_of_a_few_traces_or_texts_is_kept(rng, traces, texts):
    attack = device(rng, traces, KEY, offset=7)
    attack = evelab.TraceSet(attack.traces, attack.plaintext[np.arange(traces) % texts])
    assert not matched(device(rng, 2000), attack).match.by_sample


def test_a_delay_that_only_the_spread_shows_is_found():
    rng = np.random.default_rng(1)
    profiling = device(rng, 1000, pattern=0)
    attack = device(rng, 1000, KEY, gain=1.15, offset=7, delay=1.5, pattern=0)
    assert matched(profiling, attack).match.delay == pytest.approx(1.5, abs=0.3)


def test_without_a_pattern_the_spread_gives_the_gain(rng):
    assert match_of(rng, flat(rng), 2 * flat(rng)).gain == pytest.approx(2, rel=0.03)


def test_a_fixed_keys_strong_leak_does_not_bend_the_gain(rng):
    first = PATTERN[:160] + flat(rng)
    second = PATTERN[:160] + flat(rng)
    second[:, np.argsort(PATTERN[:160])[-8:]] += 20
    assert match_of(rng, first, 1.5 * second).gain == pytest.approx(1.5, rel=0.02)


def test_glitches_of_the_profiling_traces_are_no_second_device(rng):
    first = flat(rng)
    first[::50] += rng.normal(0, 60, (40, 160))
    assert match_of(rng, first, flat(rng)) is None


def test_an_offset_of_all_samples_is_matched_among_a_few_traces(rng):
    pattern = PATTERN[:160] / 2
    framing = Framing(160).signed(with_texts(rng, pattern + flat(rng)))
    few = pattern + flat(rng)[:8]
    assert framing.matched(with_texts(rng, few)).match is None
    assert framing.matched(with_texts(rng, few + 1.5)).match.offset == pytest.approx(1.5, abs=0.2)


@pytest.mark.parametrize(("gain", "offset", "is_matched"), [(1, 1.5, False), (0.6, 0, True)])
def test_under_a_fixed_text_only_what_no_single_trace_could_show_is_matched(rng, gain, offset, is_matched):
    pattern = PATTERN[:160] / 2
    attack = evelab.TraceSet(gain * (pattern + flat(rng)) + offset, np.tile(KEY, (2000, 1)))
    found = Framing(160).signed(with_texts(rng, pattern + flat(rng))).matched(attack).match
    assert (found is not None) == is_matched


def test_a_spread_that_is_low_by_chance_is_no_fixed_text(rng):
    attack = evelab.TraceSet(flat(rng, 40) + 7)
    assert Framing(160).signed(with_texts(rng, flat(rng))).matched(attack).match.by_sample


def test_a_dead_attack_set_is_not_matched(rng):
    assert match_of(rng, flat(rng), np.full((100, 160), 3.0)) is None


def test_another_bandwidth_is_undone(rng):
    profiling = device(rng, 2000)
    attack = device(rng, 1000, KEY, gain=1.15, offset=7)
    smoothed = attack.with_traces(ndimage.shift(attack.traces, (0, 2.3), order=1, mode="nearest"))
    restored = np.asarray(matched(profiling, smoothed).apply(smoothed.traces))
    assert abs(np.corrcoef(restored[:, 50], restored[:, 51])[0, 1]) < 0.1
    assert matched(profiling, attack).match.response is None


def test_models_learn_nothing_from_samples_that_the_second_device_lacks(rng):
    profiling = device(rng, 1000)
    capture = prepare(evelab.Dataset(profiling, device(rng, 1000, KEY, delay=-20)))
    learned = np.asarray(capture.as_attacked(profiling.traces, capture.framings[0]))
    assert abs(np.corrcoef(learned[:, 15], np.bitwise_count(profiling.key[:, 0]))[0, 1]) < 0.1
    np.testing.assert_array_equal(learned[:, 21:], profiling.traces[:, 21:])
