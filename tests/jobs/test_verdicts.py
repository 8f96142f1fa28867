"""What `evaluate` and `score` do with the search's findings, and what they then say."""

import numpy as np
import pytest
from devices import LEAKING, Rig, built, seen, weight
from scipy import special

import evelab
from evelab.algorithms import aes
from evelab.core.arrays import LazyRows
from evelab.jobs.train import train
from evelab.preparation import capture
from evelab.report.terminal import show
from evelab.search import reading, search


def evaluate(rig, *arguments, **options):
    return evelab.evaluate(rig.dataset(), *arguments, **{"runs": 100} | options)


def causes(result):
    return {doubt.cause for doubt in result.doubts}


def successes(result):
    return [(row.target, row.byte) for row in result.results if row.leaks and row.traces_to_disclosure]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("aes192_last_round", ("last-round-value", 11)),
        ("decryption_with_only_its_input", ("first-round-decrypt", 4)),
        ("one_input_under_varying_keys", ("first-round-input", 3)),
    ],
)
def test_models_are_fitted_to_what_was_found(name, expected):
    assert successes(evelab.evaluate(built(LEAKING[name]), runs=100)) == [expected]


def test_labels_choose_a_model_but_do_not_narrow_the_search():
    rig = seen(traces=6000, noise=0.5)
    rig.leak_shares(rig.after(1)[:, 5])
    rig.recorded["labels"] = rig.after(1)[:, 2]
    result = evaluate(rig)
    assert [(row.byte, row.leaks) for row in result.results] == [(2, False), (5, True)]
    narrowed = evaluate(rig, 2)
    assert narrowed.verdict == "no-leak-found"
    assert "Not tested: anything but key byte 2" in narrowed.document().headline


def test_the_algorithm_can_be_named():
    rig = Rig(0, 1000)
    rig.leak(3, rig.before(10)[:, 0])
    result = evaluate(rig, algorithm="aes-decrypt")
    assert result.document().headline.startswith(
        "AES-128 decryption leaks at order 1: round 1, inverse S-box output 0, sample 3"
    )
    with pytest.raises(evelab.InputError, match="no algorithm 'rot13'"):
        evaluate(rig, algorithm="rot13")


