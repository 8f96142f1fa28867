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
