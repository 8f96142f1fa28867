import numpy as np
import pytest
from scipy import special
from support import leaking, random_bytes, small_device

import evelab
from evelab.core.bits import HAMMING_WEIGHT, SIGNS, XOR
from evelab.core.information import perceived_information


def information(model, data):
    return perceived_information(model.log_proba(data.attack.traces), data.attack.labels[:, 0]).value


def fitted(data, masks=True, kind=evelab.ShareModel):
    return kind().fit(data.profiling.traces, data.profiling.labels, data.profiling.masks if masks else None)


def held_out_information(model, traces, secret, masks=None):
    """Fit on all but the last 2,000 traces, and score on those."""
    model.fit(traces[:-2000], secret[:-2000], None if masks is None else masks[:-2000])
    return perceived_information(model.log_proba(traces[-2000:]), secret[-2000:]).value


@pytest.mark.parametrize("with_masks", [True, False])
def test_the_model_comes_close_to_the_true_one(rng, with_masks):
    secret, mask = random_bytes(rng, 2, 14_000)
    traces = leaking(rng, mask, secret ^ mask, noise=0.7)
    first, second = (-0.5 * ((traces[-2000:, [sample]] - HAMMING_WEIGHT) / 0.7) ** 2 for sample in (3, 6))
    ideal = np.log([np.exp(own) @ np.exp(other)[XOR] for own, other in zip(first, second, strict=True)])
    best = perceived_information(special.log_softmax(ideal, axis=1), secret[-2000:]).value
    model = evelab.ShareModel()
    assert held_out_information(model, traces, secret, mask if with_masks else None) > 0.9 * best
    assert sorted(share.peak for share in model.shares) == [3, 6]


def test_both_pairs_are_found_among_eighteen_mask_columns():
    names = [share.name for share in fitted(small_device(pairs=2, keys="variable", samples=200)).shares]
    assert sorted(names) == ["mask 17", "mask 2", "secret ^ mask 17", "secret ^ mask 2"]


@pytest.mark.parametrize(
    "options", [{"pairs": 2}, {"overlap": True}, {"unequal_bits": 1.0}, {"nuisance": 6.0}, {"bit_skew": 2.0}]
)
def test_learning_without_masks_keeps_most_of_the_information(options):
    data = small_device(profiling=15_000, keys="variable", samples=160, seed=3, **options)
    assert information(fitted(data, masks=False), data) > 0.6 * information(fitted(data), data)


def test_shares_spread_over_all_samples_are_found_without_masks(rng):
    secret, mask = random_bytes(rng, 2, 22_000)
    traces = rng.normal(size=(22_000, 150)) + HAMMING_WEIGHT[np.column_stack([mask, mask ^ secret])] @ rng.normal(
        0, 0.08, (2, 150)
    )
    known = held_out_information(evelab.ShareModel(), traces, secret, mask)
    assert held_out_information(evelab.ShareModel(), traces, secret) > 0.6 * known > 0.02


def test_a_faint_tail_in_all_samples_adds_to_a_burst(rng):
    secret = random_bytes(rng, 8000)
    slopes = rng.choice([-0.018, 0.018], 200)
    slopes[5] = 0.15
    traces = rng.normal(size=(8000, 200)) + np.outer(HAMMING_WEIGHT[secret], slopes)
    burst = held_out_information(evelab.ShareModel(), traces[:, :10], secret)
    assert held_out_information(evelab.ShareModel(), traces, secret) > 1.7 * burst


def test_bits_that_leak_with_opposite_signs_are_found_without_masks(rng):
    secret, mask = random_bytes(rng, 2, 12_000)
    traces = rng.normal(size=(12_000, 30))
    traces[:, 4] += SIGNS[mask].sum(axis=1)
    traces[:, 20] += SIGNS[mask ^ secret] @ np.tile([1, -1], 4)
    assert held_out_information(evelab.ShareModel(), traces, secret) > 0.08


