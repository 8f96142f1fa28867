"""Masked devices whose graph evelab must find. They leak one sample a value, unlike the simulator."""

import numpy as np
import pytest
from devices import INPUTS, ORDINARY_LEAKS, Rig
from scipy import ndimage, special
from support import KEY, random_bytes

import evelab
from evelab.algorithms import aes
from evelab.algorithms.masking import PRODUCTS
from evelab.algorithms.targets import FIRST_ROUND
from evelab.core.bits import HAMMING_WEIGHT, XOR
from evelab.core.information import perceived_information
from evelab.jobs.train import train
from evelab.models import learning
from evelab.models.graph import discovery
from evelab.search.stages import Stage


class Firmware:
    def __init__(self, profiling=4000, attack=1000, masks=18, one_key=False):
        self.rng, self.split, count = np.random.default_rng(1), profiling, profiling + attack
        self.plaintext, self.key, self.masks = (random_bytes(self.rng, count, width) for width in (16, 16, masks))
        self.key[0 if one_key else profiling :] = KEY
        self.x = self.plaintext ^ self.key
        self.y, self.order = aes.SBOX[self.x], self.rng.permuted(np.tile(np.arange(16), (count, 1)), axis=1)

    def in_slots(self, values, slots):
        return np.take_along_axis(values, self.order[:, :slots], axis=1)

    def dataset(self, *values, noise=0.6, without=("permutation",), gap=3):
        columns = np.column_stack(values)
        self.traces = self.rng.normal(0, noise, (len(columns), gap * columns.shape[1] + 2))
        self.traces[:, 1:-1:gap] += HAMMING_WEIGHT[columns]
        fields = {name: getattr(self, name) for name in ("plaintext", "key", "masks")}
        fields |= {"permutation": self.order, "ciphertext": aes.encrypt(self.plaintext, self.key)}
        whole = evelab.TraceSet(self.traces, **{name: own for name, own in fields.items() if name not in without})
        return evelab.Dataset(whole.take(slice(self.split)), whole.take(slice(self.split, None)))


def result_of(data, byte=0, **options):
    return evelab.evaluate(data, byte, runs=50, **options).results[0]


def names(result):
    return {share.name for share in result.shares}


def test_both_sides_of_the_sbox_and_the_shared_masks_are_found_for_every_byte():
    device = Firmware()
    own, r_in, r_out = device.masks[:, :16], device.masks[:, [16]], device.masks[:, [17]]
    data = device.dataset(own, device.x ^ own, device.y ^ own, r_in, device.x ^ r_in, r_out, device.y ^ r_out)
    results = evelab.evaluate(data, "all", runs=50).results
    assert all(result.recovered and result.perceived_information > 0.3 for result in results)
    assert names(results[5]) == {
        *("mask 5", "S-box input ^ mask 5", "S-box output ^ mask 5"),
        *("mask 16", "S-box input ^ mask 16", "mask 17", "S-box output ^ mask 17"),
    }
    assert sum(share.part for share in results[5].shares) == pytest.approx(1)
    assert {share.name: share.ranges for share in results[5].shares}["mask 5"] == [(16, 16)]


def test_without_masks_the_inputs_shares_are_found_too():
    device = Firmware(6000)
    mask = device.masks[:, 0]
    result = result_of(device.dataset(mask, device.x[:, 0] ^ mask, device.y[:, 0] ^ mask, without=["masks"], gap=9))
    assert {name.partition(",")[0] for name in names(result)} == {"S-box input", "S-box output", "S-box transition"}
    assert result.perceived_information > 0.25


def test_under_one_key_a_masked_plaintext_is_no_share_of_the_input():
    device = Firmware(one_key=True)
    mask = device.masks[:, 0]
    assert evelab.evaluate(device.dataset(mask, device.plaintext[:, 0] ^ mask), 0, runs=10).verdict != "leaks"
    result = result_of(device.dataset(mask, device.plaintext[:, 0] ^ mask, device.y[:, 0] ^ mask))
    assert names(result) == {"mask 0", "S-box output ^ mask 0"}


