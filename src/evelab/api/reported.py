"""What every result of a job can do."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from datetime import date
from functools import reduce, wraps
from html import escape
from operator import or_
from os import PathLike
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from evelab.core.arguments import with_python_numbers
from evelab.core.disclosure import StatedKeys
from evelab.report.discretion import discreet
from evelab.report.document import Document
from evelab.report.figures import draw
from evelab.report.folder import write_report
from evelab.report.page import as_html, as_json
from evelab.traces.checksums import Checksum, hashing
from evelab.traces.dataset import Dataset

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result", bound="Reported")


class Reported(ABC):
    """What the results of all jobs share. In a notebook, each shows its report."""

    checksums: Sequence[Checksum] = ()
    """The SHA-256 of the data, and what exactly each was taken of."""
    date = ""
    """The day on which the job ran."""
    _stated_keys = StatedKeys()

    @abstractmethod
    def _document(self) -> Document: ...

    def document(self, title: str | None = None, notes: Sequence[str] = ()) -> Document:
        whole = replace(
            self._document(),
            checksums=self.checksums,
            date=self.date or date.today().isoformat(),
            user_title=title,
            user_notes=notes,
        )
        return discreet(whole, self._stated_keys)

    def save(
        self,
        folder: str | PathLike[str],
        *,
        title: str | None = None,
        notes: str | Sequence[str] = (),
        figures: str = "png",
        force: bool = False,
    ) -> Path:
        """Write report.html, result.json, and each figure with its curves as CSV. Return the page's path.

        Args:
            title: the page's heading.
            notes: paragraphs of your own, such as the device and the probe.
            figures: `png`, `svg` or `pdf`.
            force: replace a report.html or result.json that was edited, or that is no report.
        """
        document = self.document(title, [notes] if isinstance(notes, str) else notes)
        return write_report(document, Path(folder), figures=figures, force=force)

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with --json."""
        return dict(json.loads(as_json(self.document())))

    def __repr__(self) -> str:
        document = self.document()
        return f"{document.verdict}: {document.headline}".removeprefix(": ")

    def _repr_html_(self) -> str:
        document = self.document()
        # Without the scripts, which would add 5 MB to the notebook for each result.
        page = escape(as_html(document, [draw(plot) for plot in document.plots], zoom=False).decode())
        # A frame keeps the page's style out of the notebook.
        return f'<div><iframe sandbox style="width:100%;height:48rem;border:0" srcdoc="{page}"></iframe></div>'


def returning(kind: Callable[..., Result], job: Callable[Arguments, Any]) -> Callable[Arguments, Result]:
    """The job, with its result as a `kind` that knows its date and the checksums of its data."""

    @wraps(job)
    def run(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        datasets = [given for given in (*arguments, *options.values()) if isinstance(given, Dataset)]
        with hashing(datasets) as checksums:
            plain = job(*arguments, **options)
        result = kind(**{part.name: getattr(plain, part.name) for part in fields(plain)})
        stated = reduce(or_, (data.stated_keys for data in datasets), StatedKeys())
        vars(result).update(checksums=checksums, date=date.today().isoformat(), _stated_keys=stated)
        return result

    return with_python_numbers(run)
