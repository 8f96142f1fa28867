"""Adversarial neural cryptography: Alice, Bob and Eve's game, and an audit of what they learn."""

from evelab.cipher.audit.auditing import Audit, audit
from evelab.cipher.audit.sending import send
from evelab.cipher.game.ciphers import Cipher
from evelab.cipher.game.loading import load
from evelab.cipher.game.recipes import RECIPES, Recipe
from evelab.cipher.game.training import Game, train, train_many

__all__ = ["RECIPES", "Audit", "Cipher", "Game", "Recipe", "audit", "load", "send", "train", "train_many"]
