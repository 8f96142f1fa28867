"""Trace sets: reading, checking, simulating and aligning them."""
