"""The report of `cpa`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from evelab.jobs.cpa import CpaRun
from evelab.report.document import Document, Plot, Table, byte_list, chance, counted
from evelab.report.drawing import GREY, colour
from evelab.report.whole_key import guesses_left, key_rank_data, key_rank_plot
from evelab.search.cpa import ByteGuess

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def cpa_document(run: CpaRun) -> Document:
    result, headline = run.cpa, _headline(run)
    guesses = [_byte_data(run, byte) for byte in result.bytes]
    data = {
        "key": None if result.key is None else result.key.tobytes().hex(),
        "confirmed": result.confirmed,
        "summary": headline,
        "bytes": guesses,
        "key_rank": key_rank_data(run.key_ranks),
    }
    rows = [
        [
            str(own["byte"]),
            f"0x{own['best_guess']:02x}",
            "yes" if own["found"] else "no",
            f"{own['correlation']:.3f}",
            f"{own['runner_up_correlation']:.3f}",
            " × ".join(map(str, own["samples"])),
            chance(own["p_value"]),
            "–" if own["true_rank"] is None else f"{own['true_rank']:g}",
        ]
        for own in guesses
    ]
    table = Table(
        f"Bytes of the {result.target.name} key",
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
        *([key_rank_plot({"CPA": run.key_ranks})] if run.key_ranks else []),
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


def _headline(run: CpaRun) -> str:
    result, traces = run.cpa, counted(run.settings["traces"], "trace")
    found = [byte.byte for byte in result.bytes if byte.found]
    if result.key is not None:
        check = (
            "A plaintext and its ciphertext confirm it."
            if result.confirmed
            else "There is no pair of plaintext and ciphertext to confirm it."
        )
        return f"The key is {result.key.tobytes().hex()}, from {traces}. {check}"
    words = f"From {traces}, {result.target.name} CPA finds {byte_list(found) if found else 'no key byte'}."
    if len(found) == 16:
        words += (
            " But together they do not encrypt the plaintexts to the ciphertexts, so they are not reported as the key."
        )
    return f"{words} {guesses_left(run.key_ranks)}" if run.key_ranks and found else words


def _byte_data(run: CpaRun, byte: ByteGuess) -> dict[str, Any]:
    peaks, true = byte.history[-1].plain, None if run.truth is None else byte.scores[run.truth[byte.byte]]
    return {
        "byte": byte.byte,
        "best_guess": byte.best_guess,
        "found": byte.found,
        "p_value": byte.p_value,
        "correlation": float(peaks[byte.best_guess]),
        "runner_up_correlation": float(np.delete(peaks, byte.best_guess).max()),
        "samples": run.position(byte.sample),
        "true_rank": None
        if true is None
        else float((byte.scores > true).sum() + ((byte.scores == true).sum() - 1) / 2),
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
