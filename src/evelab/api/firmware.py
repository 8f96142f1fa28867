"""`run_firmware`."""

from collections.abc import Sequence
from dataclasses import replace

from evelab.api.reported import Reported, returning
from evelab.firmware.results import FirmwareRun
from evelab.jobs import firmware as job
from evelab.report.document import Document
from evelab.report.firmware import firmware_document
from evelab.traces.checksums import OF_FILE, Checksum


class FirmwareResult(Reported, FirmwareRun):
    def _document(self) -> Document:
        return firmware_document(self)

    def document(self, title: str | None = None, notes: Sequence[str] = ()) -> Document:
        checksum = Checksum(self.path.name, self.sha256, OF_FILE, (self.path.resolve(),))
        return replace(super().document(title, notes), checksums=[checksum])


run_firmware = returning(FirmwareResult, job.run_firmware)