@pytest.mark.parametrize("columns", [(3, 40), (29, 2, 17)])
def test_three_and_four_shares_come_close_to_the_true_model(columns):
    device = Firmware(attack=3000, masks=48)
    masks = device.masks[:, columns]
    data = device.dataset(masks, device.y[:, 0] ^ np.bitwise_xor.reduce(masks, axis=1), noise=0.3)
    walsh = 1 - 2.0 * (HAMMING_WEIGHT[XOR[0][:, None] & XOR[0]] & 1)
    shares = special.softmax(-0.5 * ((data.attack.traces[:][:, 1:-1:3, None] - HAMMING_WEIGHT) / 0.3) ** 2, axis=2)
    true = np.log(np.maximum((shares @ walsh).prod(axis=1) @ walsh / 256, 1e-12))
    secret = device.y[device.split :, 0]
    fitted = evelab.ShareModel().fit(data.profiling.traces, device.y[: device.split, 0], data.profiling.masks)
    found, best = (perceived_information(own, secret).value for own in (fitted.log_proba(data.attack.traces), true))
    assert len(fitted.shares) == len(columns) + 1
    assert found > 0.85 * best > 0.01


def test_four_shares_are_found_among_many_masks_that_leak(monkeypatch):
    monkeypatch.setattr(Stage.MODEL_SHARES, "work", 3e8)
    device = Firmware(5000, 10, masks=20)
    share = device.y[:, 0] ^ device.masks[:, 5] ^ device.masks[:, 11] ^ device.masks[:, 14]
    data = device.dataset(device.masks, share, noise=0.2).profiling
    model = evelab.ShareModel().fit(data.traces, device.y[:5000, 0], data.masks)
    assert "secret ^ mask 5 ^ mask 11 ^ mask 14" in names(model)


def test_under_one_key_a_shuffled_plaintext_is_no_leak():
    device = Firmware(one_key=True)
    data = device.dataset(device.in_slots(device.plaintext, 6), device.order[:, :6], without=[])
    result = evelab.evaluate(data, 0, runs=10)
    assert (result.verdict, result.results[0].shares) == ("no-leak-found", [])


@pytest.mark.parametrize("one_key", [False, True])
def test_affine_masking_leaks_and_its_masked_plaintext_does_not(one_key):
    device = Firmware(one_key=one_key)
    device.masks[:, 9] = multiplier = np.maximum(device.masks[:, 9], 1)
    mask, table = device.masks[:, 4], PRODUCTS[multiplier[:, None], [1, 2, 4, 8, 16, 32, 64, 128]]
    result = result_of(device.dataset(table, mask, PRODUCTS[multiplier, device.y[:, 0]] ^ mask, noise=0.3))
    assert result.recovered
    assert "mask 9 · S-box output ^ mask 4" in names(result)
    if one_key:
        data = device.dataset(table, mask, PRODUCTS[multiplier, device.plaintext[:, 0]] ^ mask, noise=0.3)
        assert evelab.evaluate(data, 0, runs=10).verdict != "leaks"


def test_under_one_key_a_masked_value_convicts_beside_an_odd_leak_of_the_plaintext():
    device = Firmware(one_key=True)
    device.masks[:, 9] = multiplier = np.maximum(device.masks[:, 9], 1)
    mask = device.masks[:, 4]
    table = PRODUCTS[multiplier[:, None], [1, 2, 4, 8, 16, 32, 64, 128]]
    share = PRODUCTS[multiplier, device.y[:, 0]] ^ mask
    odd = device.rng.permutation(256).astype(np.uint8)[device.plaintext[:, 0]]
    assert result_of(device.dataset(table, mask, share, odd, noise=0.3)).recovered


def test_a_loud_share_has_no_echo_on_the_other_side_of_the_sbox():
    device = Firmware(20_000)
    mask = device.masks[:, 0]
    result = result_of(device.dataset(mask, device.y[:, 0] ^ mask, noise=0.1))
    assert names(result) == {"mask 0", "S-box output ^ mask 0"}


