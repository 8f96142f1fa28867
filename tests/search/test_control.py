"""A pass needs a capture that could have shown a leak."""

import json

import numpy as np
import pytest
from devices import Rig, unprotected, weight
from typer.testing import CliRunner

import evelab
from evelab.cli import app


def quiet(seed=0):
    return Rig(seed, 1000, 8)


def causes(rig, **options):
    return [doubt.cause for doubt in evelab.run_leakage(rig.dataset(), **options).doubts]


def test_an_unplugged_probe_gets_no_pass():
    assert causes(quiet()) == ["no-control"]
    assert evelab.evaluate(quiet().dataset(), runs=1).verdict == "inconclusive"


SIGHTS = {
    "a ciphertext byte": lambda rig: rig.leak(2, rig.ciphertext[:, 9]),
    "the whole plaintext, faintly": lambda rig: rig.add(2, 0.06 * weight(rig.plaintext).sum(axis=1)),
    "a bus": lambda rig: rig.leak(2, rig.plaintext[:, 4] ^ rig.plaintext[:, 5]),
    "a register": lambda rig: rig.leak(2, (rig.plaintext ^ np.roll(rig.ciphertext, 1, axis=0))[:, 4]),
}


@pytest.mark.parametrize("name", SIGHTS)
def test_a_text_that_leaks_is_a_control(name):
    rig = quiet()
    SIGHTS[name](rig)
    assert causes(rig) == []


def test_also_outside_the_window():
    rig = quiet()
    rig.show_texts()
    assert causes(rig, window=(0, 8)) == []


def test_a_recorded_mask_that_leaks_is_a_control():
    rig = quiet()
    rig.recorded["masks"] = rig.bytes(2)
    rig.traces = np.column_stack([rig.traces, weight(rig.recorded["masks"][:, 1]) + rig.traces[:, 0]])
    assert causes(rig, window=(0, 8)) == []


def test_a_drift_beside_a_counter_is_no_control():
    rig = Rig(0, 3000, 8)
    rig.plaintext[:, 0] = np.arange(rig.count)
    rig.add(0, np.cumsum(rig.rng.normal(size=rig.traces.shape), axis=0))
    assert "no-control" in causes(rig)


@pytest.mark.parametrize("attack_from", [None, 1500])
def test_a_probe_that_falls_off_gets_no_pass_even_with_a_control(attack_from):
    rig = Rig(0, 2000, 8)
    rig.traces[:1500, :4] += weight(rig.plaintext[:1500, :4]) - 4
    rig.attack_from = attack_from
    (doubt,) = evelab.run_leakage(rig.dataset(), control=unprotected(rig)).doubts
    assert "not in about the traces 1,500 to 1,999" in doubt.reason


def test_bare_groups_need_none():
    rig = quiet()
    result = evelab.run_leakage(evelab.Dataset(evelab.TraceSet(rig.traces)), rig.rng.integers(0, 2, rig.count))
    assert (result.verdict, result.to_dict()["scope"]) == ("no-leak-found", "groups")


def test_one_text_confirms_no_key():
    rig = quiet()
    rig.show_texts()
    rig.recorded["ciphertext"] = None
    assert causes(rig) == ["unconfirmed-key"]


def test_a_control_that_leaks_under_the_same_key_answers_both():
    rig = quiet()
    rig.recorded["ciphertext"] = None
    control = unprotected(rig)
    assert causes(rig, control=control) == []


@pytest.mark.parametrize(("leaking", "left"), [(16, []), (2, ["unconfirmed-key"])])
def test_a_control_with_only_plaintexts_confirms_the_bytes_that_leak_in_it(leaking, left):
    rig = quiet()
    rig.recorded["ciphertext"] = None
    other = Rig(1, 600, 16)
    other.key = rig.key
    other.leak(0, other.after(1)[:, :leaking])
    other.recorded = {"ciphertext": None, "key": None}
    assert causes(rig, control=other.dataset()) == left


def test_a_control_under_another_key_confirms_no_key():
    rig = quiet()
    rig.recorded["ciphertext"] = None
    assert causes(rig, control=unprotected(quiet(1))) == ["unconfirmed-key"]


def test_a_control_that_does_not_leak_answers_nothing():
    other = quiet(1)
    other.show_texts()
    result = evelab.run_leakage(quiet().dataset(), control=other.dataset())
    assert result.verdict == "inconclusive"
    assert "shows no leak either" in result.to_dict()["summary"]


@pytest.mark.parametrize("command", ["evaluate", "leakage"])
def test_the_command_takes_a_control(command, tmp_path):
    rig = quiet()
    for name, data in (("device", rig.dataset()), ("control", unprotected(rig))):
        np.savez(tmp_path / name, traces=data.profiling.traces, **data.profiling.fields)
    paths = [tmp_path / "device.npz", "--control", tmp_path / "control.npz", "--out", tmp_path / "report"]
    result = CliRunner().invoke(app, [command, *map(str, paths), "--json", "--fail-on-leak"])
    assert result.exit_code == 0
    assert "the control, control.npz, which leaks" in json.loads(result.stdout)["tested"]