def test_a_key_that_was_drawn_after_the_traces_is_not_recovered_from_repeated_inputs():
    rig = Rig(0, 6000, noise=0.2)
    rig.plaintext = rig.plaintext[rig.rng.permutation(6000) // 8]
    rig.leak(0, rig.plaintext)
    rig.key = rig.bytes()[0]

    class NearestTrace:
        def fit(self, traces, secret):
            self.traces, self.secret = traces, secret

        def log_proba(self, traces):
            nearest = (traces @ self.traces.T - 0.5 * np.square(self.traces).sum(axis=1)).argmax(axis=1)
            return special.log_softmax(np.eye(256)[self.secret[nearest]], axis=1)

    result = evaluate(rig, 0, ["share", NearestTrace()])
    assert result.verdict == "no-leak-found"
    assert max(row.perceived_information for row in result.results) < 0.2
    assert any("Inputs repeat" in note for note in result.notes)


def test_a_secret_that_is_not_uniform_tells_nothing_by_its_prior():
    """In row 0, the last round's transition is a function of one ciphertext byte, and takes only some values."""
    rig = seen(traces=12_000)
    rig.traces = np.rint(3000 + 200 * rig.traces).astype(np.int16)

    class Prior:
        def fit(self, traces, secret):
            self.log_prior = np.log((np.bincount(secret, minlength=256) + 0.01) / len(secret))

        def log_proba(self, traces):
            return np.tile(self.log_prior, (len(traces), 1))

    result = evaluate(rig, [0, 4], ["share", Prior()], target="last-round")
    assert result.verdict == "no-leak-found"
    assert max(row.perceived_information for row in result.results) < 0.01


def test_a_confidently_wrong_model_is_no_pass():
    rig = seen(samples=8)
    predictions = special.log_softmax(rig.rng.normal(0, 5, (800, 256)), axis=1)
    assert causes(evelab.score(predictions, rig.dataset(), 5, runs=10)) == {"wrong-model"}
    assert evelab.score(predictions / 1000, rig.dataset(), 5, runs=10).verdict == "no-leak-found"


def test_a_model_of_another_byte_is_no_pass():
    data = seen(samples=8).dataset()
    model, _ = train(data, evelab.ShareModel(), 2)
    assert evelab.evaluate(data, 2, [model], runs=10).verdict == "no-leak-found"
    result = evelab.evaluate(data, 3, [model], runs=10)
    assert "fitted on first-round byte 2" in result.doubts[0].reason


def test_score_passes_no_file_that_evaluate_would_not():
    useless, leaky, dead = np.zeros((800, 256)), Rig(0), Rig(0)
    leaky.leak_shares(leaky.before(10)[:, 5])
    dead.traces[:, 5:] = 0
    assert [evelab.score(useless, rig.dataset(), 0, runs=10).verdict for rig in (leaky, dead)] == [
        "leaks",
        "inconclusive",
    ]


@pytest.mark.parametrize(
    ("target", "reason"),
    [
        (lambda public, guess: aes.SBOX[public], "the same value under every guess"),
        (lambda public, guess: public ^ guess, "follows from the public byte's bits"),
    ],
)
def test_a_target_that_the_test_cannot_handle_is_no_pass(target, reason):
    result = evaluate(seen(), 5, target=target)
    assert (result.verdict, causes(result)) == ("inconclusive", {"untestable-target", "unconfirmed-key"})
    assert reason in result.doubts[0].reason
    assert (result.results[0].perceived_information or 0) < 0.01
    assert "untestable" in result.document().tables[3].rows[0]


def test_the_evidence_comes_first_and_quiet_rows_are_merged(capsys):
    from rich.console import Console

    rig = Rig(0)
    rig.add(10, np.outer(weight(rig.after(3)[:, 0]), np.ones(9)))
    show(evaluate(rig).document(), Console(width=200))
    shown = capsys.readouterr().out
    assert shown.startswith("LEAKS  AES-128 encryption leaks at order 1: round 3, S-box output 0, samples 10 to 18.")
    assert shown.index("S-box output 0 ") < shown.index("share")
    assert shown.count("first-round") == 1


def test_the_count_is_the_median_bytes_with_an_interval_and_the_whole_key_has_a_success_rate():
    rig = Rig(0, 6000, noise=3)
    rig.leak(0, rig.after(1))
    result = evaluate(rig, runs=300).to_dict()
    counts = sorted(row["traces_to_disclosure"] for row in result["results"])
    assert f"the median takes about {counts[8]} traces" in result["summary"]
    assert f"the hardest {counts[-1]}" in result["summary"]
    intervals = np.array([row["traces_to_disclosure_range"] for row in result["results"]])
    assert np.mean((intervals[:, 0] <= counts[8]) & (counts[8] <= intervals[:, 1])) >= 0.75
    whole = result["key_success_rate"]["share"]
    apart = np.prod([np.array(row["success_rate"])[np.array(whole["traces"]) - 1] for row in result["results"]], axis=0)
    np.testing.assert_allclose(whole["success_rate"], apart, atol=0.1)
    cpa = result["screen"][0]
    assert (cpa["key"], 60 < cpa["traces_needed"] < 500) == (rig.key.tobytes().hex(), True)


def test_a_stated_key_appears_only_as_far_as_it_was_recovered():
    rig = Rig(0)
    rig.leak(0, rig.after(1)[:, 0])
    result = evaluate(rig).to_dict()
    assert [row["true_key_byte"] for row in result["results"]] == [rig.key[0], *[None] * 15]
    assert rig.key.tobytes().hex() not in str(result)


def test_the_snr_table_holds_only_peaks_above_chance():
    rig = Rig(0)
    assert evelab.run_leakage(rig.dataset()).to_dict()["snr"] == []
    rig.leak(4, rig.after(1)[:, 9])
    assert [(row["name"][-1], row["peak_sample"]) for row in evelab.run_leakage(rig.dataset()).to_dict()["snr"]] == [
        ("9", 4)
    ]


def test_a_limit_that_cuts_the_search_is_named_and_no_weakest_leak_is_claimed(monkeypatch):
    whole = evelab.run_leakage(seen(samples=36).dataset()).to_dict()
    assert whole["weakest_correlation"].keys() == {"1", "2"}
    monkeypatch.setattr(reading, "MOST_VALUES", 40_000)
    monkeypatch.setattr(search, "MOST_TRACES", 3000)
    cut = evelab.run_leakage(seen(samples=36).dataset()).to_dict()
    assert cut["weakest_correlation"] == {}
    assert "past the first 3,000" in cut["not_tested"][0]
    assert any("3 at a time were summed" in limit for limit in cut["not_tested"])


class CountedReads(LazyRows):
    def __init__(self, traces):
        super().__init__(traces.shape, traces.dtype)
        self.traces, self.reads = traces, np.zeros(traces.shape, int)

    def read(self, rows, columns):
        self.reads[rows, columns] += 1
        return self.traces[rows, columns]


@pytest.mark.parametrize(("held", "samples"), [(True, 40), (False, 40), (False, 1500)])
def test_sixteen_bytes_read_the_traces_no_more_often_than_one(monkeypatch, held, samples):
    if not held:
        monkeypatch.setattr(capture, "HELD_BYTES", 0)
    rig = Rig(0, 1200, samples, noise=0.5)
    masks = rig.leak_shares(rig.after(1))
    reads = []
    for byte in (3, "all"):
        traces = CountedReads(rig.traces.astype(np.float32))
        data = evelab.Dataset(evelab.TraceSet(traces, rig.plaintext, rig.key, rig.ciphertext, masks))
        assert all(row.masks_used for row in evelab.evaluate(data, byte, runs=10).results)
        reads.append(traces.reads.max())
    assert reads[1] <= reads[0]
    assert reads[0] == 2 or not held  # once for the job, and once for the checksum
