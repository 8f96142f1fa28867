"""Calls as users write them, such as `encrypt(ciphertext[16], plaintext[16], key[16]*2)`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from evelab.core.errors import InputError

Role: TypeAlias = Literal["key", "plaintext", "random", "zeros"]

MOST_BUFFER_BYTES = 1 << 20
MOST_INPUT_BYTES = 1 << 16
"""Of a buffer that is filled for each run."""
MOST_SHARES = 32
NAME = r"(?:[^\W\d][\w.$]*)"
NUMBER = r"(?:0[xX][0-9a-fA-F]+|\d+)"
_CALL = re.compile(rf"({NAME}|0[xX][0-9a-fA-F]+)\s*\((.*)\)\s*;?", re.DOTALL)
_BUFFER = re.compile(rf"(?:(?P<output>(?i:ciphertext))=)?(?P<name>{NAME})\[(?P<size>{NUMBER})\](?:\*(?P<shares>\d+))?")
_POINTER = re.compile(rf"&?(?P<name>{NAME})(?:\+(?P<offset>{NUMBER}))?")
_ROLES: dict[str, Role] = {"key": "key", "plaintext": "plaintext", "random": "random"}


@dataclass(frozen=True)
class Buffer:
    name: str
    size: int
    """Of one share, in bytes."""
    shares: int
    role: Role
    """What it is filled with before each run."""
    is_output: bool
    """Whether it holds the ciphertext afterwards."""
    address: int | None = None
    """Of a variable of the firmware."""

    @property
    def total(self) -> int:
        return self.size * self.shares

    def __str__(self) -> str:
        return f"{self.name}[{self.size}]{f'*{self.shares}' if self.shares > 1 else ''}"


@dataclass(frozen=True)
class Pointer:
    name: str
    """Of a buffer or a symbol."""
    offset: int = 0


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[int | Pointer, ...]


def number(text: str) -> int:
    return int(text, 16 if "x" in text.lower() else 10)


def parse_calls(texts: Sequence[str]) -> tuple[list[Call], list[Buffer]]:
    buffers: dict[str, Buffer] = {}
    calls = []
    for text in texts:
        if not (parts := _CALL.fullmatch(text.strip())):
            raise InputError(f"{text!r} is no call; write it as 'encrypt(ciphertext[16], plaintext[16], key[16])'")
        arguments = parts[2].split(",") if parts[2].strip() not in ("", "void") else []
        calls.append(Call(parts[1], tuple(_argument(part.strip(), buffers) for part in arguments)))
    return calls, list(buffers.values())


def _argument(given: str, buffers: dict[str, Buffer]) -> int | Pointer:
    text = re.sub(r"\s*([\[\]*+=])\s*", r"\1", given)
    if re.fullmatch(f"-?{NUMBER}", text):
        if not -(1 << 31) <= number(text) < 1 << 32:
            raise InputError(f"the argument {given} does not fit in 32 bits; pass a wider one as two, the lower first")
        return number(text) % (1 << 32)
    if parts := _POINTER.fullmatch(text):
        name = parts["name"]
        offset = number(parts["offset"] or "0")
        buffer = buffers.get(_plain(name))
        if buffer and offset >= buffer.total:
            raise InputError(f"{given} lies past the end of {buffer}")
        return Pointer(buffer.name if buffer else name, offset)
    if not (parts := _BUFFER.fullmatch(text)):
        raise InputError(
            f"the argument {given!r} is none of NAME[BYTES], NAME[BYTES]*SHARES, a number, and NAME or NAME+BYTES"
        )
    name = _plain(parts["name"])
    is_output = name == "ciphertext" or bool(parts["output"])
    buffer = Buffer(name, number(parts["size"]), int(parts["shares"] or 1), _ROLES.get(name, "zeros"), is_output)
    if buffers.setdefault(name, checked(buffer)) != buffer:
        raise InputError(f"{given} was {buffers[name]} before; write only its name to pass it again")
    if sum(other.is_output for other in buffers.values()) > 1:
        raise InputError("only one buffer can be the ciphertext")
    return Pointer(name)


def checked(buffer: Buffer) -> Buffer:
    most = MOST_BUFFER_BYTES if buffer.role == "zeros" else MOST_INPUT_BYTES
    if not (1 <= buffer.shares <= MOST_SHARES and 1 <= buffer.total <= most):
        raise InputError(f"{buffer} must have 1 to {MOST_SHARES} shares, and 1 to {most:,} bytes in all")
    return buffer


def _plain(name: str) -> str:
    return name.lower() if name.lower() in (*_ROLES, "ciphertext") else name
