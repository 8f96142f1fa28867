"""The report of `evaluate`, `score` and `demo`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from evelab.attacks.confirmation import FoundKey
from evelab.attacks.profiled.results import Evaluation, ModelResult, WholeKey
from evelab.core.words import ranges, sentence
from evelab.preparation.axis import Axis
from evelab.report import findings
from evelab.report.attack_summary import interval, model_sentences, unknown_key_sentence
from evelab.report.document import Document, Table, chance, counted
from evelab.report.evaluation_plots import evaluation_plots
from evelab.report.found_key import found_key_data
from evelab.report.inner_values import inner_data, inner_plot, inner_table
from evelab.report.repeats import spread_data, spread_table
from evelab.report.share_graph import graph_plots
from evelab.report.shares import shares_plots, shares_table
from evelab.report.timeline import findings_plots
from evelab.report.whole_key import key_needs, key_rank_data, key_rank_plot, needs_data

MOST_QUIET_ROWS = 4
"""More rows without a leak are merged, so that they do not bury those with one."""


def evaluation_document(evaluation: Evaluation) -> Document:
    keys = evaluation.whole_keys()
    needs = {model: key_needs(key) for model, key in keys.items()}
    found = evaluation.search
    axis = evaluation.axis
    headline = _headline(evaluation, keys)
    noun = found.algorithm.part_name
    data = {
        "verdict": evaluation.verdict,
        "summary": headline,
        "dataset": evaluation.dataset,
        "axis": axis.to_dict(),
        **findings.search_data(found, evaluation.evidence, axis),
        "results": [_result_data(result, axis) for result in evaluation.results],
        "key_rank": {model: key_rank_data(key.ranks) for model, key in keys.items()},
        "key_success_rate": {model: _success_data(key) for model, key in keys.items()},
        **found_key_data(evaluation.key_attack.found if evaluation.key_attack else FoundKey()),
        "key_traces": {model: needs_data(of_model) for model, of_model in needs.items()},
        "inner_values": [
            {"model": attack.model, **facts}
            for attack in evaluation.rounds
            for facts in inner_data(attack.inner, attack.first_sample)
        ],
    }
    floored = [
        f"The model “{result.model}”, {noun} {result.byte}: {counted(result.score.floored_traces, 'trace')} gave "
        "the true value less than 2^-40, and counted as that."
        for result in evaluation.results
        if result.score.floored_traces
    ]
    evidence = findings.evidence_tables(found, evaluation.doubts, leaks=evaluation.verdict == "leaks", axis=axis)
    span = evaluation.framing.columns if evaluation.framing else slice(0, evaluation.settings["samples"])
    columns = (span.start, span.stop)
    ranks = {model: key.ranks for model, key in keys.items()}
    joined = [(attack, attack.inner) for attack in evaluation.rounds if attack.inner]
    return Document(
        f"Side-channel evaluation of {evaluation.dataset}",
        evaluation.verdict,
        headline,
        data,
        [
            *evidence,
            _results_table(evaluation.results, noun),
            spread_table(evaluation.results, noun),
            _details_table(evaluation),
            shares_table(evaluation.results, axis, noun),
            *(replace(inner_table(inner, one.first_sample, one.model), in_terminal=False) for one, inner in joined),
        ],
        [
            *findings_plots(found, columns, axis),
            *evaluation_plots(evaluation),
            *graph_plots(evaluation.results, columns, axis),
            *(inner_plot(inner, attack.model, number) for number, (attack, inner) in enumerate(joined)),
            *shares_plots(evaluation.results, columns, axis),
            *([key_rank_plot(ranks, found.algorithm, needs)] if ranks else []),
        ],
        {
            "What the attacker was assumed to know": _assumptions(evaluation),
            "What was not tested": list(map(sentence, evaluation.not_tested)),
        },
        [*evaluation.notes, *floored],
        evaluation.settings,
    )


def _headline(evaluation: Evaluation, keys: Mapping[str, WholeKey]) -> str:
    found = evaluation.search
    if evaluation.verdict == "inconclusive":
        return f"{findings.doubt_sentence(found, evaluation.doubts)} {unknown_key_sentence(evaluation)}".strip()
    if evaluation.verdict == "no-leak-found":
        scope = findings.scope_sentence(evaluation.evidence)
        return f"{findings.pass_sentence(found)} {scope} {findings.not_tested_sentence(evaluation.not_tested)}"
    by_models = min((result.traces_to_disclosure or math.inf for result in evaluation.results), default=math.inf)
    sentences = [
        findings.feature_sentence(found, by_models),
        findings.attack_sentence(found),
        model_sentences(evaluation, keys),
        unknown_key_sentence(evaluation),
    ]
    attacks = " ".join(filter(None, sentences))
    unexploited = "The known key shows this; no attack that was tried exploits it, so there is no count of traces."
    if any(run.leaks for result in evaluation.results for run in result.repeats):
        unexploited = "A model exploits it with some of the seeds, but not with the first."
    return f"{findings.leak_sentence(found, evaluation.axis)} {attacks or unexploited}"


def _success_data(key: WholeKey) -> dict[str, Any]:
    return {"traces": key.success_traces.tolist(), "success_rate": key.success_rate.tolist()}


def _result_data(result: ModelResult, axis: Axis) -> dict[str, Any]:
    score = result.score
    curve = result.score.curve
    names = (
        "model",
        "byte",
        "masks_used",
        "leaks",
        "p_value",
        "best_guess",
        "traces_to_disclosure",
        "traces_to_disclosure_range",
        "perceived_information",
        "parameters",
        "fit_seconds",
        "predict_seconds",
        "target",
        "aligned",
        "key_varies",
        "public_hidden",
        "joined",
        "traces_alone",
    )
    return {
        **{name: getattr(result, name) for name in names},
        "perceived_information_error": score.information and score.information.error,
        "true_key_byte": score.truth if result.recovered else None,
        "margin": score.margin,
        "stands_out": score.stands_out,
        "tested_traces": score.tested_traces,
        "untestable": score.untestable,
        "shares": [share.facts() | findings.lines_data(axis, share.peak) for share in result.shares],
        "seeds": spread_data(result),
        "mean_rank": result.mean_rank,
        "success_rate": curve and curve.success_rate.tolist(),
        "rank_percentiles": curve
        and {
            "traces": curve.spread_traces.tolist(),
            **dict(zip(("5", "50", "95"), curve.spread.tolist(), strict=True)),
        },
    }


def _outcome(result: ModelResult) -> str:
    if result.joined and not result.leaks:
        return "with the others"
    return "yes" if result.leaks else "untestable" if result.score.untestable else "no"


def _guess(result: ModelResult) -> str:
    if result.key_varies:
        return "varies"
    is_shown = result.best_guess is not None and (result.succeeds or result.score.stands_out)
    return f"0x{result.best_guess:02x}" if is_shown else "–"


def _results_table(results: Sequence[ModelResult], noun: str) -> Table:
    def row(result: ModelResult) -> list[str]:
        information = result.score.information
        return [
            result.model,
            result.target,
            str(result.byte),
            _outcome(result),
            _guess(result),
            f"{result.traces_to_disclosure:,} ({interval(result)})" if result.traces_to_disclosure else "–",
            "–" if information is None else f"{round(information.value, 3) + 0:.3f}",
            "–" if result.parameters is None else f"{result.parameters:,}",
            f"{result.fit_seconds:.1f}" if result.fit_seconds else "–",
        ]

    header = [
        "model",
        "target",
        noun,
        "succeeds",
        "key guess",
        "traces to disclosure",
        "bits a trace",
        "parameters",
        "fit (s)",
    ]
    rows = [row(result) for result in results if result.succeeds or result.score.stands_out]
    quiet = [result for result in results if not (result.succeeds or result.score.stands_out)]
    if len(quiet) <= MOST_QUIET_ROWS or len({result.byte for result in quiet}) == 1:
        return Table("Models", header, [*rows, *map(row, quiet)])
    merged: dict[tuple[str, str, str], list[int]] = {}
    for result in quiet:
        merged.setdefault((result.model, result.target, _outcome(result)), []).append(result.byte)
    for (model, target, outcome), key_bytes in merged.items():
        rows.append([model, target, ranges(sorted(key_bytes), most=8), outcome, *["–"] * (len(header) - 4)])
    return Table("Models", header, rows)


def _details_table(evaluation: Evaluation) -> Table:
    def row(result: ModelResult) -> list[str]:
        information = result.score.information
        return [
            result.model,
            str(result.byte),
            "untestable" if result.score.untestable else chance(result.p_value),
            "–" if information is None else f"{round(information.value, 4) + 0:.4f} ± {information.error:.4f}",
            f"0x{result.best_guess:02x} by {result.score.margin:.1f} σ"
            if result.leaks and not result.key_varies
            else "–",
            _view_in_words(result),
            f"{result.predict_seconds:.2f}" if result.predict_seconds else "–",
        ]

    header = [
        "model",
        evaluation.search.algorithm.part_name,
        "corrected p",
        "perceived information",
        "best guess",
        "fitted with",
        "predict (s)",
    ]
    return Table(
        f"Each model and {header[1]}", header, [row(result) for result in evaluation.results], in_terminal=False
    )


def _view_in_words(result: ModelResult) -> str:
    words = [result.target, "masks used" if result.masks_used else "no masks"]
    if result.aligned:
        words.append("aligned")
    if result.joined:
        words.append(f"joined; alone {counted(result.traces_alone, 'trace') if result.traces_alone else 'not found'}")
    return ", ".join(words)


def _assumptions(evaluation: Evaluation) -> list[str]:
    settings = evaluation.settings
    found = evaluation.search
    texts = " and ".join(dict.fromkeys(found.algorithm.text_name(result.text) for result in evaluation.results))
    lines = []
    if found.traces:
        lines.append(f"The search is the evaluator's: it uses the keys of all {counted(found.traces, 'trace')}.")
    for attack in (finding for finding in found.findings if finding.is_attack and finding.target):
        text = found.algorithm.text_name(attack.target.field if attack.target else "")
        lines.append(
            f"For {attack.method}: the {text} of each trace, and no profiling. One pair of texts confirms a key."
        )
    if not evaluation.results:
        return lines
    lines.append(
        f"For the models: the {texts} of each of the {counted(settings['attack_traces'], 'attack trace')}, "
        "but neither their key nor their masks."
    )
    if settings["profiling_traces"]:
        lines.append(
            f"{counted(settings['profiling_traces'], 'profiling trace')} of the same kind of device, "
            "with their texts and keys."
        )
    if with_masks := dict.fromkeys(result.model for result in evaluation.results if result.masks_used):
        lines.append(f"For {', '.join(f'“{model}”' for model in with_masks)}: the masks of the profiling traces too.")
    if hidden := dict.fromkeys(result.model for result in evaluation.results if result.public_hidden):
        lines.append(
            f"Under one profiling key, a leak of the {texts} would pass for one of the secret, so it was hidden from "
            f"{', '.join(f'“{model}”' for model in hidden)}. Fitted on the traces as they are, a model may seem to "
            "need fewer traces against that key, and more against any other."
        )
    if any(share.role == "index" for result in evaluation.results for share in result.shares):
        lines.append("The order of the shuffled loop in the profiling traces, where that was recorded.")
    if any(not (result.fit_seconds or result.score.untestable) for result in evaluation.results):
        lines.append(
            "Whatever went into the models or predictions that were made elsewhere; they must not have seen "
            "the attack traces."
        )
    return lines
