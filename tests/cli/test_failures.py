"""Interrupts, crashes, and machines in a bad state."""

import errno
import os
import resource
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numba
import numpy as np
import pytest

from evelab.core import simd
from evelab.core.files import replacing
from evelab.core.parallel import thread_count
from evelab.traces.formats.locations import Location

CONVERT_AND_SIGNAL = """
import os, sys, weakref
from evelab.cli import main, output

def progress(self, task, fraction, number=int(sys.argv.pop())):
    if task.startswith("Writing Attack"):
        victim = set()
        # Python drops what is raised in here.
        watcher = weakref.ref(victim, lambda _: [os.kill(os.getpid(), number), [0 for _ in range(9999)]])
        del victim

output.Output.progress = progress
main()
"""


@pytest.fixture
def zipped(cli, rng):
    np.save("traces.npy", rng.normal(size=(50, 20)))
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.write("traces.npy")
    Path("temporary").mkdir()
    Path("out.h5").write_text("old")
    return sorted(Path().rglob("*"))


def convert_and_signal(number):
    command = [sys.executable, "-c", CONVERT_AND_SIGNAL, "convert", "set.zip", "out.h5", "--force", str(int(number))]
    return subprocess.run(
        command,
        env=os.environ | {"TMPDIR": str(Path("temporary").resolve())},
        capture_output=True,
        text=True,
        preexec_fn=lambda: [signal.signal(ignored, signal.SIG_DFL) for ignored in (signal.SIGINT, signal.SIGHUP)],
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_inside_a_callback_exits_130_and_leaves_nothing(zipped, number):
    done = convert_and_signal(number)
    assert (done.returncode, done.stderr.split(".")[0]) == (130, "Interrupted")
    assert (sorted(Path().rglob("*")), Path("out.h5").read_text()) == (zipped, "old")


def test_a_later_run_clears_the_files_of_a_killed_one_but_not_of_a_live_one(cli, zipped, monkeypatch):
    assert convert_and_signal(signal.SIGKILL).returncode == -signal.SIGKILL
    assert len(list(Path().rglob("*.partial"))) == 2
    monkeypatch.setattr("tempfile.tempdir", str(Path("temporary").resolve()))
    with replacing(Path("out.h5")) as live:
        live.write_text("new")
        cli("convert", "traces.npy", "other.h5")
    assert sorted(Path().rglob("*")) == sorted([*zipped, Path("other.h5")])


def test_a_failure_leaves_no_new_folder(tmp_path):
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "a/b/file") as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_crash_is_not_taken_for_a_leak(cli, zipped, monkeypatch):
    monkeypatch.setattr("evelab.api.evaluate", lambda *arguments, **options: 1 / 0)
    assert "ZeroDivisionError" in cli.run("evaluate", "traces.npy", "--fail-on-leak", status=70).stderr


def test_a_closed_pipe_is_not_taken_for_a_leak(cli):
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run([sys.executable, "-m", "evelab", "fetch"], stdout=writer, stderr=writer).returncode == 2
    os.close(writer)


def test_a_full_disk_is_not_a_damaged_zip(cli, zipped, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("zipfile.ZipFile.extractall", full)
    assert "the disk is full" in cli.error("info", "set.zip")


@pytest.mark.parametrize(
    ("command", "room"),
    [
        (["simulate", "--profiling", "999", "--attack", "0"], 300_000),
        (["simulate", "--profiling", "20", "--attack", "0", "--samples", "40"], 3000),
        (["convert", "traces.npy"], 8000),
    ],
)
def test_a_write_that_finds_no_room_is_one_error_and_leaves_nothing(zipped, command, room):
    done = subprocess.run(
        [sys.executable, "-m", "evelab", *command, "out.h5", "--force"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert (done.returncode, done.stderr) == (2, "Error: [Errno 27] File too large: 'out.h5'\n")
    assert (sorted(Path().rglob("*")), Path("out.h5").read_text()) == (zipped, "old")


@pytest.mark.parametrize("limit", ["", "0", "-1", "many"])
def test_a_limit_on_threads_that_is_no_count_is_ignored(monkeypatch, limit):
    cores = thread_count()
    monkeypatch.setenv("NUMBA_NUM_THREADS", limit)
    assert thread_count() >= cores
    if limit in ("", "0"):  # numba warns of the one, and fails on the other
        subprocess.run([sys.executable, "-W", "error", "-c", "import evelab, numba"], check=True)


def test_a_kernel_runs_where_it_cannot_be_cached(monkeypatch):
    def read_only(*arguments, **options):
        raise PermissionError

    def doubled(value):
        return 2 * value

    monkeypatch.setattr("tempfile.TemporaryFile", read_only)
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(cache=True)(doubled)
    assert simd.kernel(doubled)(21) == 42


def test_redirected_output_is_utf_8_under_any_code_page(tmp_path):
    environment = os.environ | {"PYTHONIOENCODING": "cp1251", "EVELAB_CACHE": str(tmp_path)}
    done = subprocess.run([sys.executable, "-m", "evelab", "fetch"], env=environment, capture_output=True, check=True)
    assert "×" in done.stdout.decode()


def test_an_array_keeps_its_slashes_where_paths_turn_them_around(tmp_path, monkeypatch):
    (file := tmp_path / "capture.h5").touch()
    with monkeypatch.context() as windows:
        windows.setattr(os, "sep", "\\")
        location = Location.parse(rf"{file}:group\array[2:4]")
    assert location == Location(file, "group/array", slice(2, 4))
