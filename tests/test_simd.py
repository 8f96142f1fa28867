import subprocess
import sys

PROGRAM = """
import sys
import numpy as np
from evelab.core.simd import kernel

def scaling(factor):
    @kernel
    def scaled(values):
        return values[0] * factor
    return scaled

for factor in map(int, sys.argv[1:]):
    print(scaling(factor)(np.ones(1)))
"""


def test_closures_that_different_processes_cached_stay_apart(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, tmp_path / "program.py"]
    for process in [subprocess.Popen([*command, factor], stdout=subprocess.DEVNULL) for factor in "23"]:
        assert process.wait() == 0
    assert subprocess.check_output([*command, "2", "3"], text=True).split() == ["2.0", "3.0"]


ACCOUNTED = """
import sys, time
import numpy as np
from evelab.core import progress, simd

@simd.kernel
def summed(values):
    return simd.total(simd.load(values, 0, 4))

assert "numba" not in sys.modules
told = []
progress.COMPILER.watcher = told.append
wall, working = time.perf_counter(), progress.working_seconds()
assert summed(np.ones(4)) == 4
assert progress.working_seconds() - working < (time.perf_counter() - wall) / 2
print(told[:1], told[-1:])
"""


def test_numba_starts_with_the_first_call_which_is_announced_once_and_not_counted(tmp_path):
    (tmp_path / "program.py").write_text(ACCOUNTED)
    runs = [subprocess.check_output([sys.executable, tmp_path / "program.py"], text=True).strip() for _ in range(2)]
    assert runs == ["[True] [False]", "[] []"]
