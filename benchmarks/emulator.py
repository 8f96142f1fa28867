"""`evelab firmware`: its speed beside unicorn, its memory, and its false alarms.

python emulator.py [speed|memory|alarms ...]
"""

import sys
from pathlib import Path

import unicorn
from common import evelab as run_command
from common import fastest, header, row

import evelab
from evelab.firmware.inputs import draw_inputs

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from emulation import BUILT, Oracle, emulator_of

MILLION = 1_000_000
UNICORN_RUNS = 300


def permuting(rounds):
    return f"permute(key[48]*2, random[48], {rounds})"


def command(cpu, call, *options):
    return run_command("firmware", BUILT / f"c-{cpu}-O2.elf", "--call", call, *options)


def unicorn_seconds(cpu, call):
    """Of one run, with a Python hook on every instruction that does nothing."""
    emulator = emulator_of(BUILT / f"c-{cpu}-O2.elf", call)
    oracle = Oracle(emulator)
    oracle.cpu.hook_add(unicorn.UC_HOOK_CODE, lambda *_: None)
    inputs = draw_inputs(emulator.buffers, [0])
    (seconds,) = fastest(lambda: [oracle.buffers_after(inputs, 0) for _ in range(UNICORN_RUNS)])
    return seconds / UNICORN_RUNS


def speed():
    header("a million runs", "instructions", "the whole command (s)", "unicorn (s)", "times as fast")
    for cpu, rounds in (("m4", 5), ("rv32", 4), ("m0", 3)):
        call = permuting(rounds)
        runs = [command(cpu, call, "--traces", MILLION) for _ in range(4)]
        ours = min(run.seconds for run in runs)
        theirs = MILLION * unicorn_seconds(cpu, call)
        row(cpu, runs[0].result["instructions"], ours, round(theirs), round(theirs / ours))


def memory():
    header("instructions", "runs", "seconds", "peak GB")
    for rounds, options in (
        (5, ["--traces", 10**5]),
        (5, ["--traces", 10**7]),
        (8200, []),
        (8200, ["--traces", 20_000]),
    ):
        run = command("m4", permuting(rounds), *options)
        row(run.result["instructions"], run.result["runs"], run.seconds, run.peak_gb)


def alarms():
    gadget = "(out[16], key[4]*2, random[16], plaintext[4])"
    sound = [
        *(
            (BUILT / f"gadgets-{cpu}.elf", name + gadget, {})
            for cpu in ("m4", "rv32")
            for name in ("sound", "random_delay")
        ),
        ("example", "and_kept_apart(out[8], key[8]*2, random[8])", {}),
        (BUILT / "gadgets-m4.elf", "pads(ciphertext[4], key[4]*2, random[16], plaintext[4])", {}),
        (BUILT / "gadgets-m4.elf", "three_shares(out[16], key[4]*3, random[16])", {"order": 2}),
        (
            BUILT / "c-m4-O2.elf",
            "shuffled_layer(out[32], key[16]*2, plaintext[16])",
            {"random": "random_byte", "timing_only": True},
        ),
    ]
    header("sound function", "commands", "leaks", "inconclusive")
    for number, (elf, call, options) in enumerate(sound):
        verdicts = [evelab.run_firmware(elf, call, seed=125 * number + seed, **options).verdict for seed in range(125)]
        row(call.partition("(")[0], len(verdicts), verdicts.count("leaks"), verdicts.count("inconclusive"))


if __name__ == "__main__":
    for name in sys.argv[1:] or ["speed", "memory", "alarms"]:
        {"speed": speed, "memory": memory, "alarms": alarms}[name]()
