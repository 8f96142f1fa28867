"""`plot`."""

from evelab.api.reported import Reported, returning
from evelab.jobs import plot as overview
from evelab.report.document import Document
from evelab.report.overview import overview_document


class OverviewResult(Reported, overview.Overview):
    def _document(self) -> Document:
        return overview_document(self)


plot = returning(OverviewResult, overview.plot)
