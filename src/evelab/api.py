"""The jobs as users call them, with results that can save and show themselves."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from evelab.jobs import cpa, leakage
from evelab.jobs import evaluate as evaluation
from evelab.jobs import score as scoring
from evelab.jobs.results import Evaluation
from evelab.report.cpa import cpa_document
from evelab.report.document import Document
from evelab.report.evaluation import evaluation_document
from evelab.report.folder import write_report
from evelab.report.leakage import leakage_document
from evelab.report.page import as_html, as_json, figures_of

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Reported(ABC):
    @abstractmethod
    def document(self) -> Document: ...

    def save(self, folder: str | PathLike[str], *, force: bool = False) -> Path:
        """Write report.html, its figures and result.json, and return the page's path.

        They replace an earlier report. Other files of those names are replaced only with `force`.
        """
        return write_report(self.document(), Path(folder), force=force)

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with --json."""
        return dict(json.loads(as_json(self.document())))

    def __repr__(self) -> str:
        document = self.document()
        return f"{document.verdict}: {document.headline}"

    def _repr_html_(self) -> str:
        document = self.document()
        page = escape(as_html(document, figures_of(document)))
        # A frame keeps the page's style out of the notebook.
        return f'<div><iframe sandbox style="width:100%;height:48rem;border:0" srcdoc="{page}"></iframe></div>'


class EvaluationResult(Reported, Evaluation):
    def document(self) -> Document:
        return evaluation_document(self)


class LeakageResult(Reported, leakage.LeakageRun):
    def document(self) -> Document:
        return leakage_document(self)


class CpaResult(Reported, cpa.CpaRun):
    def document(self) -> Document:
        return cpa_document(self)


def _returning(kind: Callable[..., Result], job: Callable[Arguments, Any]) -> Callable[Arguments, Result]:
    @wraps(job)
    def run(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        result = job(*arguments, **options)
        return kind(**{part.name: getattr(result, part.name) for part in fields(result)})

    return run


evaluate = _returning(EvaluationResult, evaluation.evaluate)
score = _returning(EvaluationResult, scoring.score)
run_leakage = _returning(LeakageResult, leakage.run_leakage)
run_cpa = _returning(CpaResult, cpa.run_cpa)
