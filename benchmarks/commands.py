"""The time of every command and of every public function, on a small, a large and a measured input.

    python commands.py [NAME ...]

A name picks rows: `cpa` is a command, `"cipher train"` too, and `evelab.cpa` a function. `commands` and `functions`
pick a whole table. A command compiles its kernels at its first run ever, so run the script twice after a change.
The measured column needs EVELAB_TEST_DATA.
"""

import os
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from common import evelab as run_command
from common import header, measured_data, row

import evelab
from evelab import cipher
from evelab.algorithms.aes import encrypt
from evelab.core.progress import working_seconds


@dataclass
class Inputs:
    """A masked device that leaks byte 2, and what is made of it. Each is made when a row first needs it."""

    name: str
    folder: Path
    traces: int = 0
    samples: int = 0
    bits: int = 0
    """Of the cipher game."""
    search_bits: int = 16

    @property
    def device(self):
        return evelab.Device(self.traces * 5 // 6, self.traces // 6, self.samples, noise=0.5)

    @property
    def simulation(self):
        device = self.device
        return ["--profiling", device.profiling, "--attack", device.attack, "--samples", self.samples, "--noise", 0.5]

    def made(self, suffix, command, *arguments):
        path = self.folder / f"{self.name}{suffix}"
        run_command(*command.split(), *arguments, path)
        return path

    @cached_property
    def file(self):
        return self.made(".h5", "simulate", *self.simulation) if self.traces else measured_data() / "two-share.h5"

    @cached_property
    def model(self):
        return self.made(".safetensors", "train", self.file, "--out")

    @cached_property
    def predictions(self):
        return self.made(".npy", "predict", self.model, self.file, "--out")

    @cached_property
    def cipher_file(self):
        self.game.save(path := self.folder / f"{self.name}-cipher.safetensors")
        return path

    @cached_property
    def game(self):
        return cipher.train(bits=self.bits, eve_resets=0)

    @cached_property
    def data(self):
        return evelab.open_dataset(self.file)

    @cached_property
    def arrays(self):
        """The profiling traces in memory, and their labels."""
        return np.array(self.data.profiling.traces), self.data.profiling.labels[:, 0]

    @property
    def grouped(self):
        traces, labels = self.arrays
        return traces, labels & 1

    @property
    def scores(self):
        """Under which the key of zeros is far down the list."""
        return np.random.default_rng(0).normal(size=(16, 256))


def searched(given):
    block = np.zeros(16, np.uint8)
    return partial(evelab.enumerate_keys, given.scores, block, encrypt(block, block), given.search_bits)


def accumulated(kind, result, *arrays):
    return lambda: getattr(kind().update(*arrays), result)()


EXAMPLE_CALL = "and_in_order(out[8], key[8]*2, random[8])"

COMMANDS = {
    "demo": lambda given: [],
    "plan": lambda given: ["inputs.npz", "--traces", 10 * given.traces],
    "evaluate": lambda given: [given.file],
    "train": lambda given: [given.file, "--out", "model.safetensors"],
    "attack": lambda given: [given.model, given.file],
    "predict": lambda given: [given.model, given.file, "--out", "predictions.npy"],
    "score": lambda given: [given.predictions, given.file],
    "harden": lambda given: [given.file, "--byte", 2],
    "firmware": lambda given: ["example", "--call", EXAMPLE_CALL, "--traces", 100 * given.traces],
    "leakage": lambda given: [given.file],
    "cpa": lambda given: [given.file],
    "info": lambda given: [given.file],
    "plot": lambda given: [given.file],
    "convert": lambda given: [given.file, "converted.h5"],
    "simulate": lambda given: ["simulated.h5", *given.simulation],
    "fetch": lambda given: [],
    "cipher train": lambda given: ["--bits", given.bits],
    "cipher audit": lambda given: [given.cipher_file],
    "cipher send": lambda given: [given.cipher_file, "Attack at dawn"],
}
"""For each, its arguments."""

FUNCTIONS = {
    "evelab.attack": lambda given: partial(evelab.attack, given.model, given.data),
    "evelab.cipher_report": lambda given: partial(evelab.cipher_report, given.game),
    "evelab.cpa": lambda given: partial(evelab.cpa, given.arrays[0], given.data.profiling.plaintext),
    "evelab.enumerate_keys": searched,
    "evelab.evaluate": lambda given: partial(evelab.evaluate, given.data),
    "evelab.harden": lambda given: partial(evelab.harden, given.data, 2),
    "evelab.key_rank": lambda given: partial(evelab.key_rank, given.scores, np.zeros(16, np.uint8)),
    "evelab.load_model": lambda given: partial(evelab.load_model, given.model),
    "evelab.Network": lambda given: partial(evelab.Network("mlp-small", evelab.Training(epochs=5)).fit, *given.arrays),
    "evelab.open_dataset": lambda given: partial(evelab.open_dataset, given.file),
    "evelab.plan": lambda given: partial(evelab.plan, 10 * given.traces),
    "evelab.plot": lambda given: partial(evelab.plot, given.data),
    "evelab.run_cpa": lambda given: partial(evelab.run_cpa, given.data),
    "evelab.run_firmware": lambda given: partial(
        evelab.run_firmware, "example", EXAMPLE_CALL, traces=100 * given.traces
    ),
    "evelab.run_leakage": lambda given: partial(evelab.run_leakage, given.data),
    "evelab.score": lambda given: partial(evelab.score, np.load(given.predictions), given.data),
    "evelab.ShareModel": lambda given: partial(evelab.ShareModel().fit, *given.arrays, given.data.profiling.masks),
    "evelab.simulate": lambda given: lambda: np.asarray(evelab.simulate(given.device).profiling.traces),
    "evelab.snr": lambda given: partial(evelab.snr, *given.arrays),
    "evelab.SnrAccumulator": lambda given: accumulated(evelab.SnrAccumulator, "snr", *given.arrays),
    "evelab.TemplateModel": lambda given: partial(evelab.TemplateModel().fit, *given.arrays),
    "evelab.ttest": lambda given: partial(evelab.ttest, *given.grouped),
    "evelab.ttest_pairs": lambda given: partial(evelab.ttest_pairs, *given.grouped),
    "evelab.TTestAccumulator": lambda given: accumulated(evelab.TTestAccumulator, "t", *given.grouped),
    "evelab.cipher.audit": lambda given: partial(cipher.audit, given.game.cipher),
    "evelab.cipher.load": lambda given: partial(cipher.load, given.cipher_file),
    "evelab.cipher.send": lambda given: partial(cipher.send, given.game.cipher, "Attack at dawn"),
    "evelab.cipher.train": lambda given: partial(cipher.train, bits=given.bits),
    "evelab.cipher.train_many": lambda given: partial(cipher.train_many, 2, bits=given.bits, eve_resets=0),
}
"""For each, the call that is timed. A model is fitted, and an accumulator is updated and read."""

WITHOUT_INPUT = ("demo", "fetch", "key_rank")
WITHOUT_TRACES = ("plan", "simulate", "enumerate_keys", "cipher", "firmware", "run_firmware")


def applies(name, given):
    name = name.removeprefix("evelab.")
    if name in WITHOUT_INPUT:
        return given.name == "small"
    return given.name != "measured" or ("EVELAB_TEST_DATA" in os.environ and not name.startswith(WITHOUT_TRACES))


def command_cell(name, given):
    run = run_command(*name.split(), *COMMANDS[name](given))
    return f"{run.seconds:.2f} s, {run.peak_gb:.2f} GB"


def function_cell(name, given):
    call = FUNCTIONS[name](given)
    started = working_seconds()
    call()
    return f"{working_seconds() - started:.3g} s"


def main(names):
    tables = {"commands": (COMMANDS, command_cell), "functions": (FUNCTIONS, function_cell)}
    if unknown := set(names) - {*tables, *COMMANDS, *FUNCTIONS}:
        sys.exit(f"there is no row {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as folder:
        inputs = [
            Inputs("small", Path(folder), traces=3000, samples=100, bits=8),
            Inputs("large", Path(folder), traces=60_000, samples=700, bits=16, search_bits=28),
            Inputs("measured", Path(folder)),
        ]
        for title, (rows, cell) in tables.items():
            if chosen := [name for name in rows if not names or name in names or title in names]:
                header(title, "3,000 x 100, or 8 bits", "60,000 x 700, or 16 bits", "two-share.h5")
            for name in chosen:
                row(name, *(cell(name, given) if applies(name, given) else "" for given in inputs))


if __name__ == "__main__":
    main(sys.argv[1:])
