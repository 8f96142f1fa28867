"""What the report of `evaluate` says of traces that have labels and no key."""

from dataclasses import replace

from evelab.attacks.profiled.results import Evaluation
from evelab.core.information import Estimate
from evelab.report import findings
from evelab.report.document import Document, Table, counted
from evelab.search.labels import NAME


def for_labels(document: Document, evaluation: Evaluation) -> Document:
    """The usual report, without what it says of key guesses."""
    if evaluation.settings.get("target") != NAME:
        return document
    headline = _headline(evaluation)
    rows = []
    for result in evaluation.results:
        assert result.score.information is not None
        rows.append(
            [result.model, _bits(result.score.information), f"{result.parameters or 0:,}", f"{result.fit_seconds:.1f}"]
        )
    table = Table("Models", ["model", "bits a trace", "parameters", "fit (s)"], rows)
    evidence = findings.evidence_tables(evaluation.search, evaluation.doubts, leaks=evaluation.verdict == "leaks")
    results = [result | {"best_guess": None} for result in document.data["results"]]
    assumed = ["The labels of the profiling traces. No key was known, so nothing checks what the labels are."]
    return replace(
        document,
        headline=headline,
        data={**document.data, "summary": headline, "results": results},
        tables=[*evidence, table],
        lists={**document.lists, "What the attacker was assumed to know": assumed},
    )


def _bits(information: Estimate) -> str:
    return f"{round(information.value, 4) + 0:.4f} ± {information.error:.4f}"


def _headline(evaluation: Evaluation) -> str:
    found = evaluation.search
    best = max(evaluation.results, key=lambda result: result.perceived_information or 0)
    assert best.score.information is not None
    learned = (
        f"On {counted(best.score.tested_traces, 'held-out trace')}, the model “{best.model}” has a perceived "
        f"information of {_bits(best.score.information)} bits a trace."
    )
    if evaluation.verdict != "leaks":
        return f"{learned} {findings.doubt_sentence(found, evaluation.doubts)}"
    own = next((finding for finding in found.findings if not finding.is_attack), None)
    leak = f"The labels leak at {own.place}; that is a leak of the key if they hang on it." if own else ""
    unranked = "Without the key, the model's guesses cannot be ranked."
    return " ".join(filter(None, [leak, findings.attack_sentence(found), learned, unranked]))