@pytest.mark.parametrize("with_masks", [True, False])
def test_long_traces_need_no_window(rng, with_masks):
    secret, mask = random_bytes(rng, 2, 6000)
    traces = rng.integers(-3, 4, (6000, 3000), np.int8)
    traces[:, 700:704] += HAMMING_WEIGHT[mask, None].view(np.int8)
    traces[:, 2600:2604] += HAMMING_WEIGHT[mask ^ secret, None].view(np.int8)
    model = evelab.ShareModel()
    assert held_out_information(model, traces, secret, mask if with_masks else None) > 0.02
    assert sorted(share.peak // 100 for share in model.shares) == [7, 26]


@pytest.mark.parametrize("with_masks", [True, False])
def test_mains_hum_hides_nothing_in_long_traces(rng, with_masks):
    secret, mask = random_bytes(rng, 2, 5000)
    traces = leaking(rng, mask, secret ^ mask, noise=0.5, samples=1500)
    traces += 40 * np.sin(0.1 * np.arange(1500) + rng.uniform(0, 7, (5000, 1)))
    assert held_out_information(evelab.ShareModel(), traces, secret, mask if with_masks else None) > 0.1


def test_shares_in_one_sample_or_in_one_noise_are_coupled(rng):
    secret, mask = random_bytes(rng, 2, 7000)
    together, apart = leaking(rng, mask, noise=0.3), leaking(rng, mask, mask ^ secret, noise=0.3)
    together[:, 3] += HAMMING_WEIGHT[mask ^ secret]
    apart[:, [3, 6]] += rng.normal(0, 3, (7000, 1))
    assert held_out_information(evelab.ShareModel(), together, secret, mask) > 0.6
    assert held_out_information(evelab.ShareModel(), apart, secret, mask) > 0.3


def test_shares_that_leak_through_tables_are_found(rng):
    (secret, mask), tables = random_bytes(rng, 2, 9000), rng.normal(0, 2, (2, 256, 2))
    traces = np.hstack([tables[0, mask], tables[1, mask ^ secret], np.zeros((9000, 20))]) + rng.normal(size=(9000, 24))
    assert held_out_information(evelab.ShareModel(), traces, secret, mask) > 0.08


def test_the_share_model_matches_the_template_on_an_unmasked_device():
    data = small_device(shares=1, keys="variable")
    assert information(fitted(data), data) >= information(fitted(data, kind=evelab.TemplateModel), data) > 1


@pytest.mark.parametrize("masks", [True, False])
def test_without_a_leak_the_information_is_near_zero(masks):
    data = small_device(leak="nothing")
    assert abs(information(fitted(data, masks), data)) < 0.005


def test_constant_columns_missing_classes_zero_rows_and_an_offset_change_little(rng):
    secret, mask = rng.integers(0, 250, 8000, np.uint8), random_bytes(rng, 8000)
    traces = leaking(rng, mask, mask ^ secret, noise=0.5)
    expected = held_out_information(evelab.ShareModel(), traces, secret, mask)
    awkward = np.column_stack([traces, np.full(8000, 0.1), traces[:, 3]]) + 1e5
    for masks in (mask, None):
        model = evelab.ShareModel()
        assert held_out_information(model, awkward.astype(np.float32), secret, masks) > 0.8 * expected
        assert np.exp(model.log_proba(np.zeros((2, 26)))).sum(axis=1) == pytest.approx(1, abs=1e-4)


def test_a_leak_without_noise_gives_finite_and_certain_predictions(rng):
    secret, mask = random_bytes(rng, 2, 5000)
    traces = np.hstack([SIGNS[mask], SIGNS[mask ^ secret]])
    assert held_out_information(evelab.ShareModel(), traces, secret, mask) == pytest.approx(8, abs=0.01)


def test_masks_that_take_few_values_are_used_as_such(rng):
    secret, mask = random_bytes(rng, 8000), rng.choice(np.uint8([0x00, 0x0F, 0x37, 0xFF]), 8000)
    assert held_out_information(evelab.ShareModel(), leaking(rng, mask, mask ^ secret, noise=0.3), secret, mask) > 1.5


def test_bad_input_is_named(rng):
    with pytest.raises(evelab.InputError, match="99 rows, but there are 100"):
        evelab.ShareModel().fit(np.ones((100, 5)), np.zeros(99))
    with pytest.raises(evelab.InputError, match="not fitted"):
        evelab.ShareModel().log_proba(np.ones((3, 5)))
    with pytest.raises(evelab.InputError, match="5 samples, and these have 6"):
        evelab.ShareModel().fit(rng.normal(size=(100, 5)), random_bytes(rng, 100)).log_proba(np.ones((3, 6)))
