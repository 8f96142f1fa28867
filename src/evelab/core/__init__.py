"""Lazy matrices, bit tables, threads, safe files and errors; nothing here knows of side channels."""
