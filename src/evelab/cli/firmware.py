"""The command that emulates a firmware."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evelab.cli import options
from evelab.cli.options import REPORT_FOLDER
from evelab.cli.output import Output

_HARDWARE = "In place of the hardware"
_SAVING = "Emulated traces"


def _hardware(text: str, metavar: str) -> object:
    return Option(help=f"{text} Repeat it for more.", metavar=metavar, rich_help_panel=_HARDWARE)


def firmware(
    output: Output,
    elf: Annotated[
        Path,
        Argument(metavar="APP.elf", help="Linked for Cortex-M0 to M4 or RV32IMC, best with -g.", show_default=False),
    ],
    call: Annotated[
        str,
        Option(
            metavar="CALL",
            help="Such as 'encrypt(ciphertext[16], plaintext[16], key[16]*2)', where *2 means two XOR shares.",
            show_default=False,
        ),
    ],
    setup: Annotated[
        list[str] | None,
        Option(metavar="CALL", help="Runs untraced before each call, such as 'expand(schedule[176], key[16])'."),
    ] = None,
    timing_only: Annotated[bool, Option("--timing-only", help="Check only for constant time.")] = False,
    order: Annotated[int, Option(metavar="1|2", help="2 also tests any two values together.")] = 1,
    traces: Annotated[
        int | None, Option(help="How many runs. By default 107,520, and fewer for a long function.")
    ] = None,
    max_instructions: Annotated[int, Option(help="After so many, a call counts as endless.")] = 30_000_000,
    random: Annotated[
        list[str] | None, _hardware("A register or a function that yields random words.", "ADDRESS|FUNCTION")
    ] = None,
    constant: Annotated[
        list[str] | None, _hardware("A register that always reads so, or a function that only returns.", "NAME=VALUE")
    ] = None,
    memory: Annotated[list[str] | None, _hardware("Further RAM, such as a heap.", "START:STOP")] = None,
    save_traces: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also write traces for evaluate and attack, as HDF5.", rich_help_panel=_SAVING),
    ] = None,
    noise: Annotated[float, Option(help="Their standard deviation of noise, in bits.", rich_help_panel=_SAVING)] = 1.0,
    fail_on_leak: options.FailOnLeak = False,
    out: options.ReportFolder = REPORT_FOLDER,
    force: options.Force = False,
    seed: options.Seed = 0,
) -> None:
    """Emulate a function of a firmware, and name the source lines that depend on the key."""
    from evelab.api.firmware import run_firmware

    output.claim_folder(out, force=force)
    result = run_firmware(
        elf,
        call,
        setup=setup or (),
        random=random or (),
        constant=constant or (),
        memory=memory or (),
        timing_only=timing_only,
        order=order,
        traces=traces,
        max_instructions=max_instructions,
        save_traces=save_traces,
        noise=noise,
        force=force,
        seed=seed,
        progress=output.progress,
    )
    output.report(result.document(), [result.path], fail_on_leak=fail_on_leak)
