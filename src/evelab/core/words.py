"""Numbers and clauses as a report spells them."""

from collections.abc import Iterable


def sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."


def ranges(numbers: Iterable[int], most: int = 4) -> str:
    """Ascending numbers in words, such as 3–7, 12, …"""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    words = [str(first) if first == last else f"{first}–{last}" for first, last in runs[:most]]
    if len(runs) > most:
        words.append("…")
    return ", ".join(words) or "none"


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """Such as `byte 2` or `bytes 0–3, 7`."""
    listed = sorted(set(numbers))
    plural = f"{noun}es" if noun.endswith("x") else f"{noun}s"
    return f"{noun if len(listed) == 1 else plural} {ranges(listed, most=8)}"
