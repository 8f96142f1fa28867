"""`run_firmware`."""

from collections.abc import Sequence
from dataclasses import replace

from evelab.api.reported import Reported, returning
from evelab.core.extras import require_firmware
from evelab.report.document import Document
from evelab.traces.checksums import OF_FILE, Checksum

require_firmware()

from evelab.firmware.results import FirmwareRun  # noqa: E402
from evelab.jobs import firmware as job  # noqa: E402
from evelab.report.firmware import firmware_document  # noqa: E402


class FirmwareResult(Reported, FirmwareRun):
    def _document(self) -> Document:
        return firmware_document(self)

    def document(self, title: str | None = None, notes: Sequence[str] = ()) -> Document:
        checksum = Checksum(self.path.name, self.sha256, OF_FILE, (self.path.resolve(),))
        return replace(super().document(title, notes), checksums=[checksum])


run_firmware = returning(FirmwareResult, job.run_firmware)
