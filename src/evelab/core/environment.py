"""The limit on threads that evelab shares with numba."""

import os

THREADS = "NUMBA_NUM_THREADS"


def thread_limit() -> int | None:
    """None unless it is set to a positive number."""
    text = os.environ.get(THREADS, "").strip()
    return int(text) if text.isdecimal() and int(text) > 0 else None


def drop_unusable_thread_limit() -> None:
    """numba warns of one that is no number, and fails on 0."""
    if thread_limit() is None:
        os.environ.pop(THREADS, None)
