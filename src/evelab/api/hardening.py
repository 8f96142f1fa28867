"""`harden`."""

from evelab.api.reported import Reported, returning
from evelab.hardening.results import Hardening
from evelab.jobs import harden as job
from evelab.report.document import Document
from evelab.report.hardening import hardening_document


class HardeningResult(Reported, Hardening):
    def _document(self) -> Document:
        return hardening_document(self)


harden = returning(HardeningResult, job.harden)
