"""The report of `attack`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from evelab.core.words import numbered
from evelab.jobs.attack import KeyAttack
from evelab.report.document import Document, Plot, Table, counted
from evelab.report.drawing import colour
from evelab.report.found_key import found_key_data, search_sentence
from evelab.report.inner_values import inner_data, inner_plot, inner_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def attack_document(run: KeyAttack) -> Document:
    noun = run.algorithm.part_name
    parts = [_part_data(run, part) for part in range(len(run.scores))]
    headline = _headline(run, parts)
    first = run.framing.columns.start
    data = {
        **found_key_data(run.found),
        "summary": headline,
        "round_key": _round_key(run) if all(part["best_guess"] is not None for part in parts) else None,
        "bytes": parts,
        "inner_values": inner_data(run.inner, first),
    }
    rows = [
        [str(part["byte"]), f"0x{part['best_guess']:02x}", f"{part['probability']:.0%}", f"{part['bits_open']:.1f}"]
        for part in parts
        if part["best_guess"] is not None
    ]
    caption = "Chances are the model's own, and it may be too sure. Only a pair of texts confirms a key."
    header = [noun, "best guess", "its chance", "bits left open"]
    tables = [Table(f"The attacked round key, {noun} by {noun}", header, rows, run.key is None, caption)]
    lines = [[str(part), ", ".join(lines)] for part, lines in run.source_lines.items() if lines]
    tables.append(Table("Where the model reads the key", [noun, "source lines"], lines))
    plots = [Plot("open-bits", "What the traces leave open", caption, partial(_draw_open_bits, run, parts))]
    if run.inner is not None:
        tables.append(inner_table(run.inner, first))
        plots.append(inner_plot(run.inner, run.settings["model"], 0))
    verdict = "found" if run.key else "unconfirmed" if rows else "nothing-found"
    title = f"Attack on {run.dataset}"
    return Document(title, verdict, headline, data, tables, plots, notes=run.notes, settings=run.settings)


def _part_data(run: KeyAttack, part: int) -> dict[str, Any]:
    logs = run.scores[part]
    lines = {"source_lines": list(run.source_lines.get(part, ()))} if run.source_lines else {}
    return lines | {
        "byte": part,
        "best_guess": int(logs.argmax()) if np.ptp(logs) else None,
        "probability": float(np.exp(logs.max())),
        "bits_open": float(abs(np.exp(logs) @ logs) / np.log(2)),
    }


def _round_key(run: KeyAttack) -> str:
    digits = len(f"{run.target.guesses - 1:x}")
    key = run.found.key
    guesses = run.scores.argmax(axis=1) if key is None else run.algorithm.subkeys_of(run.target, key)[0]
    return "".join(f"{guess:0{digits}x}" for guess in guesses)


def _headline(run: KeyAttack, parts: list[dict[str, Any]]) -> str:
    opening = f"From {counted(run.settings['traces'], 'trace')}"
    noun = run.algorithm.part_name
    blank = [part["byte"] for part in parts if part["best_guess"] is None]
    unknown = f" The model knows nothing of {numbered(noun, blank)}." if blank else ""
    if run.best_key is not None:
        words = f"{opening}: {search_sentence(run.found, run.algorithm)}"
        if not run.has_pairs:
            words += " There is no pair of plaintext and ciphertext to try keys on."
        return words if run.key else words + unknown
    if len(blank) == len(parts):
        return f"{opening}, the model learns nothing of the key."
    if not blank:
        words = f"{opening}, the best guess at the attacked round key is {_round_key(run)}, and it is not confirmed."
        is_part = not run.algorithm.is_custom and run.algorithm.round_key_bits < 8 * run.algorithm.key_length
        return f"{words} It is only a part of the key of {run.algorithm.name}." if is_part else words
    known = [part for part in parts if part["best_guess"] is not None]
    guesses = ", ".join(f"0x{part['best_guess']:02x} at {noun} {part['byte']}" for part in known)
    return f"{opening}, the best guesses are {guesses}; none is confirmed.{unknown}"


def _draw_open_bits(run: KeyAttack, parts: list[dict[str, Any]], figure: "Figure") -> None:
    axes = figure.subplots()
    places = [part["byte"] for part in parts]
    axes.plot(places, [part["bits_open"] for part in parts], "o", color=colour(0), label="bits left open")
    most = np.log2(run.target.guesses)
    axes.set(xlabel=run.algorithm.part_name, ylabel="bits left open", ylim=(-0.04 * most, 1.04 * most))
    axes.locator_params("x", nbins=16, integer=True)
