import operator
import os
import signal
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from devices import Rig
from distributed import Client, LocalCluster, WorkerPlugin
from support import small_device

import evelab
from evelab.algorithms.aes import SBOX
from evelab.algorithms.aes.algorithm import Aes
from evelab.core.arrays import take_rows
from evelab.core.views import select_columns
from evelab.jobs.cluster import workers
from evelab.jobs.train import train
from evelab.preparation.modes import CTR
from evelab.traces.writing import write_ascad


@pytest.fixture(scope="module")
def address():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        yield cluster.scheduler_address


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("shared") / "device.h5"
    write_ascad(path, small_device(shares=1, noise=2.0), 2)
    return evelab.open_dataset(path)


def test_leakage_on_a_cluster_equals_one_process(address, data):
    here, there = (evelab.run_leakage(data, order=[1, 2], scheduler=scheduler) for scheduler in (None, address))
    assert here.verdict == "leaks"
    assert here.to_dict() == there.to_dict()


def killing_a_worker(address, marker):
    class Killer(WorkerPlugin):
        started = 0

        def transition(self, key, start, finish, **options):
            self.started += finish == "executing"
            if self.started == 4 and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)

    with Client(address) as client:
        client.register_plugin(Killer(), name=str(marker))


def test_cpa_equals_one_process_although_a_worker_is_killed_midway(address, data, tmp_path):
    killing_a_worker(address, tmp_path / "killed")
    there = evelab.run_cpa(data, scheduler=address)
    assert (tmp_path / "killed").exists()
    assert there.cpa.found[2]
    np.testing.assert_array_equal(there.cpa.peaks, evelab.run_cpa(data).cpa.peaks)


def test_evaluate_and_train_equal_one_process_although_a_worker_is_killed(address, tmp_path):
    write_ascad(tmp_path / "masked.h5", small_device(leaking_bytes=(1, 2), inputs=True, keys="variable"), None)
    data = evelab.open_dataset(tmp_path / "masked.h5")
    killing_a_worker(address, tmp_path / "killed")
    predictions, curves = [], []
    for scheduler in (address, None):
        curves.append([own.mean_rank for own in evelab.evaluate(data, [1, 2], runs=20, scheduler=scheduler).results])
        predictions.append(
            train(data, evelab.ShareModel(), [1, 2], scheduler=scheduler)[0].log_proba(data.attack.traces)
        )
    assert (tmp_path / "killed").exists()
    assert curves[0] == curves[1] and curves[0][0][-1] == 0
    np.testing.assert_array_equal(*predictions)


def without_times(entry):
    if isinstance(entry, dict):
        return {name: without_times(value) for name, value in entry.items() if "seconds" not in name}
    return list(map(without_times, entry)) if isinstance(entry, list) else entry


def refuse_to_run_here(*arguments, **options):
    raise AssertionError("the caller does the workers' work")


# Neighbouring stages go to different workers, and a leak in a later one must not hide the earlier.
LATER_LEAKS = {
    "nothing": lambda rig: None,
    "an inner round": lambda rig: rig.leak(20, rig.after(3)[:, :1]),
    "a distance, and shares": lambda rig: (
        rig.leak(25, rig.after(4)[:, :1] ^ rig.after(4)[:, 7:8]),
        rig.leak_shares(rig.after(1)[:, 5]),
    ),
}


@pytest.mark.parametrize("leak", LATER_LEAKS)
def test_the_workers_search_and_fit_and_find_what_one_machine_does(address, leak, monkeypatch):
    rig = Rig(0, 2500, 30)
    rig.leak(10, rig.plaintext[:, :4])
    LATER_LEAKS[leak](rig)
    here = evelab.evaluate(rig.dataset(), runs=10).to_dict()
    monkeypatch.setattr("evelab.search.scan.Scan.__init__", refuse_to_run_here)
    monkeypatch.setattr("evelab.models.templates.profile.Profile.__init__", refuse_to_run_here)
    monkeypatch.setattr("evelab.search.search.control_doubts", lambda capture: ())
    there = evelab.evaluate(rig.dataset(), runs=10, scheduler=address).to_dict()
    assert here["verdict"] == ("no-leak-found" if leak == "nothing" else "leaks")
    assert without_times(there) == without_times(here)


