"""Attacks on the key, and the figures of their success."""
