"""What surrounds every command: shared options, progress, output, errors and the exit status."""

import inspect
import json
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evelab.core.errors import InputError

if TYPE_CHECKING:
    from evelab.report.document import Document

BAD_INPUT, INTERRUPTED = 2, 130
LOG_SECONDS = 10
"""Between lines of progress where stderr is no terminal."""


class Output:
    """Results go to stdout, and progress and messages to stderr."""

    def __init__(self, as_json: bool) -> None:
        from rich import progress
        from rich.console import Console

        self._as_json, self._errors = as_json, Console(stderr=True)
        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TimeRemainingColumn(),
        )
        self._bar = progress.Progress(*columns, console=self._errors, transient=True, redirect_stdout=False)
        self._task, self._fraction = self._bar.add_task("", total=1), 0.0
        self._task_began = self._logged = time.monotonic()

    def progress(self, task: str, fraction: float) -> None:
        now = time.monotonic()
        if fraction < self._fraction or fraction == 0:
            self._bar.reset(self._task)
            self._task_began = now
        self._fraction = fraction
        if self._errors.is_terminal:
            self._bar.start()
            self._bar.update(self._task, description=task, completed=fraction)
        elif now - self._logged > LOG_SECONDS:
            left = f", about {(now - self._task_began) * (1 / fraction - 1):.0f} s left" if fraction > 0.02 else ""
            self.message(f"{task} ({fraction:.0%}{left})")
            self._logged = now

    def stop(self) -> None:
        if self._errors.is_terminal:
            self._bar.stop()

    def message(self, text: str) -> None:
        self._errors.print(
            "".join(letter if letter.isprintable() else " " for letter in text),
            markup=False,
            highlight=False,
            emoji=False,
            soft_wrap=True,
        )

    def done(self, text: str, data: Mapping[str, Any], notes: Iterable[str] = ()) -> None:
        """The end of a command that makes a file."""
        self.stop()
        for note in (notes := list(notes)):
            self.message(note)
        print(json.dumps({**data, "notes": notes}, allow_nan=False) if self._as_json else text)

    def report(
        self,
        document: "Document",
        folder: Path | None = None,
        inputs: Iterable[Path] = (),
        *,
        fail_on_leak: bool = False,
    ) -> None:
        from rich.console import Console

        from evelab.report.page import as_json, write_report
        from evelab.report.terminal import show

        line = shlex.join(["evelab", *sys.argv[1:]])
        self.progress("Writing the report", 0)
        page = folder and write_report(document, folder, line, inputs)
        self.stop()
        if self._as_json:
            print(as_json(document, line))
        else:
            show(document, Console(highlight=False, width=None if sys.stdout.isatty() else 120))
        if page:
            self.message(f"Report: {page}")
        if fail_on_leak and document.verdict != "no-leak-found":
            raise typer.Exit(1)


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Make a command of a function whose first parameter is the `Output`.

    A parameter whose type is a dataclass stands for one option for each field, and `--json` is added.
    """
    _, *own = inspect.signature(function).parameters.values()
    groups: dict[str, Any] = {
        parameter.name: parameter.annotation for parameter in own if is_dataclass(parameter.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    as_json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
    parameters = [
        *(parameter for parameter in own if parameter.name not in groups),
        inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=as_json),
        *(member for group in members.values() for member in group.values()),
    ]

    @wraps(function)
    def run(as_json: bool, **values: Any) -> None:
        output = Output(as_json)
        try:
            grouped = {
                name: groups[name](**{member: values.pop(member) for member in members[name]}) for name in groups
            }
            function(output, **values, **grouped)
        except (InputError, OSError, MemoryError, KeyboardInterrupt) as error:
            output.stop()
            output.message(_explained(error))
            raise typer.Exit(INTERRUPTED if isinstance(error, KeyboardInterrupt) else BAD_INPUT) from None
        finally:
            output.stop()

    run.__signature__ = inspect.Signature([part.replace(kind=part.KEYWORD_ONLY) for part in parameters])  # type: ignore[attr-defined]
    run.__annotations__ = {part.name: part.annotation for part in parameters}
    return run


def _explained(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted. If a training was under way, the same command resumes it."
    if isinstance(error, MemoryError):
        return f"Error: there is not enough memory ({error}); use less data with --window or --first"
    return f"Error: {error}"
