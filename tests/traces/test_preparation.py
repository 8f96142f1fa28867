import numpy as np
import pytest
from scipy import ndimage
from support import KEY, random_bytes, small_device

import evelab
from evelab.algorithms import aes
from evelab.preparation.cleaning import clean, fingerprints_of
from evelab.preparation.glitches import glitched
from evelab.preparation.identification import identify
from evelab.preparation.misalignment import find_alignment


def test_fingerprints_equal_their_linear_form(rng):
    block = rng.integers(0, 256, (5, 22), np.uint8)
    factors = np.random.PCG64(0).random_raw(4096) | np.uint64(1)
    expected = block[:, :20].copy().view(np.uint32) @ factors[:5] + block[:, 20:] @ factors[:-3:-1]
    np.testing.assert_array_equal(fingerprints_of(block), expected)


def test_the_fingerprints_of_a_large_block_equal_those_of_its_parts(rng):
    block = rng.integers(0, 256, (120, 40_003), np.uint8)
    np.testing.assert_array_equal(fingerprints_of(block)[:5], fingerprints_of(block[:5]))


def test_cleaning_drops_blank_and_repeated_rows_and_bounds_clipped_samples(rng):
    traces = rng.uniform(-1, 1, (50, 20))
    traces[7], traces[49], traces[3, 4], traces[5, 6] = traces[2], 0, np.inf, -9.9e37
    cleaned = clean(evelab.TraceSet(traces, plaintext=np.arange(50)))
    assert sorted(set(range(50)) - set(cleaned.data.plaintext[:, 0])) == [7, 49]
    values = np.asarray(cleaned.data.traces)
    assert -1 < values[5, 6] == values.min() < values.max() == values[3, 4] < 1
    assert len(cleaned.notes) == 3


def test_a_few_traces_repeated_many_times_are_copies_and_a_dead_capture_is_refused(rng):
    data = evelab.TraceSet(rng.normal(size=(40, 20)), rng.integers(0, 256, (40, 16)))
    assert len(clean(data.take(np.tile(np.arange(40), 50))).data) == 40
    with pytest.raises(evelab.InputError, match="recorded nothing"):
        clean(data.take(np.zeros(500, int)))


def test_short_traces_that_repeat_by_chance_are_kept(rng):
    assert len(clean(evelab.TraceSet(rng.integers(0, 3, (500, 4)))).data) == 500


def test_whole_shifts_are_recovered_exactly(rng):
    pattern, shifts = ndimage.gaussian_filter1d(rng.normal(0, 9, 700), 2), rng.integers(0, 100, 300)
    traces = pattern[shifts[:, None] + np.arange(600)] + rng.normal(size=(300, 600))
    alignment = find_alignment(traces)
    assert alignment.pieces == 1
    assert np.ptp(alignment.shifts(traces)[:, 0] + shifts) == 0
    np.testing.assert_array_equal(
        alignment.apply(traces)[5:9, 20:300], np.asarray(alignment.apply(traces))[5:9, 20:300]
    )


def test_jitter_within_a_trace_is_aligned_piece_by_piece(rng):
    pattern = ndimage.gaussian_filter1d(rng.normal(0, 9, 2400), 2)
    times = np.arange(2000) + np.cumsum((rng.random((200, 2000)) < 0.002) * rng.integers(1, 15, (200, 2000)), axis=1)
    traces = pattern[times] + rng.normal(0, 0.3, (200, 2000))
    alignment = find_alignment(traces)
    assert alignment.pieces > 4
    assert np.asarray(alignment.apply(traces)).var(axis=0).mean() < 0.25 * traces.var(axis=0).mean()


def test_aligned_traces_and_pure_noise_are_left_alone(rng):
    assert find_alignment(small_device().profiling.traces) is None
    assert find_alignment(rng.normal(size=(300, 500))) is None


def loop(rng, shifts):
    """Four equal iterations, in which a few samples are far noisier than the rest."""
    pattern, noise = np.tile(rng.normal(0, 5, 60), 5), np.tile(np.where(np.arange(60) % 20 == 3, 9, 2), 5)
    times = shifts[:, None] + np.arange(240)
    return pattern[times] + noise[times] * rng.normal(size=times.shape)


def test_an_aligned_loop_is_left_alone_and_a_shaken_one_jumps_no_iteration(rng):
    assert find_alignment(loop(rng, np.zeros(400, int))) is None
    shifts = rng.integers(0, 6, 400)
    traces = loop(rng, shifts)
    assert np.ptp(find_alignment(traces).reaching(traces).shifts(traces)[:, 0] + shifts) == 0


@pytest.mark.parametrize("wanders", [False, True])
def test_a_loops_clock_jitter_moves_no_iteration_and_leaves_little_noise(rng, wanders):
    pattern, times = np.tile(ndimage.gaussian_filter1d(rng.normal(0, 12, 40), 1, mode="wrap"), 12), np.arange(400)
    delays = rng.uniform(-5.5, 5.5, (100, 1)) * (times / 400 if wanders else 1)
    traces = ndimage.map_coordinates(pattern, [40 + times - delays]) + rng.normal(0, 0.3, (100, 400))
    alignment = find_alignment(traces).reaching(traces)
    aligned = alignment.apply(traces)
    assert np.abs(alignment.shifts(traces)).max() <= 8
    assert np.asarray(aligned).std(axis=0).mean() < 0.45
    np.testing.assert_allclose(aligned[5:9, 33:210], np.asarray(aligned)[5:9, 33:210], atol=1e-5)


