"""What surrounds every command: shared options, errors and the exit status."""

import errno
import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from functools import wraps
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from evelab.cli.handover import Handover
from evelab.cli.options import REPORT_FOLDER
from evelab.cli.output import Output
from evelab.core.disclosure import HIDDEN, StatedKeys, without_keys
from evelab.core.errors import InputError
from evelab.core.interrupts import interrupted
from evelab.core.scratch import clear_leftovers

BAD_INPUT = 2
CRASHED = 70
INTERRUPTED = 130
_NUMBERS = re.compile(r"(?:\b(?:0x)?[0-9a-f]+\b[^\w']{0,4}){2,}\b(?:0x)?[0-9a-f]+\b", re.IGNORECASE)


class DiscreetGroup(TyperGroup):
    """The parser quotes what it cannot place, such as a key that was typed with spaces and without quotes."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with _hiding_keys():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _hiding_keys():
            return super().invoke(ctx)


@contextmanager
def _hiding_keys() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if hasattr(error, "message"):
            error.message = _NUMBERS.sub(HIDDEN, without_keys(error.message))
        raise


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Make a command of a function whose first parameter is the `Output`.

    A parameter whose type is a dataclass stands for one option for each field, and `--json` is added. So are
    the options of `Handover`, where the command has a folder for its report.
    """
    _, *declared = inspect.signature(function).parameters.values()
    groups: dict[str, Any] = {
        parameter.name: parameter.annotation for parameter in declared if is_dataclass(parameter.annotation)
    }
    if any(parameter.default == REPORT_FOLDER for parameter in declared):
        groups["handover"] = Handover
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    as_json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
    parameters = [
        *(parameter for parameter in declared if parameter.name not in groups),
        inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=as_json),
        *(member for group in members.values() for member in group.values()),
    ]

    @wraps(function)
    def run(as_json: bool, **values: Any) -> None:
        output = Output(as_json)
        try:
            clear_leftovers()
            typed = [value for name in ("key", "attack_key") if (value := values.get(name))]
            output.withhold(StatedKeys.of(key for key in typed if not os.path.lexists(key)))
            grouped = {
                name: groups[name](**{member: values.pop(member) for member in members[name]}) for name in groups
            }
            output.handover = grouped.pop("handover", Handover())
            function(output, **values, **grouped)
        except typer.Exit:
            raise
        except BaseException as error:  # also SystemExit, since rich exits with 1 on a closed pipe
            raise typer.Exit(_failed(error, output)) from None
        finally:
            output.close()

    run.__signature__ = inspect.Signature([part.replace(kind=part.KEYWORD_ONLY) for part in parameters])  # type: ignore[attr-defined]
    run.__annotations__ = {part.name: part.annotation for part in parameters}
    return run


def _failed(error: BaseException, output: Output) -> int:
    """Say what happened, and return the exit status."""
    status, lines = _explained(error)
    try:
        output.stop()
        for line in lines:
            output.message(without_keys(line))
        sys.stdout.flush()
    except (OSError, SystemExit):
        # The terminal or the pipe is gone. Python would fail to flush it once more, and exit with 120.
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    return status


def _explained(error: BaseException) -> tuple[int, list[str]]:
    if isinstance(error, KeyboardInterrupt) or interrupted():  # a library may have turned it into another error
        return INTERRUPTED, ["Interrupted. If a training or a download was under way, the same command resumes it."]
    if isinstance(error, MemoryError):
        return BAD_INPUT, [f"Error: there is not enough memory ({error}); use less data with --window or --first"]
    if isinstance(error, SystemExit | BrokenPipeError):
        return BAD_INPUT, ["Error: the output was closed before the command ended"]
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return BAD_INPUT, ["Error: the disk is full; make room for the output, or set TMPDIR for temporary files"]
    if isinstance(error, InputError | OSError):
        return BAD_INPUT, [f"Error: {error}"]
    lines = "".join(traceback.format_exception(error)).splitlines()
    return CRASHED, [*lines, "evelab crashed. This is a fault of its own, and says nothing about the device."]
