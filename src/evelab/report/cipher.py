"""The reports of `cipher train`, `cipher audit` and `cipher send`."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from statistics import median
from typing import TYPE_CHECKING, Any

import numpy as np

from evelab.cipher.audit.auditing import Attack, Audit
from evelab.cipher.audit.sending import Transmission
from evelab.cipher.game.training import Game
from evelab.report.document import Document, Plot, Table, counted
from evelab.report.drawing import GREY, colour, legend

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def audit_document(audit: Audit, name: str = "a cipher") -> Document:
    headline = _audit_headline(audit)
    data = {
        "verdict": audit.verdict,
        "summary": headline,
        "best_bits_wrong": audit.best_bits_wrong,
        "cheapest_attack": audit.cheapest and audit.cheapest.name,
        "proof": audit.proof,
        "attacks": [_attack_data(attack) for attack in audit.attacks],
        "known_plaintext": _attack_data(audit.known_plaintext),
    }
    header = ["attacker", f"bits wrong of {audit.bits}", "bits learned", "works", "seconds", "remark"]
    apart = _attack_row(audit.known_plaintext)
    apart[-1] = "no part of the verdict: it breaks a one-time pad too"
    proof = {"holds": "holds for all inputs", "fails": "fails", "not run": "not run: it needs the weights of a pad"}[
        audit.proof
    ]
    table = Table(
        "The audit", header, [*map(_attack_row, audit.attacks), ["exact proof", "", "", "", "", proof], apart]
    )
    caption = "The mean change of each ciphertext element when one input bit flips. Note the two scales."
    plot = Plot("dependence", "What the ciphertext depends on", caption, partial(_draw_dependence, audit))
    settings = {"bits": audit.bits, "key_bits": audit.key_bits, "seed": audit.seed}
    return Document(f"Audit of {name}", audit.verdict, headline, data, [table], [plot], settings=settings)


def _audit_headline(audit: Audit) -> str:
    if audit.verdict == "proven":
        return (
            "For every message and key, Bob is right and the ciphertext is independent of the message: a one-time "
            "pad, if each key is used once."
        )
    if (cheapest := audit.cheapest) is None:
        tried = ", ".join(attack.name for attack in audit.attacks if not attack.not_run)
        return f"None of these attackers gained anything: {tried}. That is no proof of secrecy."
    best = audit.ranked()[0]
    parity = next(
        (
            f" Without the key, {attack.detail}."
            for attack in audit.attacks
            if attack.detail and audit.best_bits_wrong > 0.4 * audit.bits
        ),
        "",
    )
    return (
        f"An eavesdropper learns about the message. The cheapest attack that works is {cheapest.name}; the "
        f"best, {best.name}, "
        f"gets {audit.best_bits_wrong:.2f} of {audit.bits} bits wrong, where guessing gets {audit.bits / 2:g}.{parity}"
    )


def _attack_data(attack: Attack) -> dict[str, Any]:
    return {
        **{
            name: getattr(attack, name)
            for name in ("name", "not_run", "works", "p_value", "examples", "seconds", "detail")
        },
        "bits_wrong": attack.bits_wrong and attack.bits_wrong.value,
        "bits_wrong_error": attack.bits_wrong and attack.bits_wrong.error,
        "perceived_information": attack.information and attack.information.value,
    }


def _attack_row(attack: Attack) -> list[str]:
    if attack.bits_wrong is None:
        return [attack.name, "", "", "", "", f"not run: {attack.not_run}"]
    learned = "" if attack.information is None else f"{round(attack.information.value, 2) + 0:.2f}"
    wrong = f"{attack.bits_wrong.value:.2f} ± {attack.bits_wrong.error:.2f}"
    return [attack.name, wrong, learned, "yes" if attack.works else "no", f"{attack.seconds:.1f}", attack.detail]


def game_document(games: Sequence[Game], audits: Sequence[Audit] = ()) -> Document:
    """Of several games, the first that converged is the one described in full."""
    chosen = representative(games)
    game, audited = games[chosen], audit_document(audits[chosen]) if audits else None
    recipe, successes = game.recipe, sum(played.converged for played in games)
    outcome = "converged after" if game.converged else "did not converge in"
    headline = (
        f"The {recipe.name} game {outcome} {counted(game.loops, 'loop')} ({game.seconds:.1f} s): "
        f"Bob gets {game.bob.soft:.3f} and Eve {game.eve.soft:.2f} of {recipe.bits} bits wrong."
    )
    data = _game_data(game) | {"audit": audited and audited.data}
    verdicts: list[str | None] = [audit.verdict for audit in audits] or [None] * len(games)
    if len(games) > 1:
        headline = (
            f"{successes} of {len(games)} games converged, in a median of "
            f"{median(played.seconds for played in games):.1f} s. Seed {game.seed}: {headline}"
        )
        data |= {
            "success_rate": successes / len(games),
            "runs": [
                _game_data(played) | {"verdict": verdict} for played, verdict in zip(games, verdicts, strict=True)
            ],
        }
    header = [
        "seed",
        "converged",
        "loops",
        "restarts",
        "Bob soft",
        "Bob hard",
        "Eve soft",
        "Eve hard",
        "retrained Eve",
        *["audit"] * bool(audits),
    ]
    rows = [
        [*_game_row(played), *([verdict] if verdict else [])] for played, verdict in zip(games, verdicts, strict=True)
    ]
    plots = [
        Plot(
            "learning",
            "Learning curves",
            "Soft bits wrong at each check. Dashed lines are the stopping rule, and grey ones restarts.",
            partial(_draw_learning, game),
        )
    ]
    if any(game.retrained):
        plots.append(
            Plot(
                "retrained-eves",
                "Retrained Eves",
                "Each Eve starts afresh against the finished Alice.",
                partial(_draw_retrained, game),
            )
        )
    verdict = "not-converged" if not game.converged else audited.verdict if audited else "converged"
    return Document(
        f"Alice, Bob and Eve: the {recipe.name} recipe",
        verdict,
        f"{headline} {audited.headline}" if audited else headline,
        data | {"summary": headline},
        [Table("Bits wrong", header, rows), *(audited.tables if audited else ())],
        [*plots, *(audited.plots if audited else ())],
        settings={**asdict(recipe), "seed": games[0].seed, "runs": len(games)},
    )


def representative(games: Sequence[Game]) -> int:
    return next((index for index, game in enumerate(games) if game.converged), 0)


def _game_data(game: Game) -> dict[str, Any]:
    return {
        "recipe": game.recipe.name,
        **{
            name: getattr(game, name)
            for name in (
                "converged",
                "loops",
                "bob_bits_wrong",
                "eve_bits_wrong",
                "seconds",
                "retraining_seconds",
                "seed",
            )
        },
        "bob_hard_bits_wrong": game.bob.hard,
        "eve_hard_bits_wrong": game.eve.hard,
        "restarts": len(game.restarts),
        "retrained_eves": [min(curve) for curve in game.retrained if curve],
    }


def _game_row(game: Game) -> list[str]:
    retrained = min((min(curve) for curve in game.retrained if curve), default=None)
    errors = [
        f"{game.bob.soft:.3f}",
        f"{game.bob.hard:.3f}",
        f"{game.eve.soft:.2f}",
        f"{game.eve.hard:.2f}",
        "–" if retrained is None else f"{retrained:.2f}",
    ]
    return [str(game.seed), "yes" if game.converged else "no", f"{game.loops:,}", str(len(game.restarts)), *errors]


def transmission_document(sent: Transmission) -> Document:
    rows = [[reading.reader, reading.text, f"{reading.bits_wrong:,}"] for reading in sent.readings]
    headline = f"Alice sent {counted(sent.bits, 'bit')} in {counted(sent.blocks, 'block')}, each under a fresh key."
    note = "This is a demonstration. For real secrets, use a vetted tool such as age or libsodium."
    return Document(
        "One text",
        "",
        headline,
        asdict(sent),
        [Table("What each reads", ["reader", "reads", "bits wrong"], rows)],
        notes=[note],
    )


def _draw_learning(game: Game, figure: "Figure") -> None:
    axes, (loops, bob, eve) = figure.subplots(), np.array(game.history, float).T
    for index, (name, errors, threshold) in enumerate(
        (("Bob", bob, game.recipe.bob_threshold), ("Eve", eve, game.recipe.eve_threshold))
    ):
        if np.isfinite(errors).any():
            axes.plot(loops, errors, color=colour(index), label=name)
            axes.axhline(threshold, color=colour(index), linestyle="--", linewidth=0.8)
    for loop in game.restarts:
        axes.axvline(loop, color=GREY, linewidth=0.8)
    axes.set(xlabel="loops", ylabel="bits wrong", xlim=(0, None), ylim=(-0.1, game.recipe.bits * 0.55))
    legend(axes)


def _draw_retrained(game: Game, figure: "Figure") -> None:
    axes = figure.subplots()
    for index, curve in enumerate(game.retrained):
        axes.plot(
            np.arange(1, len(curve) + 1) * game.recipe.eve_round_steps,
            curve,
            ".-",
            color=colour(index),
            label=f"reset {index + 1}" if index < 10 else None,
        )
    axes.axhline(game.eve.soft, color="black", linestyle="--", linewidth=0.8, label="the game's Eve")
    axes.axhline(game.recipe.bits / 2, color=GREY, linewidth=0.8, label="guessing")
    axes.set(xlabel="steps", ylabel="bits wrong")
    legend(axes)


def _draw_dependence(audit: Audit, figure: "Figure") -> None:
    parts = np.hsplit(audit.dependence, [audit.bits])
    for axes, name, part in zip(figure.subplots(1, 2), ("message", "key"), parts, strict=True):
        figure.colorbar(axes.imshow(part, cmap="Blues", vmin=0, aspect="auto"))
        axes.set(xlabel=f"{name} bit", ylabel="ciphertext element")
        axes.locator_params(integer=True)
        axes.grid(False)
