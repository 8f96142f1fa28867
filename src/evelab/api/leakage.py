"""`run_leakage`."""

from evelab.api.reported import Reported, returning
from evelab.jobs import leakage
from evelab.report.document import Document
from evelab.report.leakage import leakage_document
from evelab.tvla.run import LeakageRun


class LeakageResult(Reported, LeakageRun):
    def _document(self) -> Document:
        return leakage_document(self)


run_leakage = returning(LeakageResult, leakage.run_leakage)
