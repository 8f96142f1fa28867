"""DES, and triple DES with two and with three keys."""

from evelab.algorithms.des.cipher import KEY_PLACES, SBOXES, decrypt, encrypt

__all__ = ["KEY_PLACES", "SBOXES", "decrypt", "encrypt"]
