"""The command line. It only parses arguments, and imports a job when that job is run."""

import atexit
import gc
import os
import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from evelab import __version__
from evelab.cli import analysis, cipher, data, firmware, hardening, planning, plotting, profiling
from evelab.cli.running import INTERRUPTED, DiscreetGroup, command
from evelab.core.interrupts import interrupted, stop_raising, watch_signals

app = typer.Typer(
    cls=DiscreetGroup,
    help="What can an eavesdropper learn?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
cipher_app = typer.Typer(
    help="Alice, Bob and Eve learn a cipher, and an audit shows how secret it is.", no_args_is_help=True
)

for function in (
    profiling.demo,
    planning.plan,
    profiling.evaluate,
    profiling.train,
    profiling.attack,
    profiling.predict,
    profiling.score,
    hardening.harden,
    firmware.firmware,
    analysis.leakage,
    analysis.cpa,
    data.info,
    plotting.plot,
    data.convert,
    data.simulate,
    data.fetch,
):
    app.command()(command(function))
for of_cipher in (cipher.train, cipher.audit, cipher.send):
    cipher_app.command()(command(of_cipher))
app.add_typer(cipher_app, name="cipher")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"evelab {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def _skip_last_collection() -> None:
    if "pypcode" not in sys.modules:  # its bindings would list their uncollected types on stderr
        gc.freeze()


def main() -> None:
    # OpenBLAS's idle threads otherwise spin for a while, on the cores that our own kernels need next.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    # The imports make a million lasting objects, which the collector would otherwise walk again and again.
    gc.set_threshold(200_000)
    atexit.register(_skip_last_collection)
    # Redirected on Windows, they would have a code page that lacks × and σ.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    try:
        watch_signals()
        app(prog_name="evelab", windows_expand_args=False)  # [A:B] is no pattern of files
    finally:
        stop_raising()
        if interrupted():
            sys.exit(INTERRUPTED)
