"""Adversarial neural cryptography: Alice, Bob and Eve's game, and an audit of what they learn."""

from evelab.cipher.auditing import Audit, audit
from evelab.cipher.ciphers import Cipher, load
from evelab.cipher.recipes import RECIPES, Recipe
from evelab.cipher.sending import send
from evelab.cipher.training import Game, train, train_many

__all__ = ["RECIPES", "Audit", "Cipher", "Game", "Recipe", "audit", "load", "send", "train", "train_many"]
