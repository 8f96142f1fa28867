"""The whole attack, on simulated devices that are profiled under other keys than the attacked one."""

import numpy as np
import pytest
from devices import SHIFT, Rig, mixed, weight
from safetensors import safe_open
from safetensors.numpy import save_file
from support import without

import evelab
from evelab.algorithms.aes import SBOX
from evelab.jobs.train import train
from evelab.models.key_model import KeyModel


def whole_round(rig):
    rig.leak(0, rig.before(1))
    rig.leak(16, rig.after(1))
    rig.leak(32, mixed(rig.after(1)[:, SHIFT]))
    rig.leak(48, rig.after(1) ^ np.roll(rig.after(1), 1, axis=1))


def two_rounds(rig):
    rig.leak(0, rig.after(1))
    rig.leak(16, rig.before(2))
    rig.leak(32, rig.after(2))


def only_distances(rig):
    """One mask hides all outputs, and cancels where they follow one another."""
    rig.leak(0, rig.after(1) ^ np.roll(rig.after(1), 1, axis=1))
    rig.leak(16, rig.plaintext)


def masked_columns(rig):
    rig.leak(0, rig.after(1))
    rig.recorded["masks"] = mask = rig.bytes(1)
    rig.add(16, 3 * np.unpackbits(mask, axis=1))
    rig.leak(24, mixed(rig.after(1)[:, SHIFT]) ^ mask)


def with_schedule(rig):
    rig.leak(0, rig.after(1))
    rig.leak(16, np.broadcast_to(rig.round_keys[1], (rig.count, 16)))


def last_round(rig):
    rig.leak(0, rig.before(10))
    rig.leak(16, rig.before(10) ^ np.roll(rig.before(10), 1, axis=1))


def bytes_and_texts(rig):
    """Sums of plaintext bytes look like sums of S-box inputs, as long as the key stays."""
    rig.leak(0, rig.after(1))
    rig.leak(16, rig.plaintext)
    rig.leak(32, rig.plaintext ^ np.roll(rig.plaintext, 1, axis=1))
    rig.leak(48, mixed(rig.after(1)[:, SHIFT]))


def captured(leak, seed, traces, *, keys_vary=False, noise=0.7, key_length=16):
    rig = Rig(seed, traces, 64, noise, key_length)
    if keys_vary:
        rig.key = rig.bytes(key_length)
    # Levels are not centred, since one key's own leak is the same in every trace.
    rig.add = lambda sample, levels: _add(rig.traces, sample, np.reshape(levels, (traces, -1)))
    leak(rig)
    return rig.dataset().profiling


def _add(traces, sample, levels):
    traces[:, sample : sample + levels.shape[1]] += levels


def trained(leak, *, target=None, **options):
    profiling = captured(leak, 1, 2000, **options)
    return train(evelab.Dataset(profiling), evelab.ShareModel(), target=target)[0]


def mean_bits(model, attack, traces, target="first-round"):
    """Of the key's rank, over batches of so many traces."""
    truth = attack.fixed_key[:16] if target == "first-round" else evelab.algorithms.aes.round_keys(attack.fixed_key)[-1]
    batches = [without(attack.take(slice(start, start + traces)), "key") for start in range(0, 10 * traces, traces)]
    return np.mean([evelab.key_rank(evelab.attack(model, batch, 0).scores, truth, 256).bits[1] for batch in batches])


def singles_of(model):
    return KeyModel(model.by_byte(), 16)


@pytest.fixture(scope="module")
def model():
    return trained(whole_round)


@pytest.fixture(scope="module")
def attack():
    return captured(whole_round, 2, 300)


@pytest.fixture
def files(model, attack, tmp_path):
    model.save(tmp_path / "model.safetensors")
    np.savez(tmp_path / "attack.npz", traces=attack.traces, **without(attack, "key").fields)
    return tmp_path / "model.safetensors", tmp_path / "attack.npz"


