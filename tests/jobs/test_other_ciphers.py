"""DES, a user's own targets and labels without a key, on devices that were not built around our models."""

import re
from pathlib import Path

import numpy as np
import pytest
from devices import BITS, Rig, weight
from scipy import special
from small_ciphers import PRESENT, PRESENT_SBOX, DesRig, PresentRig, leak_public, nibbles

import evelab
from evelab import InputError, Target
from evelab.attacks.cpa import peaks
from evelab.attacks.scoring.score import Background, ScoreOptions, score_predictions


def odd(key):
    return (key ^ ~np.bitwise_count(key) & 1).tobytes().hex()


def des_leaking(rounds, length=8, decrypts=False, **recorded):
    rig = DesRig(length, 250, 8 * len(rounds), 0.5, length, decrypts)
    states = rig.run()[0]
    rig.leak(0, np.hstack([states[round - 1]["after"] for round in rounds]))
    rig.recorded = {"key": None} | recorded
    return rig


@pytest.mark.parametrize(
    ("rounds", "length", "decrypts", "name"),
    [
        ([1], 8, False, "DES encryption"),
        ([16], 8, True, "DES decryption"),
        ([1, 2, 16, 17], 16, False, "two-key triple DES encryption"),
        ([1, 2, 17, 18, 33], 24, True, "triple DES decryption"),
        ([48, 47, 33, 32, 31, 17, 16], 24, False, "triple DES encryption"),
    ],
)
def test_cpa_finds_the_whole_key_of_each_kind_of_des(rounds, length, decrypts, name):
    rig = des_leaking(rounds, length, decrypts)
    target = "first-round" if rounds[0] == 1 else "last-round-value"
    result = evelab.run_cpa(rig.dataset(), algorithm="des", target=target).to_dict()
    assert (result["key"], result["confirmed"], result["settings"]["algorithm"]) == (odd(rig.key), True, name)


def test_without_a_pair_of_texts_the_second_round_completes_the_key():
    rig = des_leaking([1, 2], ciphertext=None)
    result = evelab.run_cpa(rig.dataset(), algorithm="des", target="first-round").to_dict()
    assert (result["key"], result["confirmed"], result["key_length_assumed"]) == (odd(rig.key), None, True)


@pytest.mark.parametrize(("rounds", "length", "recorded"), [([1], 8, {"ciphertext": None}), ([1, 2], 24, {})])
def test_a_part_of_a_des_key_is_never_called_the_key(rounds, length, recorded):
    result = evelab.run_cpa(des_leaking(rounds, length, **recorded).dataset(), algorithm="des", target="first-round")
    assert all(result.cpa.found)
    assert result.cpa.key is None


def test_the_search_names_a_round_in_the_middle_of_triple_des():
    rig = DesRig(0, 600, 4, key_length=24)
    rig.clock([25])
    result = evelab.run_leakage(rig.dataset()).to_dict()
    assert (result["verdict"], result["screen"][0]["round"]) == ("leaks", 25)
    assert result["settings"]["algorithm"] == "triple DES encryption"


def test_a_template_attacks_the_second_stage():
    rig = DesRig(0, 1500, 6, 0.5, key_length=24)
    rig.leak(2, rig.at(17)["after"][:, 6])
    (result,) = evelab.evaluate(rig.dataset(), 6, target="second-stage", runs=50).results
    assert result.recovered
    assert result.traces_to_disclosure < 30
    assert 0.8 < result.perceived_information < 1.4


