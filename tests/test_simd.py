import os
import subprocess
import sys

import numpy as np
import pytest

from evelab.core.simd import aligned_array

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


CALLEE = """
import numpy as np
from evelab.core.simd import kernel

@kernel
def filled():
    return np.full(1, {constant})
"""
CALLERS = """
import sys
from callee import filled
from evelab.core.simd import kernel

@kernel
def older():
    return filled()

@kernel
def newer():
    return filled()

for name in sys.argv[1:]:
    print(globals()[name]())
"""


def test_a_callee_that_is_compiled_anew_stays_apart_from_its_copy_in_a_cached_caller(tmp_path):
    def run(*kernels):
        return subprocess.check_output([sys.executable, tmp_path / "program.py", *kernels], text=True).split()

    (tmp_path / "program.py").write_text(CALLERS)
    (tmp_path / "callee.py").write_text(CALLEE.format(constant=1.5))
    assert run("older") == ["[1.5]"]
    (tmp_path / "callee.py").write_text(CALLEE.format(constant=2))
    assert run("newer") == ["[2]"]
    assert run("older", "filled", "newer") == ["[1.5]", "[2]", "[2]"]


NEIGHBOUR = """
import sys
import numba
from evelab.core import simd

if sys.argv[1:]:
    simd.aligned_zeros.py_func  # starts our side of numba

@numba.njit
def theirs(value):
    return value + 1

theirs(1)
print(theirs.overloads[theirs.signatures[0]].fndesc.mangled_name)
"""


def test_other_users_of_numba_keep_their_symbols():
    alone = subprocess.check_output([sys.executable, "-c", NEIGHBOUR])
    assert subprocess.check_output([sys.executable, "-c", NEIGHBOUR, "beside evelab"]) == alone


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


SBOXES = """
import numpy as np
from evelab.algorithms.aes import SBOX
from evelab.core.simd import aes_sbox, kernel, load, store

@kernel
def substitute(values):
    store(values, 0, aes_sbox(load(values, 0, 256), SBOX))

values = np.arange(256, dtype=np.uint8)
substitute(values)
print(np.array_equal(values, SBOX))
"""


@pytest.mark.parametrize("features", [{}, {"NUMBA_CPU_NAME": "generic"}], ids=["this processor", "no instruction"])
def test_the_sbox_of_a_vector_is_that_of_each_lane(tmp_path, features):
    (tmp_path / "program.py").write_text(SBOXES)
    command = [sys.executable, tmp_path / "program.py"]
    assert subprocess.check_output(command, env=os.environ | features, text=True).split() == ["True"]


@pytest.mark.parametrize("dtype", ["int8", "uint16", "float64"])
@pytest.mark.parametrize("shape", [(1,), (3, 70), (300, 1000)])
def test_an_aligned_array_holds_zeros_from_the_start_of_a_cache_line(shape, dtype):
    array = aligned_array(shape, dtype)
    np.testing.assert_array_equal(array, np.zeros(shape, dtype), strict=True)
    assert array.ctypes.data % 64 == 0