def test_a_users_target_comes_back_from_the_workers_as_itself(address):
    target = evelab.Target("own", 16, 256, lambda texts, part, guess: texts[:, part] ^ guess)
    things = [target, target.forms[0], Aes().target("last-round"), CTR]
    with workers(address) as (_, mapper):
        assert all(map(operator.is_, mapper(lambda thing: thing, things), things))


def test_a_target_that_cannot_be_sent_is_one_clear_error(address, data):
    lock = threading.Lock()
    target = evelab.Target(
        "locked",
        16,
        256,
        lambda texts, part, guess: lock and SBOX[texts[:, part] ^ guess],
        lambda keys, part: keys[:, part],
    )
    with pytest.raises(evelab.InputError, match="your code cannot be sent"):
        evelab.evaluate(data, target=target, scheduler=address)


def test_a_malformed_address_is_one_clear_error(data):
    with pytest.raises(evelab.InputError, match="cannot reach"):
        evelab.run_cpa(data, scheduler="carrier-pigeon://127.0.0.1")


@pytest.mark.parametrize("large", [False, True])
def test_a_worker_with_other_data_at_the_same_path_is_found_out(address, rng, tmp_path, monkeypatch, large):
    """The file changes once this machine has seen it, in one sample that no spot check reads."""
    np.save(path := tmp_path / "traces.npy", rng.integers(0, 99, (3000, 1000), np.int8))
    monkeypatch.setattr("evelab.jobs.shared_files.MOST_WHOLE_BYTES", 0 if large else 1 << 30)
    traces = select_columns(evelab.open_dataset(path).profiling.traces, slice(0, 500))
    work = partial(take_rows, traces)
    with workers(address) as (_, mapper):
        expected = mapper(work, [np.arange(3)])
        os.utime(path, (0, 0))  # a sound copy has another date
        np.testing.assert_array_equal(mapper(work, [np.arange(3)]), expected)
        np.load(path, "r+")[5, 0] += 1
        with pytest.raises(evelab.InputError, match="a worker has other data"):
            mapper(work, [np.arange(3)])


def test_work_fails_after_a_wait_once_no_worker_is_left(monkeypatch):
    monkeypatch.setattr("evelab.jobs.cluster.WAIT_SECONDS", 1)
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(n_workers=1, **settings) as cluster,
        Client(cluster) as client,
        pytest.raises(evelab.InputError, match="no worker for 1 seconds"),
        workers(cluster.scheduler_address) as (_, mapper),
    ):
        client.retire_workers(list(client.nthreads()), close_workers=True)
        mapper(abs, [1])


OWN_CIPHER = """import functools, os
import evelab
from cluster_tables import SBOX
CALLER = os.getpid()

@functools.cache
def table():
    return SBOX

def value(texts, part, guess):
    return table()[texts[:, part] ^ guess]

def faulty(texts, part, guess):
    assert os.getpid() == CALLER
    return value(texts, part, guess)

sound = evelab.Target("sound", 16, 256, value)
failing = evelab.Target("failing", 16, 256, faulty)
"""


def test_a_users_target_runs_on_workers_that_cannot_import_it(cli, address, data):
    Path("cluster_cipher.py").write_text(OWN_CIPHER)
    Path("cluster_tables.py").write_text("from evelab.algorithms.aes import SBOX")
    here, there = (evelab.run_cpa(data, 2, algorithm="cluster_cipher:sound", scheduler=one) for one in (None, address))
    assert any(there.cpa.found)
    np.testing.assert_allclose(there.cpa.peaks, here.cpa.peaks, atol=1e-5)
    with pytest.raises(evelab.InputError, match=r"AssertionError.*cluster_cipher.py, line 14"):
        evelab.run_cpa(data, 2, algorithm="cluster_cipher:failing", scheduler=address)