def test_joining_the_round_leaves_far_fewer_keys(model, attack):
    assert mean_bits(model, attack, 3) < mean_bits(singles_of(model), attack, 3) - 15


@pytest.mark.parametrize(
    ("leak", "options", "traces", "kind"),
    [
        (only_distances, {}, 40, "distance between S-box outputs"),
        (masked_columns, {}, 7, "MixColumns output"),
        (two_rounds, {}, 7, "round 2"),
        (bytes_and_texts, {}, 7, "MixColumns output"),
        (with_schedule, {"keys_vary": True}, 7, "key"),
        (last_round, {"target": "last-round-value"}, 5, "round 10"),
    ],
)
def test_whatever_leaks_helps_under_another_key(leak, options, traces, kind):
    model = trained(leak, **options)
    attack = captured(leak, 2, 10 * traces)
    target = options.get("target", "first-round")
    assert any(kind in value.kind for value in model.inner.values)
    assert mean_bits(model, attack, traces, target) < mean_bits(singles_of(model), attack, traces, target) - 2


def test_values_that_do_not_help_are_left_out():
    def behind_the_next_round_key(rig):
        rig.leak(0, rig.before(10))
        rig.leak(16, rig.after(9))

    assert trained(behind_the_next_round_key, target="last-round-value", keys_vary=True).inner is None


def test_no_value_learns_the_profiling_key_from_the_texts():
    model = trained(bytes_and_texts)
    assert all(share.peak not in range(16, 48) for value in model.inner.values for share in value.shares)
    assert not any("round 2" in value.kind for value in model.inner.values)


def test_no_value_learns_it_from_a_sum_of_texts_whose_bits_have_odd_signs():
    def signed(rig):
        rig.leak(0, rig.after(1))
        for byte in range(15):
            bits = np.unpackbits(rig.plaintext[:, [byte]] ^ rig.plaintext[:, [byte + 1]], axis=1)
            rig.add(16 + byte, bits @ rig.rng.choice([-1, 1], 8))

    assert trained(signed).inner is None


def test_the_second_round_gives_the_rest_of_a_long_key():
    attack = captured(two_rounds, 2, 60, key_length=32)
    result = evelab.attack(trained(two_rounds, key_length=32), without(attack, "key"), 20)
    assert result.key == attack.fixed_key.tobytes()


def test_one_round_of_a_long_key_is_not_taken_for_the_key():
    attack = captured(whole_round, 2, 60, key_length=32)
    result = evelab.attack(trained(whole_round, key_length=32), without(attack, "key"))
    assert (result.key, result.best_key, result.keys_tried) == (None, None, 0)
    assert result.to_dict()["round_key"] == attack.fixed_key[:16].tobytes().hex()
    assert "only a part of the key of AES-256" in repr(result)


def test_the_command_confirms_the_key_and_draws_what_it_used(cli, files, attack, tmp_path):
    result = cli("attack", *files, "--first", 6)
    assert result["key"] == result["best_key"] == attack.fixed_key.tobytes().hex()
    assert result["keys_tried"] >= 1
    assert result["inner_values"]
    assert (tmp_path / "evelab-report" / "cipher-graph.png").is_file()


def test_a_key_that_is_out_of_reach_is_marked_as_a_guess(model, attack):
    result = evelab.attack(model, without(attack.take(slice(1)), "key"), 12)
    assert (result.key, result.keys_tried) == (None, 4096)
    assert result.best_key == bytes(result.scores.argmax(axis=1).tolist())
    assert repr(result).startswith("unconfirmed")
    np.testing.assert_allclose(np.exp(result.scores).sum(axis=1), 1)


@pytest.mark.parametrize(("missing", "bits"), [("ciphertext", 32), ("masks", 0)])
def test_without_a_pair_or_a_search_the_best_key_stays_unconfirmed(model, attack, missing, bits):
    result = evelab.attack(model, without(attack, missing), bits)
    assert (result.key, result.best_key, result.keys_tried) == (None, attack.fixed_key.tobytes(), 0)


