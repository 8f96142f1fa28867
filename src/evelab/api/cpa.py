"""`run_cpa`."""

from evelab.api.reported import Reported, returning
from evelab.jobs import cpa
from evelab.report.cpa import cpa_document
from evelab.report.document import Document


class CpaResult(Reported, cpa.CpaRun):
    def _document(self) -> Document:
        return cpa_document(self)


run_cpa = returning(CpaResult, cpa.run_cpa)
