"""What looks odd in a capture and is sound, beside what looks the same and is not."""

import numpy as np
import pytest
from devices import NOISES, Rig, weight
from scipy import ndimage

import evelab
from evelab.evidence.checks import capture_doubts
from evelab.preparation.capture import prepare


def rig_with_texts(traces=1000, **options):
    rig = Rig(0, traces, **options)
    rig.leak(8, rig.plaintext[:, :4])
    return rig


def causes(rig, **options):
    return [doubt.cause for doubt in capture_doubts(prepare(rig.dataset(), **options))]


def left_out(rig):
    return np.setdiff1d(np.arange(rig.count), prepare(rig.dataset(), align=False).sets[0].rows).tolist()


def with_level(rig, samples, level):
    rig.traces[:, samples] = level


def padded_unevenly(rig):
    rig.traces = (rig.traces + 30) * (np.arange(80) < rig.rng.integers(50, 80, (rig.count, 1)))


def saturated(rig, samples):
    with_level(rig, samples, 99)
    rig.traces = (8 * rig.traces).round().clip(-128, 127).astype(np.int8)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda rig: with_level(rig, slice(20, None), 0), []),
        (lambda rig: with_level(rig, np.r_[:5, 70:80], -50), []),
        (padded_unevenly, []),
        (lambda rig: with_level(rig, 30, 1000), []),
        (lambda rig: saturated(rig, 0), []),
        (lambda rig: with_level(rig, slice(30, 40), 0), ["dead-samples"]),
        (lambda rig: with_level(rig, slice(1, None), 0), ["dead-samples"]),
        (lambda rig: with_level(rig, slice(0, None, 2), 0), ["dead-samples"]),
        (lambda rig: saturated(rig, 30), ["pinned-samples"]),
        (lambda rig: saturated(rig, slice(75, None)), ["pinned-samples"]),
        (lambda rig: setattr(rig, "traces", np.minimum(rig.traces + 7 * (np.arange(80) == 79), 6)), ["pinned-samples"]),
    ],
)
def test_padding_and_a_marker_are_no_doubt_unlike_a_dead_or_clipped_stretch(change, expected):
    rig = rig_with_texts(samples=80)
    change(rig)
    assert causes(rig) == expected


def test_a_window_that_ends_in_a_dead_stretch_does_not_make_it_padding():
    rig = rig_with_texts()
    with_level(rig, slice(25, 35), 0)
    assert causes(rig, window=(0, 30)) == ["dead-samples"]


def masked_without_noise(rig):
    rig.leak_shares(rig.after(1)[:, 0], 15, 30)


def in_pulses(rig):
    masked_without_noise(rig)
    rig.traces = ndimage.gaussian_filter1d(rig.traces, 1)


def fixed_against_random(rig):
    rig.plaintext[rig.rng.random(rig.count) < 0.5] = rig.plaintext[0]
    rig.traces[:, 2:34] = weight(np.hstack([rig.plaintext, rig.after(1)]))
    with_level(rig, 20, 0)


def fixed_against_random_with_masks(rig):
    fixed_against_random(rig)
    rig.leak(35, rig.bytes(4))


@pytest.mark.parametrize(
    "device", [masked_without_noise, in_pulses, fixed_against_random, fixed_against_random_with_masks]
)
def test_traces_without_noise_are_neither_copies_nor_dead(device):
    rig = Rig(0, 2000, noise=0)
    rig.leak(2, rig.plaintext[:, :2])
    device(rig)
    assert len(np.unique(rig.traces, axis=0)) < 1800
    assert (left_out(rig), causes(rig)) == ([], [])


@pytest.mark.parametrize("noise", [0, 1])
def test_a_batch_that_was_saved_twice_is_left_out(noise):
    rig = rig_with_texts(noise=noise)
    rig.traces[600:800] = rig.traces[100:300]
    rig.plaintext[600:800] = rig.plaintext[100:300]
    assert left_out(rig) == list(range(600, 800))


