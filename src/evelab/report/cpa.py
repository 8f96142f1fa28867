"""The report of `cpa`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from evelab.core.arrays import ByteArray
from evelab.jobs.cpa import CpaRun
from evelab.preparation.doubts import numbered
from evelab.report.document import Document, Plot, Table, chance, counted
from evelab.report.drawing import GREY, colour
from evelab.report.whole_key import guesses_left, key_rank_data, key_rank_plot
from evelab.search.cpa import ByteGuess, Cpa

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def cpa_document(run: CpaRun) -> Document:
    result, headline = run.cpa, _headline(run)
    guesses = [_byte_data(run, byte) for byte in result.bytes]
    data = {
        "key": _hex(result.key),
        "best_key": _hex(result.best_key),
        "confirmed": result.confirmed,
        "key_length_assumed": result.length_assumed,
        "summary": headline,
        "attack": run.attempt.name,
        "tried": list(run.tried),
        "traces_needed": run.traces_needed,
        "bytes": guesses,
        "next_round_bytes": [
            {"byte": byte.byte, "best_guess": byte.best_guess, "found": byte.found}
            for byte in (result.next_round.bytes if result.next_round else ())
        ],
        "key_rank": key_rank_data(run.key_ranks),
    }
    rows = [
        [
            str(guess["byte"]),
            f"0x{guess['best_guess']:02x}",
            "yes" if guess["found"] else "no",
            f"{guess['correlation']:.3f}",
            f"{guess['runner_up_correlation']:.3f}",
            " × ".join(map(str, guess["samples"])),
            chance(guess["p_value"]),
            "–" if guess["true_rank"] is None else f"{guess['true_rank']:g}",
        ]
        for guess in guesses
    ]
    table = Table(
        f"Bytes of the {_round_key(result)}",
        ["byte", "best guess", "found", "correlation", "runner-up", "at sample", "p", "true rank"],
        rows,
    )
    legend = "The best guess is orange where it is found and blue where not; grey is the largest of the other 255."
    plots = [
        Plot(
            "cpa-time",
            "Correlation against time",
            legend,
            partial(_panels, run, _against_time, "sample" if run.settings["order"] == 1 else "pair of samples"),
        ),
        Plot(
            "cpa-traces",
            "Peak correlation against the number of traces",
            legend,
            partial(_panels, run, _against_traces, "traces"),
        ),
        *([key_rank_plot({"CPA": run.key_ranks}, result.algorithm)] if run.key_ranks else []),
    ]
    verdict = "found" if any(result.found) else "nothing-found"
    return Document(
        f"Correlation power analysis of {run.dataset}",
        verdict,
        headline,
        data,
        [table],
        plots,
        notes=run.notes,
        settings=run.settings,
    )


def _hex(key: ByteArray | None) -> str | None:
    return None if key is None else key.tobytes().hex()


def _round_key(result: Cpa) -> str:
    return "first round's key" if result.target.field == "plaintext" else "last round's key"


def _headline(run: CpaRun) -> str:
    result, traces = run.cpa, counted(run.settings["traces"], "trace")
    found = [byte.byte for byte in result.bytes if byte.found]
    assumed = f"Nothing tells the key's length, so {result.algorithm.name} is assumed." if result.length_assumed else ""
    if result.confirmed is False and all(result.found):
        assumed = ""
    enough = f"In the stored order, {run.traces_needed:,} of the {traces} are enough." if run.traces_needed else ""
    if result.key is not None:
        rounds = ", and on the next round" if result.next_round else ""
        how = f"{_hex(result.key)}, by {run.attempt.name}{rounds}."
        if result.confirmed:
            words = [
                f"The key of {result.algorithm.name} is {how}",
                "A plaintext and its ciphertext confirm it.",
                enough,
            ]
        else:
            unconfirmed = "There is no pair of plaintext and ciphertext to confirm it."
            words = [assumed, f"The unconfirmed key of {result.algorithm.name} is {how}", unconfirmed, enough]
    elif found:
        opening = f"From {traces}, {run.attempt.name} finds {numbered('byte', found)} of the {_round_key(result)}."
        left = guesses_left(run.key_ranks, result.algorithm) if run.key_ranks else ""
        words = [opening, enough, _best_guess(result), assumed, left]
    else:
        words = [
            f"From {traces}, CPA finds no key byte; it tried {', '.join(run.tried)}.",
            _best_guess(result),
            assumed,
        ]
    return " ".join(filter(None, words))


def _best_guess(result: Cpa) -> str:
    if result.confirmed is False and all(result.found) and result.length_assumed:
        return (
            f"That round key, {_hex(result.guesses)}, gives no key that fits the ciphertexts: either the key is "
            "longer and the next round is not in the traces, or the texts are wrong."
        )
    if result.best_key is not None:
        state = "the ciphertexts show that it is wrong" if result.confirmed is False else "it is not confirmed"
        return f"The best guess at the key is {_hex(result.best_key)}, but {state}."
    if len(result.bytes) < result.algorithm.block_bytes or result.algorithm.key_length == result.algorithm.block_bytes:
        return ""
    part = f"The best guess at the {_round_key(result)} is {_hex(result.guesses)}, and is not confirmed"
    return f"{part}; it is only a part of the key of {result.algorithm.name}."


def _byte_data(run: CpaRun, byte: ByteGuess) -> dict[str, Any]:
    peaks, true = byte.history[-1].plain, None if run.truth is None else byte.scores[run.truth[byte.byte]]
    return {
        "byte": byte.byte,
        "best_guess": byte.best_guess,
        "found": byte.found,
        "p_value": byte.p_value,
        "correlation": float(peaks[byte.best_guess]),
        "runner_up_correlation": float(np.delete(peaks, byte.best_guess).max()),
        "samples": run.attempt.position(byte.sample),
        "true_rank": float((byte.scores > true).sum() + ((byte.scores == true).sum() - 1) / 2)
        if true is not None
        else None,
    }


def _panels(run: CpaRun, draw: Callable[[CpaRun, ByteGuess, "Axes"], None], across: str, figure: "Figure") -> None:
    columns = min(len(run.cpa.bytes), 4)
    rows = -(-len(run.cpa.bytes) // columns)
    figure.set_figheight(height := 2.2 + 1.1 * rows)
    figure.set_layout_engine(None)  # laying out 16 panels automatically takes a second
    figure.subplots_adjust(0.11, 0.6 / height, 0.97, 1 - 0.3 / height, 0.12, 0.35)
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    for byte, axes in zip(run.cpa.bytes, grid, strict=False):
        draw(run, byte, axes)
        axes.set_title(f"byte {byte.byte}: 0x{byte.best_guess:02x}", fontsize="small", y=1)
        axes.minorticks_off()
    for axes in grid[len(run.cpa.bytes) :]:
        axes.set_visible(False)
    figure.supxlabel(across, fontsize="medium")
    figure.supylabel("|correlation|", fontsize="medium")


def _against_time(run: CpaRun, byte: ByteGuess, axes: "Axes") -> None:
    peaks = byte.history[-1]
    assert peaks.curves is not None
    curves = np.abs(peaks.curves)
    time = np.arange(curves.shape[1]) * peaks.step + run.settings["window"][0] * (run.settings["order"] == 1)
    axes.fill_between(time, np.delete(curves, byte.best_guess, axis=0).max(axis=0), color=GREY, alpha=0.6, linewidth=0)
    axes.plot(time, curves[byte.best_guess], color=colour(byte.found), linewidth=0.7)


def _against_traces(run: CpaRun, byte: ByteGuess, axes: "Axes") -> None:
    traces, peaks = ([stage.traces for stage in byte.history], np.array([stage.plain for stage in byte.history]))
    axes.plot(traces, np.delete(peaks, byte.best_guess, axis=1).max(axis=1), color=GREY)
    axes.plot(traces, peaks[:, byte.best_guess], color=colour(byte.found))
    axes.set_xscale("log")
    axes.set_xticks([traces[0], traces[-1]], [f"{traces[0]:,}", f"{traces[-1]:,}"], fontsize="small")
