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
