"""One answer to whether keys vary, and what follows from it."""

import numpy as np
import pytest
from devices import ODD_LEAKS, ORDINARY_LEAKS, Rig, weight
from support import searched

import evelab
from evelab.preparation.design import Design

KEY_SCHEDULE = "leaks of the key schedule, which need keys that vary"


def with_keys(count, seed=0, **options):
    rig = Rig(seed, **{"traces": 3000, "samples": 12} | options)
    rig.key = rig.bytes()[rig.rng.integers(0, count, rig.count)]
    rig.show_texts()
    return rig


@pytest.mark.parametrize(
    ("numbers", "vary"),
    [
        (np.zeros(4000), False),
        (np.arange(4000) % 2, False),
        (np.arange(4000) % 15, False),
        (np.arange(4000) % 16, True),
        (np.maximum(np.arange(4000), 3980), False),
        (np.maximum(np.arange(4000), 3400), True),
        (np.maximum(np.arange(400), 300), True),
    ],
)
def test_keys_vary_where_enough_traces_have_one_of_many(numbers, vary):
    assert Design.of_rows(len(numbers), None, numbers.astype(np.uint16)[:, None]).keys_vary == vary


@pytest.mark.parametrize(("keys", "tested"), [(4, False), (50, True)])
def test_a_pass_says_truly_whether_it_tested_the_key_schedule(keys, tested):
    result = evelab.run_leakage(with_keys(keys).dataset())
    assert (result.verdict, KEY_SCHEDULE not in result.not_tested) == ("no-leak-found", tested)
    rig = with_keys(keys)
    rig.leak(5, rig.round_keys[3][:, 7])
    found = searched(rig.dataset()).findings
    assert (found[0].variable, found[0].round) == (("round key byte 7", 3) if tested else ("the key", None))


@pytest.mark.parametrize("keys", [20, 50])
def test_keys_that_were_each_captured_at_another_level_pass(keys):
    rig = Rig(1, 3000, 12)
    which = np.arange(3000) * keys // 3000
    rig.key = rig.bytes()[which]
    rig.add(0, rig.rng.normal(0, 2, (keys, 12))[which] + weight(rig.plaintext[:, :12]))
    assert evelab.run_leakage(rig.dataset()).verdict == "no-leak-found"


def zeros_then_random(rig):
    return np.where(np.arange(rig.count)[:, None] < 3000, 0, rig.bytes())


def mostly_one(rig):
    return np.where(rig.rng.random((rig.count, 1)) < 0.7, rig.key, rig.bytes())


def few_ones(rig):
    return rig.bytes() & rig.bytes() & rig.bytes()


def counter(rig):
    keys = np.tile(rig.key, (rig.count, 1))
    keys[:, 14], keys[:, 15] = np.divmod(np.arange(rig.count), 256)
    return keys


@pytest.mark.parametrize(
    ("keys", "leak", "gain"),
    [
        (zeros_then_random, "weights", 2),
        (mostly_one, "tables everywhere", 2),
        (few_ones, "saturation", 1),
        (few_ones, "a table", 2),
        (counter, "a running sum", 7),
    ],
)
def test_keys_that_vary_but_not_at_random_make_no_leak_of_the_text_a_leak_of_the_key(keys, leak, gain):
    rig = Rig(2, samples=32)
    rig.key = keys(rig)
    (ORDINARY_LEAKS | ODD_LEAKS)[leak](rig, gain)
    assert evelab.evaluate(rig.dataset(), runs=1).verdict != "leaks"


@pytest.mark.parametrize("keys", [zeros_then_random, mostly_one, few_ones, counter])
def test_under_such_keys_a_leak_is_still_found(keys):
    rig = Rig(2, samples=32)
    rig.key = keys(rig)
    rig.leak(3, rig.after(1)[:, 15])
    rig.add(9, weight(rig.before(1)).sum(axis=1))
    found = [finding.variable for finding in searched(rig.dataset()).findings]
    assert "S-box output 15" in found
    assert keys is counter or "S-box input 0 to 15" in found


@pytest.mark.parametrize(("leak", "verdict"), [("text", "no-leak-found"), ("input", "leaks"), ("output", "leaks")])
def test_key_bytes_that_stay_while_others_vary_are_under_one_key(leak, verdict):
    rig = Rig(0, 3000, 32)
    rig.key = np.where(np.arange(16) < 8, rig.key, rig.bytes())
    if leak == "text":
        rig.leak_shares(rig.plaintext[:, :8], 0, 16)
    else:
        rig.leak(0, (rig.before(1) if leak == "input" else rig.after(1))[:, :8])
    rig.show_texts()
    assert evelab.run_leakage(rig.dataset()).verdict == verdict


@pytest.mark.parametrize("keys", [20, 128])
def test_any_function_of_a_value_is_found_under_a_few_dozen_keys(keys):
    rig = with_keys(keys, traces=2000)
    rig.add(5, rig.rng.normal(size=256)[rig.after(1)[:, 0]])
    assert searched(rig.dataset()).findings