def test_the_slots_of_a_loop_have_no_echo_in_its_bytes():
    device = Firmware(12_000, 500)
    masks = device.masks[:, :16]
    shares = [device.in_slots(table, 16) for table in (masks, device.y ^ masks)]
    result = result_of(device.dataset(*shares, device.order, noise=0.3, without=[], gap=1), 6)
    assert len(names(result)) == 3 * 16
    assert all("slot" in name for name in names(result))


def test_a_mask_that_is_recorded_twice_does_not_count_twice():
    device = Firmware(3000)
    mask = device.masks[:, 0]
    device.masks[:, 1] = mask ^ 1 ^ device.masks[:, 1] & 2
    assert result_of(device.dataset(mask, device.y[:, 0] ^ mask)).perceived_information > 0.075


def test_the_levels_of_captures_that_each_have_their_key_are_no_leak_of_the_key():
    device = Firmware()
    capture = np.arange(4000) // 100
    device.key[:4000] = device.key[capture]
    mask = device.masks[:, 0]
    data = device.dataset(mask, aes.SBOX[device.plaintext[:, 0] ^ device.key[:, 0]] ^ mask, gap=9)
    device.traces[:4000] += device.rng.normal(0, 0.5, (40, 20))[capture]
    assert names(result_of(data)) == {"mask 0", "S-box output ^ mask 0"}


def test_a_byte_that_is_explained_is_not_tried_under_the_masks_of_the_others(monkeypatch):
    tried = []
    leaks = discovery._leaks

    def counted(screen, labelled, labels, by_class):
        tried.extend(labels)
        return leaks(screen, labelled, labels, by_class=by_class)

    monkeypatch.setattr(discovery, "_leaks", counted)
    device = Firmware(2000, 100)
    masks = device.masks[:, :16]
    evelab.evaluate(device.dataset(masks, device.y ^ masks), "all", runs=1)
    assert 0 < len(tried) < 400


@pytest.mark.parametrize("leak", ["one byte", "the sum of all"])
def test_a_faint_leak_is_not_taken_for_a_shuffled_loop(monkeypatch, leak):
    orders = []
    hidden_order = learning.hidden_order
    monkeypatch.setattr(learning, "hidden_order", lambda *arguments: orders.append(hidden_order(*arguments)))
    device = Firmware(20_000, 100)
    data = device.dataset(device.masks[:, 0], noise=1, without=["masks", "permutation"])
    if leak == "one byte":
        device.traces[:, 3] += 0.7 * HAMMING_WEIGHT[device.y[:, 5]]
    else:
        device.traces[:, 3] += 0.03 * HAMMING_WEIGHT[device.y].sum(axis=1)
    result_of(data)
    assert [order is None for order in orders] == [True]


def test_where_the_scan_of_pairs_sees_nothing_in_long_traces_the_model_starts_from_the_search(monkeypatch):
    monkeypatch.setattr("evelab.models.blind.all_bytes.paired_samples", lambda *_: {})
    device = Firmware(2000, 500)
    mask = device.masks[:, 0]
    result = result_of(device.dataset(mask, device.y[:, 0] ^ mask, noise=0.3, without=["masks"], gap=750))
    assert sorted(share.peak for share in result.shares) == [1, 751]


def test_where_only_the_attack_traces_are_misaligned_the_model_aligns():
    rig = Rig(0, 1500, 120)
    rig.attack_from = 1000
    rig.leak(60, rig.after(1)[:, 2])
    rig.traces += 2 * ndimage.gaussian_filter1d(rig.rng.normal(size=120), 1.5)
    for trace in rig.traces[1000:]:
        trace[:] = np.roll(trace, rig.rng.integers(-8, 9))
    result = result_of(rig.dataset(), 2)
    assert (result.aligned, result.recovered) == (True, True)


def test_the_shares_of_the_input_are_found_without_masks_under_hum():
    device = Firmware(6000)
    masks = device.masks[:, :2]
    shares = masks[:, 0], device.x[:, 0] ^ masks[:, 0], masks[:, 1], device.y[:, 0] ^ masks[:, 1]
    data = device.dataset(*shares, noise=0.3, without=["masks"], gap=50)
    device.traces += device.rng.normal(0, 20, (7000, 1))
    assert "S-box input, pair 1, one share" in names(result_of(data))