@pytest.mark.parametrize("stuck", [np.arange(3, 1000, 7), np.arange(60, 1000)])
def test_a_scope_that_repeats_its_last_trace_loses_the_repeats(stuck):
    rig = rig_with_texts()
    rig.traces = np.rint(4 * rig.traces).astype(np.int8)
    for row in stuck:
        rig.traces[row] = rig.traces[row - 1]
    assert left_out(rig) == stuck.tolist()


def recorded_with_masks(traces=4000):
    rig = rig_with_texts(traces)
    masks = np.hstack([rig.bytes(8), np.maximum(rig.bytes(1), 1)])
    key = np.tile(rig.key, (traces, 1))
    rig.recorded = {"plaintext": rig.plaintext.copy(), "ciphertext": rig.ciphertext, "key": key, "masks": masks}
    return rig


@pytest.mark.parametrize("fields", [["plaintext"], ["ciphertext"], ["key"], ["masks"], ["plaintext", "key", "masks"]])
def test_a_few_zeroed_rows_are_set_aside_and_named(fields):
    rig = recorded_with_masks()
    for field in fields:
        rig.recorded[field][[7, 8, 3000]] = 0
    capture = prepare(rig.dataset())
    assert capture.identification.matching == 1
    assert left_out(rig) == [7, 8, 3000]
    assert sum("rows 7–8, 3000" in note for note in capture.notes) == 1


def test_a_few_zeros_of_a_multiplier_are_set_aside_and_those_of_other_masks_stay():
    rig = recorded_with_masks()
    rig.recorded["masks"][[5, 900], 8] = 0
    assert left_out(rig) == [5, 900]


def test_masks_that_are_zero_for_long_stay():
    rig = recorded_with_masks(12_000)
    rig.recorded["masks"][:20] = 0
    assert left_out(rig) == []


@pytest.mark.parametrize(("rows", "recorded"), [(3, {}), (130, {"ciphertext": None})])
def test_zeros_that_the_cipher_confirms_or_that_are_a_fixed_input_stay(rows, recorded):
    rig = rig_with_texts(4000)
    rig.key = rig.bytes()
    rig.plaintext[:rows] = 0
    rig.key[-rows:] = 0
    rig.recorded = recorded
    assert left_out(rig) == []


def timed(delays, noise="white"):
    """A device whose pattern comes so many samples early."""
    rig = rig_with_texts(600, samples=160)
    pattern = ndimage.gaussian_filter1d(rig.rng.normal(0, 10, 1000), 1)
    rig.traces += ndimage.map_coordinates(pattern, [300 + np.arange(160) + delays(rig.rng, rig.traces.shape)])
    NOISES[noise](rig)
    return rig


def dummy_cycles(rng, shape):
    inserted = (rng.random((shape[0], shape[1] // 4)) < 0.3).repeat(4, axis=1)
    elsewhere = rng.integers(200, 500, (shape[0], shape[1] // 4)).repeat(4, axis=1)
    return np.where(inserted, elsewhere, -np.cumsum(inserted, axis=1))


def jitter(most):
    return lambda rng, shape: rng.uniform(0, most, (shape[0], 1))


def wander(step):
    return lambda rng, shape: np.cumsum(rng.normal(0, step, shape), axis=1)


@pytest.mark.parametrize("delays", [wander(0.3), wander(0.5), wander(0.9), jitter(160), jitter(500)])
def test_traces_that_cannot_be_aligned_are_doubted(delays):
    assert causes(timed(delays)) == ["misaligned"]


def test_dummy_cycles_that_are_skipped_are_not_doubted():
    assert causes(timed(dummy_cycles)) == []


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("most", [0, 20])
def test_traces_that_are_or_can_be_aligned_are_not_doubted(most, noise):
    assert causes(timed(jitter(most), noise)) == []


def test_the_doubt_names_the_option_that_kept_traces_misaligned():
    data = timed(jitter(30)).dataset()
    (unaligned,) = capture_doubts(prepare(data, align=False))
    (capped,) = capture_doubts(prepare(evelab.Dataset(data.profiling, steps=evelab.Steps(max_shift=3))))
    assert "--align" in unaligned.reason
    assert "--max-shift" in capped.reason
