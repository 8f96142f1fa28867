"""The page's plain words: settings as a reader would say them, and the meaning of each term that it uses."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from evelab.core.words import ranges
from evelab.preparation.windows import given_ranges
from evelab.report.document import Document

_SETTINGS = {
    "align": "aligned on request",
    "bytes": "key bytes",
    "masks_offered": "masks offered to the models",
    "orders": "orders of the t-tests",
    "samples": "samples in a trace",
}
_TERMS = {
    r"\bsamples?\b": ("sample", "One point in time of a trace. Samples and bytes are numbered from 0."),
    r"\bat order\b|\border \d|^order$": (
        "order",
        "How many samples must be combined to see a leak: 1 without masking, 2 or more with it.",
    ),
    r"^z$": ("z", "The strength of the evidence, in standard deviations of what noise alone would give."),
    r"^(corrected )?p$": ("p", "The chance of evidence so strong without any leak, allowing for all the tests made."),
    r"S-box": ("S-box", "The cipher's table of substitutions. Its input and output depend on the key."),
    r"\bCPA\b": ("CPA", "Correlation power analysis: an attack that needs no second device with a known key."),
    r"Hamming (weight|distance)": (
        "Hamming weight and distance",
        "The number of bits that are 1 in a value, and the number that differ between two.",
    ),
    r"\bt-test|\|t\|": ("t", "Welch's t: the difference between two groups of traces, in standard errors."),
    r"\bSNRs?\b": ("SNR", "Signal-to-noise ratio: the variance that a value causes, over the rest of the variance."),
    r"[Pp]rofil": ("profiling", "Fitting a model on traces whose key is known, before attacking others."),
    r"\bshares\b(?! one pool)": (
        "shares",
        "The random parts into which masking splits a secret, such as a mask and the masked value.",
    ),
    r"“share”|^share$": ("the model “share”", "evelab's own model. It learns how each share leaks, and combines them."),
    r"share-blind": ("the model “share-blind”", "The same as “share”, but never shown the masks."),
    r"“template”|^template$": (
        "the model “template”",
        "A Gaussian model of each value of the secret, without masking.",
    ),
    r"mlp|cnn": ("mlp, cnn", "Neural networks: a multilayer perceptron, and a convolutional one."),
    r"traces to disclosure": (
        "traces to disclosure",
        "The attack traces from which the true key byte's mean rank stays below 1. A 90% interval is in brackets.",
    ),
    r"\brank\b": ("rank", "How many wrong guesses score above the true key; 0 means that it comes first."),
    r"bits a trace|perceived information": (
        "perceived information (bits a trace)",
        "What a model learns of the secret from one trace. It is negative for a model that misleads.",
    ),
    r" × ": ("×", "Joins the samples whose product was tested."),
    r"\bseeds?\b": ("seed", "The number that fixes every random choice, so that a run can be repeated."),
    r"runner-up": ("runner-up", "The correlation of the second-best guess."),
    r"σ": ("σ", "One standard deviation of the other guesses' scores."),
    r"\bAlice\b|\bBob\b|\bEve\b": (
        "Alice, Bob and Eve",
        "Three neural networks. Alice encrypts, Bob decrypts with the key, and Eve tries to without it.",
    ),
    r"\bsoft\b": ("soft and hard", "Soft errors count an unsure output as partly wrong; hard ones round it first."),
}


def settings_in_words(settings: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [
        (_SETTINGS.get(name, name.replace("_", " ")), _window(value) if name == "window" else _said(value))
        for name, value in settings.items()
        if value is not None
    ]


def _window(window: Any) -> str:
    parts = [
        f"{start or 0:,} to {'the end' if stop is None else f'{stop - 1:,}'}" for start, stop in given_ranges(window)
    ]
    return f"samples {' and '.join(parts)}"


def _said(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Mapping):
        return "; ".join(f"{name}: {said}" for name, said in settings_in_words(value)) or "none"
    if isinstance(value, list | tuple):
        if value and all(type(part) is int for part in value) and list(value) == sorted(set(value)):
            return ranges(list(value), most=len(value))
        return ", ".join(map(_said, value)) or "none"
    return "none" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def terms_of(document: Document) -> list[tuple[str, str]]:
    text = "\n".join(_texts(document))
    return [meaning for pattern, meaning in _TERMS.items() if re.search(pattern, text, re.MULTILINE)]


def _texts(document: Document) -> Iterator[str]:
    yield document.headline
    for table in (table for table in document.tables if table.rows):
        yield from (table.title, *table.header, *(cell for row in table.rows for cell in row))
    for plot in document.plots:
        yield from (plot.title, plot.caption)
