"""Shares without masks for several bytes: which samples and which forms of each secret are worth learning from."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from evelab.algorithms.target import Form
from evelab.core.arrays import Array, IndexArray, evenly_spaced
from evelab.core.memory import give_back_memory
from evelab.core.parallel import reporting_mapper
from evelab.core.progress import Progress, silent
from evelab.core.views import select_rows
from evelab.models.blind.pair_scan import paired_samples
from evelab.models.blind.pairs import learn_pairs
from evelab.models.graph.assembling import Limits
from evelab.models.graph.factors import Factor
from evelab.models.graph.fitted import FittedTemplate, GraphFit
from evelab.models.profiling import Profiling
from evelab.models.screen import MOST_WHOLE, Screen
from evelab.models.templates.profile import Profile
from evelab.models.templates.samples import held_rows, read_samples
from evelab.models.templates.validation import HeldOutBeliefs, Validation, validation_rows
from evelab.search.explain import NEAR
from evelab.search.features import level_apart, read_features, whitened, without_common_noise

MOST_VALUES = 125_000_000
"""Samples that one byte's pairs are learned from; further profiling traces are not used."""
PAIRED_VALUES = 250_000_000
PAIRED_TRACES = 20_000


def add_hidden_pairs(
    profiling: Profiling,
    graph_fits: Mapping[int, GraphFit],
    screen: Screen,
    limits: Limits,
    seed: int,
    progress: Progress,
) -> dict[int, GraphFit]:
    """The graphs with the pairs of shares that add to them."""
    traces = profiling.traces
    progress("Searching for shares", 0)
    picks = _picks(profiling, list(graph_fits), screen)
    if not picks:
        return {}
    every = np.unique(np.concatenate(list(picks.values())))
    rows = held_rows(len(traces), len(every) * traces.dtype.itemsize)
    rows = rows[evenly_spaced(len(rows), MOST_VALUES // max(map(len, picks.values())))]
    samples = read_samples(traces, rows, every, profiling.mapper)
    give_back_memory()
    held_out = validation_rows(len(rows), seed, inputs=profiling.inputs_of(rows))

    @cache
    def whole() -> Profile:
        return Profile(samples.values, held_out)

    def profile_of(byte: int, form: Form, columns: IndexArray) -> Profile:
        plain = samples.at(columns)
        hidden = profiling.without_text_leak(plain, rows, byte, form, seed)
        return whole() if hidden is samples.values else Profile(hidden, held_out)

    def extended(byte: int, progress: Progress = silent) -> GraphFit:
        graph_fit = graph_fits[byte]
        secret = profiling.secrets[byte][rows]
        if not np.array_equal(graph_fit.evidence.secret, secret[held_out]):  # its fits saw other traces
            graph_fit = replace(
                graph_fit,
                evidence=HeldOutBeliefs(secret, held_out, profiling.inputs_of(rows)),
                held_out=rows[held_out],
                traces=len(rows),
                other_bits=graph_fit.information,
            )
        for form in (form for form in profiling.forms if (byte, form) in picks):
            columns = picks[byte, form]
            room = limits.factors - len(graph_fit.gains)
            profile = profile_of(byte, form, columns)
            validation = Validation(profile.validation, form.table, graph_fit.evidence)
            pairs = learn_pairs(profile, form.table[secret], validation, room, limits.dimensions, progress)
            for number, (trained, final, bits) in enumerate(pairs, 1):
                title = f"pair {number}" if len(profiling.forms) == 1 else f"{form.name}, pair {number}"
                names = [f"{title}, one share", f"{title}, other share"]
                fit = FittedTemplate.of(trained, final, profile, columns, names, np.ones((2, 256)))
                graph_fit.add(Factor((fit.template,), (form.table,)), bits, [fit])
        return graph_fit

    if len(graph_fits) == 1:
        return {byte: extended(byte, progress) for byte in graph_fits}
    searching = reporting_mapper("Searching for shares", progress)
    return dict(zip(graph_fits, searching(extended, graph_fits), strict=True))


def _picks(profiling: Profiling, places: list[int], screen: Screen) -> dict[tuple[int, Form], IndexArray]:
    """Where the samples' whole covariance is known, the secret's own form gets them all. Else, products choose."""
    traces = profiling.traces
    secret_form = profiling.forms[0]
    allowed = {(byte, form): profiling.samples_allowed(byte, form) for byte in places for form in profiling.forms}
    free = [choice for choice, samples in allowed.items() if samples is None]
    picks = {choice: samples for choice, samples in allowed.items() if samples is not None and len(samples)}
    if screen.bank is not None:
        picks |= {choice: np.arange(traces.shape[1]) for choice in free if choice[1] is secret_form}
    if not (sought := [choice for choice in free if choice not in picks]):
        return picks
    rows = screen.rows
    features = screen.features
    if screen.traces < min(len(traces), PAIRED_TRACES):  # products need more traces than single samples do
        rows = evenly_spaced(len(traces), PAIRED_TRACES)
        width = -(-len(rows) * traces.shape[1] // PAIRED_VALUES)
        features = read_features(select_rows(traces, rows), width, mapper=profiling.mapper)
    features = features.take(slice(int(features.stops.argmax()) + 1))  # each sample once
    if screen.bank is None:
        features = without_common_noise(features) or features
    elif apart := level_apart(features):
        features = apart[0]
    secrets = {(byte, form): form.table[profiling.secrets[byte][rows]] for byte, form in sought}
    paired = paired_samples(features, secrets)
    if not paired and screen.bank is None and traces.shape[1] <= MOST_WHOLE:  # no filter will see through the noise
        paired = paired_samples(whitened(features), secrets)
    picks |= paired
    for byte, found in profiling.found.items():
        if (byte, secret_form) in sought and len(found):
            near = _with_neighbours(found, traces.shape[1])
            picks[byte, secret_form] = np.union1d(picks.get((byte, secret_form), near), near)[:MOST_WHOLE]
    return picks


def _with_neighbours(samples: Array, count: int) -> IndexArray:
    return np.unique(np.clip(samples[:, None] + np.arange(-NEAR, NEAR + 1), 0, count - 1))