@pytest.mark.parametrize(
    ("leak", "verdict"),
    [
        (lambda rig: rig.leak(0, rig.substituted[:, 3]), "leaks"),
        (lambda rig: rig.add(0, (BITS @ rig.rng.uniform(0.4, 1.6, 8))[rig.substituted]), "leaks"),
        (lambda rig: rig.add(0, rig.rng.normal(size=16)[rig.substituted]), "leaks"),
        (lambda rig: rig.leak(0, rig.substituted[:, 3] & 1), "inconclusive"),
        (lambda rig: rig.add(0, rig.rng.normal(size=16)[rig.substituted[:, 3]]), "inconclusive"),
    ],
)
def test_a_four_bit_leak_is_proven_or_doubted(leak, verdict):
    rig = PresentRig(0, 2000, 16)
    leak(rig)
    assert evelab.run_leakage(rig.dataset(), target=PRESENT).verdict == verdict


@pytest.mark.parametrize(
    ("kind", "leak", "zero_key"),
    [
        (PresentRig, "hex digits", True),
        (PresentRig, "saturation", False),
        (PresentRig, "tables everywhere", False),
        (DesRig, "bus transitions", False),
    ],
)
def test_a_leak_of_the_texts_convicts_no_small_sbox(kind, leak, zero_key):
    rig = kind(1, 1500, 32)
    rig.key *= not zero_key
    leak_public(rig, leak, 2.0)
    result = evelab.run_leakage(rig.dataset(), target=PRESENT if kind is PresentRig else None)
    assert result.verdict != "leaks"
    if leak != "tables everywhere":
        assert [doubt.cause for doubt in result.doubts] == (["unconfirmed-key"] if kind is PresentRig else [])


def test_a_des_leak_of_odd_shape_in_one_sbox_is_a_doubt():
    rig = DesRig(0, 1500, 4)
    rig.add(0, 3.0 * (rig.at(1)["after"][:, 5] == 0))
    assert [doubt.cause for doubt in evelab.run_leakage(rig.dataset()).doubts][:1] == ["public-or-key"]


@pytest.mark.parametrize("masked", [False, True])
def test_a_wrong_key_that_shares_a_nibble_with_the_right_one_is_no_finding(masked):
    rig = PresentRig(0, 2000, 36 if masked else 16, noise=0.3 if masked else 1.0)
    rig.leak_shares(rig.substituted) if masked else rig.leak(0, rig.substituted)
    rig.recorded = {"key": np.append(rig.key[0] ^ 1, rig.bytes(9)[0])}
    result = evelab.evaluate(rig.dataset(), [0, 1, 2, 3], target=PRESENT, runs=1)
    assert result.verdict == "inconclusive"
    assert "wrong-key" in [doubt.cause for doubt in result.doubts]


def exact_predictions(rng, values, possible, noise):
    """(traces, 256) likelihoods of a leak of the weight. The impossible values get some too, as from any model."""
    leak = weight(values) + rng.normal(0, noise, len(values))
    log_proba = special.log_softmax(-0.5 * ((leak[:, None] - weight(np.arange(256))) / noise) ** 2, axis=1)
    own = log_proba[np.arange(len(values)), values]
    return log_proba.astype(np.float32), np.mean(own - np.log(np.exp(log_proba[:, possible]).mean(axis=1))) / np.log(2)


@pytest.mark.parametrize(
    "table", [PRESENT_SBOX, np.random.default_rng(0).permutation(64), PRESENT_SBOX & PRESENT_SBOX >> 1]
)
def test_information_and_ranks_are_those_of_the_values_that_the_target_takes(rng, table):
    size = len(table)
    target = Target(
        "t", 1, size, lambda blocks, _, guess: table[blocks[:, 0] % size ^ guess], lambda keys, _: keys[:, 0]
    )
    hypotheses = target.hypotheses(rng.integers(0, 256, (3000, 2), np.uint8), np.uint8([[5]]), 0)
    log_proba, bits = exact_predictions(rng, hypotheses.secret(), table, 1.0)
    score = score_predictions(log_proba, hypotheses, ScoreOptions(200), Background(found=True))
    assert score.information.value == pytest.approx(bits, abs=0.01)
    assert (score.leaks, score.best_guess) == (True, 5)
    blind = score_predictions(np.full_like(log_proba, -np.log(256)), hypotheses, ScoreOptions(2))
    assert blind.information.value == pytest.approx(0, abs=1e-3)
    assert (blind.curve.mean_rank == (size - 1) / 2).all()