def test_a_noisy_loops_clock_jitter_moves_no_iteration(rng):
    pattern, times = np.tile(ndimage.gaussian_filter1d(rng.normal(0, 8, 48), 2, mode="wrap"), 12), np.arange(480)
    delays = rng.uniform(-5.5, 5.5, (200, 1)) * times / 480
    traces = ndimage.map_coordinates(pattern, [48 + times - delays]) + rng.normal(0, 3, (200, 480))
    assert find_alignment(traces).reaching(traces).reach <= 8


def test_amplitudes_that_follow_the_data_are_no_misalignment(rng):
    traces = rng.normal(size=(2000, 50))
    traces[:, :16] += 6 * np.tanh(rng.normal(1, 1, (2000, 16)))
    assert find_alignment(traces) is None


def test_a_single_wandering_pulse_is_aligned(rng):
    times = np.arange(1600) - 700 - rng.integers(0, 60, (300, 1))
    assert find_alignment(60 * np.exp(-0.5 * (times / 4) ** 2) + rng.normal(size=times.shape)) is not None


def test_the_simulator_is_repeatable_and_encrypts_with_aes():
    first, again, other = (small_device(profiling=200, seed=seed, keys="variable") for seed in (1, 1, 2))
    np.testing.assert_array_equal(first.profiling.traces, again.profiling.traces)
    assert (first.profiling.traces != other.profiling.traces).any()
    assert (first.profiling.fixed_key is None, first.attack.fixed_key is None) == (True, False)
    np.testing.assert_array_equal(aes.encrypt(first.attack.plaintext, first.attack.key), first.attack.ciphertext)


@pytest.mark.parametrize(
    ("leak", "expected"), [("secret", [1, 0, 1, 1]), ("plaintext", [1, 0, 0, 0]), ("nothing", [0, 0, 0, 0])]
)
def test_the_simulator_leaks_what_it_is_told_to(leak, expected):
    data = small_device(leak=leak, keys="variable").profiling
    secret, mask = data.labels[:, 0], data.masks[:, 2]
    ratios = evelab.snr(data.traces, np.column_stack([data.plaintext[:, 2], secret, mask, secret ^ mask]))
    assert (ratios.max(axis=1) > 0.1).tolist() == expected


def test_noiseless_traces_of_a_few_levels_or_inputs_are_no_copies(rng):
    plaintext = rng.integers(0, 256, (500, 16), np.uint8)
    few_inputs = plaintext[rng.integers(0, 8, 500)]
    for traces, texts in ((np.bitwise_count(plaintext[:, [0] * 20]) + 1, plaintext), (few_inputs, few_inputs)):
        assert len(clean(evelab.TraceSet(traces, texts)).data) == 500


@pytest.mark.parametrize(
    ("traces", "thrown", "by", "glitches"), [(900, 9, 20, 9), (900, 9, 7, 0), (900, 90, 20, 0), (60, 1, 20, 0)]
)
def test_glitches_are_rare_and_far_off_among_many_traces(rng, traces, thrown, by, glitches):
    values = rng.normal(size=(traces, 100))
    values[np.arange(thrown), np.arange(thrown)] += by
    assert glitched(values).sum() == glitches


def test_one_step_of_a_nearly_constant_sample_is_no_glitch(rng):
    values = rng.integers(0, 50, (900, 20))
    values[:, 0] = rng.random(900) < 0.02
    assert not glitched(values).any()


def identified(name=None, **texts):
    return identify([evelab.TraceSet(np.zeros((200, 1)), key=KEY, **texts)], name)


@pytest.mark.parametrize(("garbled", "confirmed"), [(2, True), (20, False)])
def test_a_few_garbled_texts_leave_the_key_confirmed(rng, garbled, confirmed):
    plaintext = random_bytes(rng, 200, 16)
    ciphertext = aes.encrypt(plaintext, KEY)
    ciphertext[:garbled] ^= 1
    assert identified(plaintext=plaintext, ciphertext=ciphertext).key_confirmed == confirmed


def test_an_output_that_was_never_filled_in_says_nothing_about_the_key(rng):
    assert identified(plaintext=random_bytes(rng, 200, 16), ciphertext=np.zeros((200, 16), np.uint8)).matching is None


def test_a_fixed_input_that_was_chosen_to_give_zeros_confirms_the_key():
    zeros = np.zeros((200, 16), np.uint8)
    assert identified(plaintext=aes.decrypt(zeros, KEY), ciphertext=zeros).key_confirmed


def test_a_named_decryption_takes_the_ciphertexts_as_its_input(rng):
    plaintext = random_bytes(rng, 200, 16)
    ciphertext = aes.encrypt(plaintext, KEY)
    assert identified("aes-decrypt", ciphertext=ciphertext).swaps_texts
    assert identified("aes-decrypt", plaintext=plaintext, ciphertext=ciphertext).swaps_texts
