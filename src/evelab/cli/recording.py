"""The command line as a report records it: without keys, and with files named without their folders."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from evelab.core.disclosure import HIDDEN, presentable

KEY_OPTIONS = ("--key", "--attack-key")
OUTPUT_OPTIONS = ("--out", "--report")
_FILE_AND_ARRAY = re.compile(r"(.+?)((?::.*|\[.*\])?)", re.DOTALL)


def recorded_command(arguments: Sequence[str]) -> str:
    words = ["evelab"]
    option = ""
    for argument in arguments:
        if argument.startswith("--") and "=" in argument:
            name, _, value = argument.partition("=")
            words.append(f"{name}={_recorded(name, value)}")
        else:
            words.append(_recorded(option, argument))
        option = argument
    return shlex.join(map(presentable, words))


def _recorded(option: str, value: str) -> str:
    parts = _FILE_AND_ARRAY.fullmatch(value)
    file, array = parts.groups() if parts and os.path.lexists(parts[1]) else (value, "")
    if option in KEY_OPTIONS and not os.path.lexists(file):
        return HIDDEN
    path = Path(file)
    if len(path.parts) > 1 and (option in OUTPUT_OPTIONS or os.path.lexists(path.parts[0])):
        return path.name + array
    return value
