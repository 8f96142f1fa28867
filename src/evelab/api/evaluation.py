"""`evaluate` and `score`."""

from evelab.api.reported import Reported, returning
from evelab.attacks.profiled.results import Evaluation
from evelab.jobs import evaluate as evaluating
from evelab.jobs import score as scoring
from evelab.report.document import Document
from evelab.report.evaluation import evaluation_document
from evelab.report.labelled import for_labels


class EvaluationResult(Reported, Evaluation):
    def _document(self) -> Document:
        return for_labels(evaluation_document(self), self)


evaluate = returning(EvaluationResult, evaluating.evaluate)
score = returning(EvaluationResult, scoring.score)
