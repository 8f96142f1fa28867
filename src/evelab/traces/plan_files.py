"""The files of planned inputs, which open as any other texts and keys do."""

import filecmp
import zipfile
from pathlib import Path

import numpy as np

from evelab.core.arrays import ByteArray
from evelab.core.errors import InputError
from evelab.core.files import check_replaceable, replacing

FORMAT_VERSION = 1
MARK = b"evelab plan, format "
"""It starts the comment of an .npz file's archive. As an array, the version would be listed among the data."""
HEADER = "plaintext,key"


def write_plan(path: Path, plaintext: ByteArray, key: ByteArray, *, force: bool) -> None:
    suffix = path.suffix.lower()
    if suffix not in (".npz", ".csv"):
        raise InputError(f"a plan is written as .npz or .csv, and {path} is neither")
    with replacing(path) as partial:
        (_write_npz if suffix == ".npz" else _write_csv)(partial, plaintext, key)
        # An earlier plan may be the only record of a capture's keys.
        check_replaceable(path, "this same plan", lambda file: filecmp.cmp(file, partial, shallow=False), force=force)


def _write_npz(path: Path, plaintext: ByteArray, key: ByteArray) -> None:
    with path.open("wb") as file:
        np.savez(file, plaintext=plaintext, key=key)
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = MARK + str(FORMAT_VERSION).encode()


def _write_csv(path: Path, plaintext: ByteArray, key: ByteArray) -> None:
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.write(f"{HEADER}\n")
        file.writelines(f"{_cell(text)},{_cell(row)}\n" for text, row in zip(plaintext, key, strict=True))


def _cell(row: ByteArray) -> str:
    """One word of hex, unless that is so short that it would be read as a number."""
    return row.tobytes().hex() if len(row) > 4 else " ".join(f"0x{byte:02x}" for byte in row)
