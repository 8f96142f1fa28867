"""Keys a second, in the order of their likelihood, beside a loop of AES-NI in C that keeps no order."""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from common import header, measured_data, row

import evelab
from evelab.core.parallel import thread_count

SOURCE = measured_data().parent / "cases" / "key_trials.c"


def baseline(program):
    """One copy on each core, all at once."""
    copies = [subprocess.Popen([program], stdout=subprocess.PIPE) for _ in range(thread_count())]
    return sum(float(copy.communicate()[0]) for copy in copies)


def keys_a_second(algorithm, shape, bits, target="first-round"):
    scores = np.random.default_rng(0).normal(0, 3, shape)
    block = bytes(8 if algorithm == "des" else 16)
    evelab.enumerate_keys(scores, block, block, 16, algorithm=algorithm, target=target)
    started = time.perf_counter()
    assert evelab.enumerate_keys(scores, block, block, bits, algorithm=algorithm, target=target) is None
    return 2**bits / (time.perf_counter() - started)


with tempfile.TemporaryDirectory() as folder:
    program = Path(folder) / "key_trials"
    subprocess.run(["cc", "-O3", "-maes", SOURCE, "-o", program], check=True)
    header("cipher", "keys", "million a second", "C, AES-128", "ratio")
    for name, *arguments in [
        ("AES-128", "aes", (16, 256), 26),
        ("AES-128", "aes", (16, 256), 32),
        ("AES-128, from the last round key", "aes", (16, 256), 30, "last-round"),
        ("AES-192", "aes", (24, 256), 30),
        ("AES-256", "aes", (32, 256), 30),
        ("DES", "des", (8, 64), 30),
    ]:
        ours = keys_a_second(*arguments)
        theirs = baseline(program)
        row(name, f"2^{arguments[2]}", ours / 1e6, theirs / 1e6, ours / theirs)
