"""Giving freed memory back to the system."""

import ctypes
import platform


def give_back_memory() -> None:
    """glibc keeps what threads have freed, which after a large step can be as much as the traces take."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
