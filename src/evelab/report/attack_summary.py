"""What the models' attacks need, in words."""

import math
from collections.abc import Mapping, Sequence

from evelab.algorithms.algorithm import Algorithm
from evelab.attacks.key_search import SEARCH_BITS
from evelab.attacks.profiled.results import Evaluation, ModelResult, WholeKey
from evelab.core.words import numbered
from evelab.report.document import counted
from evelab.report.found_key import search_sentence
from evelab.report.whole_key import guesses_left, key_name


def interval(result: ModelResult) -> str:
    low, high = result.traces_to_disclosure_range or (0, None)
    return f"{low:,} or more" if high is None else f"{low:,} to {high:,}"


def _need(result: ModelResult) -> float:
    return result.traces_to_disclosure or math.inf


def _typical(results: Sequence[ModelResult]) -> ModelResult:
    """The median byte, since the best of many is partly luck."""
    return sorted(results, key=_need)[len(results) // 2]


def _successes(results: Sequence[ModelResult]) -> list[ModelResult]:
    return [result for result in results if result.succeeds]


def winning_results(evaluation: Evaluation) -> list[ModelResult]:
    """The bytes that leak, whether or not it finds them, for the model and the end of the cipher that do best."""
    groups: dict[tuple[str, str], list[ModelResult]] = {}
    for result in evaluation.results:
        if result.succeeds or result.found:
            groups.setdefault((result.model, result.text), []).append(result)
    useful = [results for results in groups.values() if _successes(results)]
    return min(useful, key=lambda results: (-len(_successes(results)), _need(_typical(results))), default=[])


def model_sentences(evaluation: Evaluation, whole_keys: Mapping[str, WholeKey]) -> str:
    if not (results := winning_results(evaluation)):
        return ""
    typical = _typical(results)
    hardest = max(results, key=_need)
    opening = _assumption(typical, evaluation.settings["profiling_traces"])
    noun = evaluation.search.algorithm.part_name
    of_round = " of the last round key" if typical.text == "ciphertext" else ""
    parts = numbered(noun, (result.byte for result in _successes(results)))
    leaking = f"key {parts}" if noun == "byte" and not of_round else parts + of_round
    if typical.score.truth is None:
        if evaluation.key_attack:
            return f"{opening} shows {leaking}."
        typical = min(results, key=lambda result: result.p_value)
        standing = "it stands out" if typical.score.stands_out else "it does not stand out from the others"
        guess = f"the best guess at {noun} {typical.byte} is 0x{typical.best_guess:02x}, and {standing}"
        return f"{opening} shows {leaking}. The attack key is unknown; {guess}."
    available = counted(typical.score.tested_traces, "attack trace")
    if typical.traces_to_disclosure is None:
        most = "it" if len(results) == 1 else f"the median of the {len(results)} that leak"
        return f"{opening} shows {leaking}, but the {available} are too few to single out {most}."
    need = f"about {counted(typical.traces_to_disclosure, 'trace')} (90% interval: {interval(typical)})"
    if len(results) == 1:
        value = f" (0x{typical.best_guess:02x})" if typical.recovered else ""
        return f"{opening} finds {leaking}{value} from {need}."
    most = f"{hardest.traces_to_disclosure:,}" if hardest.traces_to_disclosure else f"more than the {available}"
    how = ", by joining them" if any(result.joined for result in results) else ""
    words = f"{opening} finds {leaking}{how}. Of the {len(results)} that leak, the median takes {need}"
    words += f", and the hardest {most}."
    keys = [key for key in whole_keys.values() if (key.model, key.text) == (typical.model, typical.text)]
    return " ".join(
        [words, *(_key_sentence(key, evaluation.search.algorithm, evaluation.settings["traces"]) for key in keys[:1])]
    )


def unknown_key_sentence(evaluation: Evaluation) -> str:
    if (attack := evaluation.key_attack) is None:
        return ""
    traces = counted(evaluation.settings["attack_traces"], "attack trace")
    words = f"By “{attack.model}” on {traces}, {search_sentence(attack.found, evaluation.search.algorithm)}"
    if attack.found.confirmed and not attack.is_vetted:
        return f"{words} Nothing shows that the model did not know this key before."
    return f"{words} For a longer search, use evelab attack." if attack.found.confirmed is False else words


def _assumption(result: ModelResult, profiling_traces: int) -> str:
    if not result.fitted_here:
        return f"Made elsewhere, “{result.model}”"
    known = "keys and masks" if result.masks_used else "keys"
    return f"Profiled on {counted(profiling_traces, 'trace')} with their {known}, the model “{result.model}”"


def _key_sentence(key: WholeKey, algorithm: Algorithm, traces: int | None) -> str:
    half = key.traces_for(0.5)
    most = key.traces_for(0.9)
    search = ""
    if key.traces_with_search:
        search = f" It is among the likeliest 2^{SEARCH_BITS} after {counted(key.traces_with_search, 'trace')}."
    if traces or half is None:
        return guesses_left(key.ranks, algorithm, traces) + search
    more = f", and in 90% after {most:,}" if most else ""
    subject = key_name(algorithm).capitalize()
    return f"{subject} ranks first in half of the random orders after {counted(half, 'trace')}{more}.{search}"