def test_equivalent_guesses_are_one_class():
    rig = PresentRig(0, 1500, 4, 0.5)
    rig.leak(0, rig.substituted[:, 0])
    target = Target("spare bits", 1, 48, lambda *given: PRESENT.value(*given[:2], given[2] % 16), PRESENT.subkey)
    rig.recorded = {"ciphertext": None}
    (part,) = evelab.run_cpa(rig.dataset(), target=target).to_dict()["bytes"]
    assert (part["found"], part["true_rank"]) == (True, 0)
    assert [part["best_guess"], *part["equivalent_guesses"]] == [(rig.key[0] >> 4) + step for step in (0, 16, 32)]
    (result,) = evelab.evaluate(rig.dataset(), target=target, runs=50).results
    assert (result.recovered, result.mean_rank[-1]) == (True, 0)


def wide(blocks, part, guess):
    return (blocks[:, 0].astype(np.int64) << 8 | blocks[:, 1]) * (2 * guess + 1) * 0x9E3779B1 >> 7 & 0xFFFFFFFF


@pytest.mark.parametrize("keys_vary", [False, True])
def test_a_word_of_two_input_bytes_under_300_guesses(keys_vary):
    rig = Rig(0, 1000, 4)
    subkeys = rig.rng.integers(0, 300, 1000) if keys_vary else np.full(1000, 277)
    rig.add(1, weight(wide(rig.plaintext, 0, subkeys)))
    keys = np.column_stack([subkeys >> 8, subkeys & 255])
    target = Target("product", 1, 300, wide, lambda keys, _: keys[:, 0].astype(int) << 8 | keys[:, 1])
    data = evelab.Dataset(evelab.TraceSet(rig.traces, rig.plaintext, keys))
    (result,) = evelab.evaluate(data, target=target, runs=20).results
    assert (result.leaks, result.best_guess) == (True, 0 if keys_vary else 277)


@pytest.mark.parametrize("few_traces", [0, 1000])
def test_correlations_of_any_target_equal_numpy(rng, monkeypatch, few_traces):
    monkeypatch.setattr(peaks, "FEW_TRACES", few_traces)
    monkeypatch.setattr(peaks, "STATE_BYTES", 1 << 14)
    blocks, traces = rng.integers(0, 256, (300, 8), np.uint8), rng.normal(1e6, 1, (300, 9))
    weights = weight(PRESENT_SBOX[nibbles(blocks)[:, 5:6] ^ np.arange(16)])
    result = evelab.cpa(traces, blocks, target=PRESENT, curves=True)
    np.testing.assert_allclose(result.curves[5], np.corrcoef(weights.T, traces.T)[:16, 16:], atol=1e-6)
    public = np.column_stack([np.ones(300), BITS[nibbles(blocks)[:, 5], :4]])
    weights, traces = (side - public @ np.linalg.lstsq(public, side)[0] for side in (weights, traces))
    partial = np.abs(np.corrcoef(weights.T, traces.T)[:16, 16:]).max(axis=1)
    np.testing.assert_allclose(result.bytes[5].history[-1].partial, partial, atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"guesses": 1 << 32}, "from 2 to 65,536"),
        ({"value": lambda blocks, part, guess: blocks[:, 0] / 2}, "must be integers"),
        ({"value": lambda blocks, part, guess: blocks}, "one integer a trace"),
        ({"value": lambda blocks, part, guess: blocks[:, 9]}, "fails on part 0"),
        ({"subkey": lambda keys, part: keys[:, 0].astype(int) + 16}, "from 0 to 15"),
        ({"subkey": None}, "needs subkey="),
    ],
)
def test_a_faulty_target_is_refused(changes, message):
    fields = {"name": "t", "parts": 16, "guesses": 16, "value": PRESENT.value, "subkey": PRESENT.subkey}
    with pytest.raises(InputError, match=message):
        evelab.evaluate(PresentRig(0, 100, 4).dataset(), target=Target(**fields | changes))


