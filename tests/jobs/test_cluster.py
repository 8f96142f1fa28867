import os
import signal

import numpy as np
import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from support import small_device

import evelab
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


def test_cpa_equals_one_process_although_a_worker_is_killed_midway(address, data, tmp_path):
    marker = tmp_path / "killed"

    class Killer(WorkerPlugin):
        started = 0

        def transition(self, key, start, finish, **options):
            self.started += finish == "executing"
            if self.started == 4 and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)

    with Client(address) as client:
        client.register_plugin(Killer())
        there = evelab.run_cpa(data, scheduler=address)
    assert marker.exists()
    assert there.cpa.found[2]
    np.testing.assert_array_equal(there.cpa.peaks, evelab.run_cpa(data).cpa.peaks)


def test_a_malformed_address_is_one_clear_error(data):
    with pytest.raises(evelab.InputError, match="cannot reach"):
        evelab.run_cpa(data, scheduler="carrier-pigeon://127.0.0.1")
