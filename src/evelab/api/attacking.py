"""`attack`."""

from evelab.api.reported import Reported, returning
from evelab.jobs import attack as attacking
from evelab.report.attack import attack_document
from evelab.report.document import Document


class AttackResult(Reported, attacking.KeyAttack):
    def _document(self) -> Document:
        return attack_document(self)


attack = returning(AttackResult, attacking.attack)