def test_the_command_line_takes_a_target_from_a_module(cli):
    page = (Path(__file__).parents[2] / "docs/other-ciphers.md").read_text()
    Path("my_cipher.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    rig = PresentRig(0, 250, 4, 0.3)
    rig.leak(0, rig.substituted[:, 2])
    np.savez("capture.npz", traces=rig.traces, plaintext=rig.plaintext)
    (part,) = cli("cpa", "capture.npz", "--algorithm", "my_cipher:present", "--byte", 2)["bytes"]
    assert part["best_guess"] == rig.key[1] >> 4
    assert "has no 'absent'" in cli.error("cpa", "capture.npz", "--algorithm", "my_cipher:absent")
    assert "must be an evelab.Target" in cli.error("cpa", "capture.npz", "--algorithm", "my_cipher.py:SBOX")


@pytest.mark.parametrize("leak", ["labels", "plaintext"])
def test_labels_without_a_key_get_their_information_and_convict_only_by_their_own_bits(leak):
    rig = Rig(0, 3000, 8)
    labels = rig.after(1)[:, 0]
    rig.add(0, weight(labels) if leak == "labels" else 4.0 * BITS[rig.plaintext[:, 0]])
    result = evelab.evaluate(evelab.Dataset(evelab.TraceSet(rig.traces, labels=labels))).to_dict()
    assert result["verdict"] == ("leaks" if leak == "labels" else "inconclusive")
    if leak == "labels":
        assert result["results"][0]["perceived_information"] == pytest.approx(np.log2(3) / 2, abs=0.1)


@pytest.mark.parametrize("job", [evelab.evaluate, evelab.run_leakage])
@pytest.mark.parametrize(
    ("kind", "verdict"), [("weights", "leaks"), ("the text's bits", "inconclusive"), ("in order", "inconclusive")]
)
def test_labels_convict_unless_the_text_or_the_time_explains_them(job, kind, verdict):
    rig = Rig(0, 2000, 8)
    labels = {
        "weights": np.bitwise_count(rig.after(1)[:, 0]),
        "the text's bits": rig.plaintext[:, 0] ^ 0x35,
        "in order": np.sort(rig.after(1)[:, 0]),
    }[kind]
    rig.add(0, labels / labels.std())
    assert job(evelab.Dataset(evelab.TraceSet(rig.traces, rig.plaintext, labels=labels))).verdict == verdict


def test_measured_hardware_des(cli, measured):
    assert cli("cpa", measured / "des-hardware", "--algorithm", "des")["key"] == "6a65786a65786a65"
    assert evelab.evaluate(evelab.open_dataset(measured / "des-hardware"), 0, runs=1).verdict == "leaks"


def test_measured_ascon_through_the_docs_target(measured):
    names = {"np": np, "evelab": evelab}
    page = (Path(__file__).parents[2] / "docs/other-ciphers.md").read_text()
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[2], names)
    assert names["ascon_key_half"](evelab.open_dataset(measured / "ascon.npz", first=1000)) == "0001020304050607"


def test_score_takes_one_column_for_each_value_of_a_narrow_target():
    rig = DesRig(0, 600, 2)
    rig.leak(0, rig.at(1)["after"][:, 2])
    predictions = special.softmax(-0.5 * (rig.traces[:, :1] + 2 - weight(np.arange(16))) ** 2, axis=1)
    (result,) = evelab.score(predictions, rig.dataset(), 2, runs=20).results
    assert result.recovered
    assert result.perceived_information == pytest.approx(0.5, abs=0.1)
    for columns, message in ((8, "needs 16"), (9, "weights of a byte")):
        with pytest.raises(InputError, match=message):
            evelab.score(predictions[:, :columns], rig.dataset(), 2, runs=1)
