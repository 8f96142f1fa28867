"""From a firmware file to the lines that leak."""

from collections.abc import Iterator, Sequence
from functools import partial
from os import PathLike
from pathlib import Path

from evelab.core.errors import InputError, require_at_least
from evelab.core.extras import require_firmware
from evelab.core.files import check_output, check_replaceable, whole_digest
from evelab.core.progress import Progress, silent
from evelab.evidence.verdict import Evidence, decide
from evelab.firmware import checks, power_traces
from evelab.firmware.binary.debugging import DebugInfo
from evelab.firmware.binary.elf import Firmware
from evelab.firmware.calls import Buffer, parse_calls
from evelab.firmware.comparisons import ordinary_comparison
from evelab.firmware.coverage import never_ran
from evelab.firmware.emulator import Emulator
from evelab.firmware.listings import MOST_LISTED, listings
from evelab.firmware.public import Public
from evelab.firmware.results import FirmwareRun, LeakingLine, SavedTraces, by_line
from evelab.firmware.stand_ins import stand_ins
from evelab.firmware.survey import MOST_CIPHERTEXT_BYTES
from evelab.firmware.testing import Tests
from evelab.traces.dataset import MOST_FIELD_BYTES

FEWEST_TRACES = 1000
MOST_TRACES = 10**8
MOST_NOISE = 10**6
SAVED_TRACES = 10_000
WRITER = "firmware"
EXAMPLE = Path(__file__).parent.parent / "firmware" / "example" / "example.elf"


def run_firmware(
    elf: str | PathLike[str],
    call: str,
    *,
    setup: str | Sequence[str] = (),
    random: str | int | Sequence[str | int] = (),
    constant: str | Sequence[str] = (),
    memory: str | Sequence[str] = (),
    timing_only: bool = False,
    order: int = 1,
    traces: int | None = None,
    max_instructions: int = 30_000_000,
    save_traces: str | PathLike[str] | None = None,
    noise: float = 1.0,
    force: bool = False,
    seed: int = 0,
    progress: Progress = silent,
) -> FirmwareRun:
    """Emulate one function of a firmware for Cortex-M0 to M4 or RV32IMC, and name the lines that depend on the key.

    It needs the extra `firmware`. The arguments are written as those of [the command](firmware.md).

    Args:
        elf: the linked file, best built with `-g`. `example` is that of [the tutorial](tutorial-firmware.md).
        call: such as `encrypt(ciphertext[16], plaintext[16], key[16]*2)`.
        setup: calls that run before each call, and are not traced.
        random: registers, by their addresses, and functions that yield random words.
        constant: such as `0x50060804=1` for a register that always reads so, or `printf=0` for a function.
        memory: further RAM, as `START:STOP`.
        timing_only: test only branches, addresses and divisions.
        order: 2 also tests pairs.
        traces: how many runs. By default 107,520, and fewer for a long function.
        max_instructions: after so many, a call counts as endless.
        save_traces: an HDF5 file for `traces` emulated traces, by default 10,000.
        noise: the standard deviation of their noise, in flipped bits.
        force: let that file replace one that this function did not write.
    """
    require_firmware()
    setup, generators, constant, memory = map(_several, (setup, random, constant, memory))
    _check_options(timing_only, order, traces, max_instructions, noise, seed, saves=save_traces is not None)
    calls, buffers = parse_calls([*setup, call])
    _check_buffers(buffers, saves=save_traces is not None)
    path = EXAMPLE if str(elf) == "example" and not Path(elf).is_file() else Path(elf)
    if save_traces is not None:
        _check_trace_file(Path(save_traces), path, force)
    progress("Reading the firmware", 0)
    firmware = Firmware(path)
    debug = DebugInfo(firmware)
    hardware = stand_ins(firmware, debug, generators, constant, memory)
    emulator = Emulator(firmware, debug, calls, buffers, hardware, timing_only=timing_only, most_steps=max_instructions)
    steps = emulator.measured(ordinary_comparison(emulator, [seed, 1]).batches[0]())
    saved_count = traces or SAVED_TRACES
    if save_traces is not None:
        power_traces.require_savable(saved_count, steps)
    progress("Finding the values that hang only on the texts", 0)
    public = Public(emulator, steps, [seed, 2])
    tested = Tests(emulator, steps, public, traces, [seed, 3], progress).run(timing_only=timing_only, order=order)
    unreached = never_ran(emulator.locator)
    evidence = tested.evidence + Evidence(doubts=tuple(checks.doubts(emulator, [seed, 4])))
    decision = decide(evidence)
    leaks = by_line(tested.leaks)
    listed = leaks[:MOST_LISTED]
    saved = None
    if save_traces is not None:
        saved = _save(Path(save_traces), emulator, saved_count, noise, seed, progress)
    settings = {
        "call": call,
        "setup": setup,
        "random": generators,
        "constant": constant,
        "memory": memory,
        "timing_only": timing_only,
        "order": order,
        "traces": tested.runs,
        "seed": seed,
    }
    return FirmwareRun(
        path,
        whole_digest(path),
        calls[-1].function,
        firmware.architecture.name,
        decision.verdict,
        leaks,
        decision.doubts,
        tested.runs,
        steps,
        list(evidence.tested),
        list(evidence.not_tested),
        unreached,
        listings([*listed, *(leak.meets for leak in listed if leak.meets)], emulator.locator),
        saved,
        list(_notes(emulator, leaks, spells_key=public.spells_key, timing_only=timing_only)),
        settings | ({"noise": noise} if saved else {}),
    )


