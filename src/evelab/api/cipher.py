"""`cipher_report`."""

from dataclasses import dataclass

from evelab.api.reported import Reported
from evelab.cipher import Audit, Game, audit
from evelab.core.errors import InputError
from evelab.core.progress import Progress, silent
from evelab.report.audit import audit_document
from evelab.report.cipher import game_document
from evelab.report.document import Document


@dataclass(repr=False)
class CipherResult(Reported):
    audit: Audit
    game: Game | None = None

    def _document(self) -> Document:
        return audit_document(self.audit) if self.game is None else game_document([self.game], [self.audit])


def cipher_report(result: Game | Audit, *, progress: Progress = silent) -> CipherResult:
    """The report of `evelab cipher train` for a game, which is audited now, or that of `cipher audit` for an audit.

    >>> cipher_report(audit(lambda message, key: message, bits=2)).to_dict()["verdict"]
    'broken'
    """
    if isinstance(result, Game):
        return CipherResult(audit(result.cipher, seed=result.seed, progress=progress), result)
    if isinstance(result, Audit):
        return CipherResult(result)
    raise InputError(f"cipher_report takes what cipher.train or cipher.audit returns, not {type(result).__name__}")
