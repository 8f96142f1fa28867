"""Attacks on a finished cipher, and the proof of a pad."""