def _several(given: str | int | Sequence[str | int]) -> list[str]:
    listed = [given] if isinstance(given, str | int) else given
    return [one if isinstance(one, str) else hex(one) for one in listed]


def _check_options(
    timing_only: bool, order: int, traces: int | None, max_instructions: int, noise: float, seed: int, *, saves: bool
) -> None:
    if order not in (1, 2):
        raise InputError(f"the order must be 1 or 2, not {order}")
    if timing_only and (order == 2 or saves):
        raise InputError("--timing-only leaves out the power, which --order 2 and --save-traces are about")
    if traces is not None and not (isinstance(traces, int) and FEWEST_TRACES <= traces <= MOST_TRACES):
        raise InputError(f"--traces must be a whole number from {FEWEST_TRACES:,} to {MOST_TRACES:,}, not {traces}")
    if not (isinstance(max_instructions, int) and 1 <= max_instructions < 1 << 62):
        raise InputError(f"--max-instructions must be a whole number from 1 up, not {max_instructions}")
    if not 0 <= noise <= MOST_NOISE:
        raise InputError(f"--noise must be from 0 to {MOST_NOISE:,}, not {noise}")
    require_at_least("the seed", seed, 0)


def _check_buffers(buffers: Sequence[Buffer], *, saves: bool) -> None:
    if not any(buffer.role == "key" for buffer in buffers):
        raise InputError("no argument is the secret; name its buffer key[BYTES], or key[BYTES]*2 for two shares")
    for buffer in buffers:
        if buffer.is_output and buffer.size > MOST_CIPHERTEXT_BYTES:
            raise InputError(f"a ciphertext may have {MOST_CIPHERTEXT_BYTES:,} bytes, and {buffer} has more")
        if saves and buffer.role in ("key", "plaintext") and buffer.size > MOST_FIELD_BYTES:
            raise InputError(f"--save-traces takes a {buffer.role} of up to {MOST_FIELD_BYTES:,} bytes, not {buffer}")


def _check_trace_file(path: Path, elf: Path, force: bool) -> None:
    from evelab.traces.writing import is_written_by

    check_output(path, [elf])
    check_replaceable(path, "a file of emulated traces", partial(is_written_by, WRITER), [elf], force=force)


def _save(path: Path, emulator: Emulator, traces: int, noise: float, seed: int, progress: Progress) -> SavedTraces:
    from evelab.traces.writing import write_ascad

    progress("Emulating the traces", 0)
    data = power_traces.power_traces(emulator, traces, noise, [seed, 5])
    write_ascad(path, data, None, progress=progress, writer=WRITER)
    return SavedTraces(path, len(data.profiling), traces - len(data.profiling), data.profiling.samples)


def _notes(emulator: Emulator, leaks: Sequence[LeakingLine], *, spells_key: bool, timing_only: bool) -> Iterator[str]:
    yield from checks.generator_notes(emulator)
    if spells_key:
        yield "The ciphertext spells bits of the key, so it was not taken as public."
    if not leaks:
        return
    if not timing_only and all(leak.z is None for leak in leaks):
        yield (
            "Nothing random masks these values. If the code is masked, name its generator with --random; "
            "if not, --timing-only checks it for constant time."
        )
    if emulator.output is None:
        yield (
            "No buffer is the ciphertext, so a public output counts as a leak. "
            "Name it ciphertext[BYTES], or ciphertext=plaintext[BYTES] if it replaces the plaintext."
        )
    if any(leak.file is None for leak in leaks):
        yield "Some of this code has no source lines; build it with -g."