def test_where_the_overview_has_few_traces_the_pairs_are_sought_in_more(monkeypatch):
    monkeypatch.setattr("evelab.models.screen.OVERVIEW_VALUES", 400 * 1502)
    monkeypatch.setattr("evelab.models.screen.FEWEST_TRACES", 400)
    device = Firmware(6000, 10)
    mask = device.masks[:, 0]
    traces = device.dataset(mask, device.y[:, 0] ^ mask, noise=1.2, gap=750).profiling.traces
    model = evelab.ShareModel().fit(traces, device.y[:6000, 0])
    assert sorted(share.peak for share in model.shares) == [1, 751]


def test_an_unmasked_device_is_not_searched_for_hidden_shares(monkeypatch):
    monkeypatch.setattr("evelab.models.learning.add_hidden_pairs", None)
    device = Firmware()
    assert result_of(device.dataset(device.y[:, 0], without=["masks"])).recovered


def test_a_neighbour_in_the_leak_of_the_key_does_not_mislead():
    device = Firmware(attack=2000)
    mask = device.masks[:, 0]
    data = device.dataset(mask, device.y[:, 0] ^ mask, device.key[:, 0])
    device.traces[:, 7] += HAMMING_WEIGHT[device.key[:, 1]]
    assert result_of(data).traces_to_disclosure < 130


@pytest.mark.parametrize("order", ["recorded", "missing", "inverted"])
def test_a_shuffled_loop_is_attacked_with_or_without_its_order(order):
    device = Firmware(3000, 2500)
    own = device.masks[:, :16]
    values = [device.in_slots(table, 4) for table in (own, device.x ^ own, device.y ^ own)]
    index = device.order[:, :4]
    device.order = np.argsort(device.order, axis=1) if order == "inverted" else device.order
    data = device.dataset(*values, index, index & 3, noise=0.3, without=["permutation"] if order == "missing" else [])
    result = result_of(data, 6)
    assert result.recovered
    assert result.perceived_information > (0.025 if order == "recorded" else 0.01)


def test_the_last_round_of_a_shuffled_simulated_device():
    options = {"shuffle": True, "last_round": True, "inputs": True, "leaking_bytes": (0, 1, 2), "keys": "variable"}
    data = evelab.simulate(evelab.Device(4000, 2000, 200, noise=0.2, nuisance=0, **options))
    result = result_of(data, 5, target="last-round-value")
    assert result.recovered
    assert "S-box output in slot 1 ^ mask of slot 1" in names(result)


def test_the_keys_own_leak_helps_and_a_shifted_level_does_not_mislead():
    device = Firmware(attack=2000)
    mask, bits = device.masks[:, 0], device.key[:, [0]] >> np.arange(4, dtype=np.uint8) & 1
    without = result_of(device.dataset(mask, device.y[:, 0] ^ mask))
    data = device.dataset(mask, device.y[:, 0] ^ mask, bits)
    result = result_of(data)
    assert "key byte" in names(result)
    assert result.traces_to_disclosure < 0.7 * without.traces_to_disclosure
    device.traces[device.split :] -= 0.7
    assert result_of(data).traces_to_disclosure < 1.3 * without.traces_to_disclosure


def test_one_file_holds_several_bytes_and_their_shared_loop_once(tmp_path):
    device = Firmware(3000, 300)
    own = device.masks[:, :16]
    values = [device.in_slots(table, 2) for table in (own, device.y ^ own)]
    data = device.dataset(*values, device.order[:, :2], device.key[:, 1], without=[])
    (model := train(data, evelab.ShareModel(), [1, 4, 9])[0]).save(tmp_path / "several")
    loaded, texts = evelab.load_model(tmp_path / "several"), data.attack.plaintext
    predicted = loaded.log_proba(data.attack.traces, texts)
    np.testing.assert_array_equal(predicted, model.log_proba(data.attack.traces, texts))
    np.testing.assert_allclose(predicted[:, 4], loaded[4].log_proba(data.attack.traces, texts[:, 4]), atol=1e-4)
    assert np.ptp(predicted[:, 0]) == 0 < np.ptp(predicted[:, 9])
    assert [share.facts() for share in loaded[1].shares] == [share.facts() for share in model[1].shares]
    assert loaded[1].graph.slots[0].index.identity == loaded[9].graph.slots[0].index.identity
    assert [result.byte for result in evelab.evaluate(data, models=[loaded], runs=10).results] == [1, 4, 9]


