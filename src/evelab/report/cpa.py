"""The report of `cpa`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from evelab.attacks.cpa.round_key import ByteGuess, Cpa
from evelab.core.arrays import Array, ByteArray
from evelab.core.words import numbered
from evelab.jobs.cpa import CpaRun
from evelab.report.curves import Curve, Panel
from evelab.report.document import Document, Plot, Table, chance, counted
from evelab.report.drawing import GREY, colour
from evelab.report.grid import draw_grid
from evelab.report.whole_key import guesses_left, key_rank_data, key_rank_plot

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PANELS = 64


def cpa_document(run: CpaRun) -> Document:
    result = run.cpa
    headline = _headline(run)
    noun = run.cpa.algorithm.part_name
    guesses = [_byte_data(run, byte, rank) for byte, rank in zip(result.bytes, run.true_ranks, strict=True)]
    data = {
        "key": _hex(result.key),
        "best_key": _hex(result.best_key),
        "confirmed": result.confirmed,
        "refuted": result.refuted,
        "key_length_assumed": result.length_assumed,
        "summary": headline,
        "attack": run.attempt.name,
        "tried": list(run.tried),
        "traces_needed": run.traces_needed,
        "axis": run.axis.to_dict(),
        "bytes": guesses,
        "round_key": _guesses(result),
        "next_round_bytes": [
            {"byte": byte.byte, "best_guess": byte.best_guess, "found": byte.found}
            for byte in (result.next_round.bytes if result.next_round else ())
        ],
        "key_rank": key_rank_data(run.key_ranks),
    }
    rows = [
        [
            str(guess["byte"]),
            " or ".join(f"0x{value:02x}" for value in [guess["best_guess"], *guess["equivalent_guesses"]][:4]),
            "yes" if guess["found"] else "no",
            f"{guess['correlation']:.3f}",
            f"{guess['runner_up_correlation']:.3f}",
            run.axis.beside(" × ".join(map(str, guess["samples"])), *guess["samples"]),
            chance(guess["p_value"]),
            "–" if guess["true_rank"] is None else f"{guess['true_rank']:g}",
        ]
        for guess in guesses
    ]
    table = Table(
        f"The {_round_key(result)}, {noun} by {noun}",
        [noun, "best guess", "found", "correlation", "runner-up", "at sample", "p", "true rank"],
        rows,
    )
    legend = "The best guess is orange where it is found and blue where not; grey is the largest of the others."
    plots = [
        Plot(
            "cpa-time",
            "Correlation against time",
            legend,
            partial(_panels, run, _against_time, run.axis.label if run.settings["order"] == 1 else "pair of samples"),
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
    if result.algorithm.is_custom:
        return "key"
    round = result.algorithm.round_of(result.target)
    return {1: "first round's key", result.algorithm.rounds: "last round's key"}.get(
        round or 0, f"key of round {round}"
    )


def _guesses(result: Cpa) -> str:
    """The best guesses in hex, each in as many digits as the largest needs."""
    digits = len(f"{result.target.guesses - 1:x}")
    return "".join(f"{guess:0{digits}x}" for guess in result.guesses.tolist())


def _headline(run: CpaRun) -> str:
    result = run.cpa
    traces = counted(run.settings["traces"], "trace")
    found = [byte.byte for byte in result.bytes if byte.found]
    assumed = f"Nothing tells the key's length, so {result.algorithm.name} is assumed." if result.length_assumed else ""
    if result.confirmed is False and all(result.found):
        assumed = ""
    enough = f"In the stored order, {run.traces_needed:,} of the {traces} are enough." if run.traces_needed else ""
    if result.refuted:
        words = [f"From {traces}, CPA finds no part of the key.", _refutation(run)]
    elif result.key is not None:
        later = len(result.later_rounds)
        rounds = ""
        if later == 1:
            rounds = ", and on the next round"
        elif later:
            rounds = f", and on {later} later rounds"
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
        parts = numbered(result.algorithm.part_name, found)
        opening = f"From {traces}, {run.attempt.name} finds {parts} of the {_round_key(result)}."
        left = guesses_left(run.key_ranks, result.algorithm) if run.key_ranks else ""
        words = [opening, enough, _best_guess(result), assumed, left]
    else:
        words = [
            f"From {traces}, CPA finds no part of the key; it tried {', '.join(run.tried)}.",
            _best_guess(result),
            assumed,
        ]
    return " ".join(filter(None, words))


def _refutation(run: CpaRun) -> str:
    result = run.cpa
    causes = "The device may run a dummy round under another key, or the texts may be wrong."
    if result.length_assumed:
        causes += " Or the key is longer, and the next round is not in the traces."
    return (
        f"In {run.attempt.name}, {_guesses(result)} stands out as a guess of the {_round_key(result)}, "
        f"but the ciphertexts refute it as that of {result.algorithm.name}. {causes}"
    )


def _best_guess(result: Cpa) -> str:
    if result.confirmed is False and all(result.found) and result.length_assumed:
        return (
            f"That round key, {_guesses(result)}, gives no key that fits the ciphertexts: either the key is "
            "longer and the next round is not in the traces, or the texts are wrong."
        )
    if result.best_key is not None:
        state = "the ciphertexts show that it is wrong" if result.confirmed is False else "it is not confirmed"
        return f"The best guess at the key is {_hex(result.best_key)}, but {state}."
    algorithm = result.algorithm
    if len(result.bytes) < result.target.parts or algorithm.round_key_bits == 8 * algorithm.key_length:
        return ""
    part = f"The best guess at the {_round_key(result)} is {_guesses(result)}"
    if algorithm.is_custom:
        return f"{part}; nothing confirms it."
    return f"{part}, and is not confirmed; it is only a part of the key of {algorithm.name}."


def _byte_data(run: CpaRun, byte: ByteGuess, true_rank: float | None) -> dict[str, Any]:
    peaks = byte.history[-1].plain
    return {
        "byte": byte.byte,
        "best_guess": byte.best_guess,
        "equivalent_guesses": list(byte.ties),
        "found": byte.found,
        "p_value": byte.p_value,
        "correlation": float(peaks[byte.best_guess]),
        "runner_up_correlation": float(np.delete(peaks, [byte.best_guess, *byte.ties]).max(initial=0)),
        "samples": run.attempt.position(byte.sample),
        "true_rank": true_rank,
    }


def _panels(
    run: CpaRun, curves: Callable[[CpaRun, ByteGuess], list[Curve]], across: str, figure: "Figure"
) -> list[Panel]:
    titled = [
        (f"{run.cpa.algorithm.part_name} {byte.byte}: 0x{byte.best_guess:02x}", curves(run, byte))
        for byte in run.cpa.bytes[:MOST_PANELS]
    ]
    return draw_grid(figure, titled, across, "|correlation|", log=across == "traces")


def _best(byte: ByteGuess, x: Array, y: Array, width: float) -> Curve:
    return Curve(f"best guess, {'found' if byte.found else 'not found'}", x, y, colour(byte.found), width=width)


def _against_time(run: CpaRun, byte: ByteGuess) -> list[Curve]:
    peaks = byte.history[-1]
    assert peaks.curves is not None
    curves = np.abs(peaks.curves)
    time = np.arange(curves.shape[1]) * peaks.step
    if run.attempt.order == 1:
        time = run.attempt.samples[time]
    others = np.delete(curves, [byte.best_guess, *byte.ties], axis=0).max(axis=0, initial=0)
    band = Curve("other guesses", time, others, GREY, np.zeros(len(time)), opacity=0.6, width=0)
    if run.best_curves is None:
        return [band, _best(byte, time, curves[byte.best_guess], 0.7)]
    exact = np.abs(run.best_curves[[part.byte for part in run.cpa.bytes].index(byte.byte)])
    return [band, _best(byte, run.attempt.samples, exact, 0.7)]


def _against_traces(run: CpaRun, byte: ByteGuess) -> list[Curve]:
    traces, peaks = (np.array([getattr(stage, name) for stage in byte.history]) for name in ("traces", "plain"))
    others = np.delete(peaks, [byte.best_guess, *byte.ties], axis=1).max(axis=1, initial=0)
    return [Curve("other guesses", traces, others, GREY), _best(byte, traces, peaks[:, byte.best_guess], 1.4)]