def test_a_stated_key_is_neither_used_nor_shown(model, attack):
    one = attack.take(slice(1))
    result = evelab.attack(model, one, 8)
    np.testing.assert_array_equal(result.scores, evelab.attack(model, without(one, "key"), 8).scores)
    assert attack.fixed_key.tobytes().hex()[:12] not in str(result.to_dict())


def test_copies_and_blanks_count_for_nothing(model, attack):
    padded = attack.take(np.array([0, 1, 2, 2, 3]))
    padded = padded.with_traces(np.where(np.arange(5)[:, None] < 4, padded.traces, 0))
    expected = evelab.attack(model, attack.take(slice(3)), 0).scores
    np.testing.assert_allclose(evelab.attack(model, padded, 0).scores, expected, atol=1e-3)


def test_one_stray_trace_does_not_spoil_a_short_attack(model, attack):
    traces = np.array(attack.traces[:7])
    traces[1] = traces.max()
    result = evelab.attack(model, attack.take(slice(7)).with_traces(traces), 8)
    assert result.key == attack.fixed_key.tobytes()
    assert any("Left out 1 of the traces: far from the others" in note for note in result.notes)


def in_mode(mode, seed, traces):
    rig = Rig(seed, traces, 32, 0.7)
    message = rig.bytes()
    if mode == "CTR":
        rig.plaintext = np.tile(rig.plaintext[0], (traces, 1))
        rig.plaintext[:, 14:] = np.arange(traces, dtype=">u2").view(np.uint8).reshape(-1, 2)
        rig.leak(0, rig.before(10))
        return evelab.TraceSet(rig.traces, message, rig.key, rig.ciphertext ^ message)
    _add(rig.traces, 0, weight(rig.after(1)))
    message[1:] = rig.plaintext[1:] ^ rig.ciphertext[:-1]
    return evelab.TraceSet(rig.traces, message, rig.key, rig.ciphertext)


@pytest.mark.parametrize(("mode", "target"), [("CBC", "first-round"), ("CTR", "last-round-value")])
def test_a_mode_of_operation_needs_no_stated_key(mode, target):
    model = train(evelab.Dataset(in_mode(mode, 1, 1500)), evelab.ShareModel(), target=target)[0]
    attack = in_mode(mode, 2, 20)
    unknown, stated = (evelab.attack(model, data, 8) for data in (without(attack, "key"), attack))
    assert unknown.key == attack.fixed_key.tobytes()
    assert unknown.settings["traces"] == (19 if mode == "CBC" else 20)
    np.testing.assert_array_equal(unknown.scores, stated.scores)


def test_a_model_remembers_the_byte_order_of_its_texts(tmp_path):
    def reversed_texts(data):
        return evelab.TraceSet(data.traces, data.plaintext[:, ::-1], data.key, data.ciphertext[:, ::-1])

    profiling = evelab.Dataset(reversed_texts(captured(two_rounds, 1, 1500)))
    train(profiling, evelab.ShareModel())[0].save(tmp_path / "model")
    attack = captured(two_rounds, 2, 30)
    assert (
        evelab.attack(tmp_path / "model", without(reversed_texts(attack), "key"), 20).key == attack.fixed_key.tobytes()
    )


def test_a_model_that_knows_little_names_no_key(model, attack):
    result = evelab.attack(model[3], attack)
    assert (result.key, result.best_key, result.keys_tried) == (None, None, 0)
    assert f"0x{attack.fixed_key[3]:02x} at byte 3" in repr(result)


