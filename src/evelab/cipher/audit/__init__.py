"""Attacks on a finished cipher, and checks that it can be decrypted."""