def test_a_network_gets_the_samples_of_the_shares_and_remembers_them(tmp_path):
    device = Firmware(1000, 50)
    mask = device.masks[:, 0]
    data = device.dataset(mask, device.y[:, 0] ^ mask, gap=40)
    for whole, columns in ((False, [1, 41]), (True, None)):
        model = train(data, evelab.Network("mlp-small", evelab.Training(epochs=1, whole_traces=whole)), 0)[0]
        model.save(tmp_path / "network")
        loaded = evelab.load_model(tmp_path / "network")
        np.testing.assert_array_equal(loaded.columns, columns)
        np.testing.assert_array_equal(loaded.log_proba(data.attack.traces), model.log_proba(data.attack.traces))


def test_raw_traces_need_no_window_and_no_masks(rng):
    plaintext, mask = random_bytes(rng, 2400, 16), random_bytes(rng, 2400)
    secret = FIRST_ROUND.hypotheses(plaintext, KEY[None], 0).secret()
    traces = rng.integers(-2, 3, (2400, 30_000), np.int8)
    traces[:, 700:706] += 3 * HAMMING_WEIGHT[mask, None].view(np.int8)
    traces[:, 29_000:29_006] += 3 * HAMMING_WEIGHT[mask ^ secret, None].view(np.int8)
    model = evelab.ShareModel().fit(traces[:2000], secret[:2000])
    assert sorted(share.peak // 100 for share in model.shares) == [7, 290]
    assert perceived_information(model.log_proba(traces[2000:]), secret[2000:]).value > 0.1


@pytest.mark.parametrize(("name", "most"), [("boolean", 74), ("shuffled", 830)])
def test_the_emulated_firmware_needs_few_traces(measured, name, most):
    data = evelab.open_dataset(measured / f"firmware/{name}.h5")
    model = train(data, evelab.ShareModel(), 2)[0]
    assert evelab.score(model.log_proba(data.attack.traces), data, 2, runs=200).results[0].traces_to_disclosure <= most


def test_the_affine_firmware_gets_no_templates_on_all_samples_for_a_slight_gain(measured):
    data = evelab.open_dataset(measured / "firmware/affine.h5")
    assert result_of(data, 2).perceived_information > 0.0106


def test_the_luck_of_a_few_repeated_inputs_in_validation_is_no_promise():
    rig = Rig(1, 1600, 32)
    INPUTS["each thrice in a row"](rig)
    ORDINARY_LEAKS["unequal bits, in pulses"](rig, 4.3)
    assert evelab.evaluate(rig.dataset(), runs=1).verdict == "no-leak-found"


def test_a_repeated_input_is_no_prior_that_a_model_could_seem_to_beat():
    rig = Rig(10_166, 3000, 32)
    INPUTS["fixed and random"](rig)
    ORDINARY_LEAKS["weights"](rig, 1.0)
    assert evelab.evaluate(rig.dataset(), runs=1).verdict == "no-leak-found"


@pytest.mark.parametrize("masking", ["affine", "four shares"])
def test_leakage_convicts_what_only_a_model_can(masking):
    device = Firmware()
    masks = device.masks[:, :3]
    if masking == "affine":
        masks[:, 1] = np.maximum(masks[:, 1], 1)
        table = PRODUCTS[masks[:, 1:2], [1, 2, 4, 8, 16, 32, 64, 128]]
        data = device.dataset(table, masks[:, 0], PRODUCTS[masks[:, 1], device.y[:, 0]] ^ masks[:, 0], noise=0.3)
    else:
        data = device.dataset(masks, device.y[:, 0] ^ np.bitwise_xor.reduce(masks, axis=1), noise=0.1)
    result = evelab.run_leakage(data, byte=0)
    assert (result.verdict, result.search.findings) == ("leaks", [])
    assert "model" in result.to_dict()["summary"]