def test_bad_input_is_named(model, attack):
    with pytest.raises(evelab.InputError, match="the key changes"):
        evelab.attack(model, captured(whole_round, 2, 5, keys_vary=True))
    with pytest.raises(evelab.InputError, match="needs the plaintext"):
        evelab.attack(model, without(attack, "plaintext", "key"))
    with pytest.raises(evelab.InputError, match="of 64 samples"):
        evelab.attack(model, attack.cut(60))
    with pytest.raises(evelab.InputError, match="not of last-round"):
        evelab.attack(model, attack, target="last-round")
    with pytest.raises(evelab.InputError, match="name it with --byte"):
        evelab.attack(evelab.TemplateModel().fit(attack.traces, attack.plaintext[:, 0]), captured(whole_round, 3, 5))


@pytest.mark.parametrize(
    ("old", "new"), [('"views": [[', '"views": [[9'), ('"relations": [[[32', '"relations": [[[99')]
)
def test_a_damaged_wiring_is_refused_before_any_kernel_sees_it(files, old, new):
    with safe_open(files[0], "numpy") as file:
        metadata = file.metadata()
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict
    assert old in metadata["settings"]
    save_file(tensors, files[0], metadata | {"settings": metadata["settings"].replace(old, new)})
    with pytest.raises(evelab.InputError, match="inner values are impossible"):
        evelab.load_model(files[0])


def test_evaluate_finds_an_unknown_key_with_a_saved_model(cli, files, attack):
    result = cli("evaluate", files[1], "--model", files[0], "--first", 8)
    assert (result["verdict"], result["key"]) == ("leaks", attack.fixed_key.tobytes().hex())
    assert result["key"] in result["summary"]
    assert bytes(one["best_guess"] for one in result["results"]).hex() == result["key"]


def test_score_takes_all_bytes_and_finds_an_unknown_key(cli, files, attack):
    cli("predict", *files, "--first", 14, "--out", "all.npy")
    result = cli("score", "all.npy", files[1], "--first", 14)
    assert [one["byte"] for one in result["results"]] == list(range(16))
    assert result["key"] == attack.fixed_key.tobytes().hex()


def test_evaluate_counts_the_joined_attack_and_keeps_it_out_of_its_tests(model, attack):
    data = evelab.Dataset(captured(whole_round, 1, 2000), attack)
    joined, alone = (evelab.evaluate(data, target="first-round", runs=40, join=join) for join in (True, False))
    assert [one.p_value for one in joined.results] == [one.p_value for one in alone.results]
    assert [one.traces_alone for one in joined.results] == [one.traces_to_disclosure for one in alone.results]
    assert sum(one.traces_to_disclosure < one.traces_alone for one in joined.results) >= 12
    needs, needs_alone = (result.to_dict()["key_traces"]["share"] for result in (joined, alone))
    assert needs["with_search"] <= needs["without_search"] < needs_alone["without_search"]
    # Fresh attacks bear the count out.
    assert mean_bits(singles_of(model), attack, needs_alone["with_search"] + 1) < 32
    assert mean_bits(singles_of(model), attack, needs_alone["with_search"] - 1) > 32


def test_bytes_that_leak_one_function_share_its_template(rng):
    shape = rng.normal(size=(256, 4))

    def bitsliced(rig):
        rig.add(0, shape[rig.before(1)].sum(axis=1))
        rig.leak(8, rig.plaintext[:, :4])

    def in_a_loop(rig):
        rig.add(0, 0.5 * weight(SBOX[rig.before(1)]) + 0.5 * shape[rig.before(1), 0])

    for leak in (bitsliced, in_a_loop):
        profiling = captured(leak, 1, 4000, keys_vary=True, noise=1.0)
        model = train(evelab.Dataset(profiling), evelab.ShareModel())[0]
        pooled = [any("as all bytes leak it" in share.name for share in one.shares) for one in model.by_byte().values()]
        assert sum(pooled) >= 12
        attack = captured(leak, 2, 300, noise=1.0)
        assert evelab.attack(model, without(attack, "key"), 16).key == attack.fixed_key.tobytes()
