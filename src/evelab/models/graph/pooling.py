"""Giving the bytes' graphs the template that they share, where validation prefers it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np
import scipy

from evelab.algorithms.target import Form
from evelab.core.arrays import ByteArray, FloatArray, IndexArray, evenly_spaced
from evelab.models.graph.factors import Factor, SharedLikelihoods, ShareGraph
from evelab.models.graph.fitted import FittedTemplate, GraphFit
from evelab.models.profiling import Profiling
from evelab.models.screen import MOST_WHOLE
from evelab.models.templates.pooled import CLEAR_Z, agreement, loop_shifts, pooled_component, spectrum_of
from evelab.models.templates.profile import Profile
from evelab.models.templates.regression import ShareMoments
from evelab.models.templates.samples import Samples, read_samples
from evelab.search.explain import NEAR
from evelab.search.features import read_features
from evelab.search.one_function import FEWEST_BYTES
from evelab.search.scan import Scan
from evelab.statistics.uniformity import is_uniform

MOST_SAMPLES = 4096
POOLED_VALUES = 16_000_000
FEWEST_TRACES = 5000
"""So many are used, however long they are."""
TRACES_A_SAMPLE = 8


def with_pooled_template(profiling: Profiling, graph_fits: Mapping[int, GraphFit]) -> dict[int, GraphFit]:
    """The graphs that it improves."""
    form = next((form for form in profiling.forms if form.linear), profiling.forms[0])
    labels = {byte: form.table[secret] for byte, secret in profiling.secrets.items()}
    labels = {byte: values for byte, values in labels.items() if is_uniform(np.bincount(values, minlength=256))}
    open_fits = {byte: fit for byte, fit in graph_fits.items() if byte in labels and _takes_factors(fit.graph)}
    # Under one key, bytes may also agree through the text. The search has ruled that out for what it found.
    if len(labels) < FEWEST_BYTES or not open_fits or not (profiling.keys_vary or profiling.found):
        return {}
    if not len(columns := _span(profiling)):
        return {}
    held_out = next(iter(open_fits.values())).held_out
    count = max(POOLED_VALUES // len(columns), FEWEST_TRACES)
    rows = np.union1d(evenly_spaced(len(profiling.traces), count), held_out)
    samples = read_samples(profiling.traces, rows, columns, profiling.mapper)
    labels = {byte: values[rows] for byte, values in labels.items()}
    texts = {}
    if form.linear and not profiling.keys_vary:
        texts = {byte: profiling.hypotheses[byte].public[rows] for byte in labels}
    fits = _pooled_fits(samples, labels, texts, np.searchsorted(rows, held_out), form)
    improved = {byte: _starting_from(fits[byte], form, fit) for byte, fit in open_fits.items() if byte in fits}
    return {byte: fit for byte, fit in improved.items() if fit.evidence.beats(open_fits[byte].evidence, errors=1)}


def _takes_factors(graph: ShareGraph) -> bool:
    return not graph.slots and graph.multiplier is None


def _span(profiling: Profiling) -> IndexArray:
    """All samples, or of long traces the stretch that holds what the search found."""
    samples = profiling.traces.shape[1]
    if samples <= MOST_SAMPLES:
        return np.arange(samples)
    found = np.concatenate([np.empty(0, np.intp), *profiling.found.values()])
    if not len(found) or np.ptp(found) >= MOST_SAMPLES:
        return found[:0]
    first = int(np.clip((found.min() + found.max() + 1 - MOST_SAMPLES) // 2, 0, samples - MOST_SAMPLES))
    return np.arange(first, first + MOST_SAMPLES)


def _pooled_fits(
    samples: Samples, labels: Mapping[int, ByteArray], texts: Mapping[int, ByteArray], held_out: IndexArray, form: Form
) -> dict[int, FittedTemplate]:
    if (placed := _places(samples, np.array(list(labels.values())), hides_text=bool(texts))) is None:
        return {}
    columns, by_order = placed
    shifts = dict(zip(labels, by_order.tolist(), strict=True))
    profiles = {shift: Profile(samples.at(columns + shift), held_out) for shift in set(shifts.values())}

    def moments(by_byte: Mapping[int, ByteArray]) -> list[tuple[ShareMoments, ShareMoments]]:
        return [profiles[shifts[byte]].moments(values[:, None]) for byte, values in by_byte.items()]

    of_values = moments(labels)
    of_texts = moments(texts)
    trained, final = (
        pooled_component([one[part] for one in of_values], [one[part] for one in of_texts]) for part in (0, 1)
    )
    if trained is None or final is None:
        return {}

    @cache
    def fit(shift: int) -> FittedTemplate:
        names = [f"{form.name}, as all bytes leak it"]
        return FittedTemplate.of(trained, final, profiles[shift], columns + shift, names, np.ones((1, 256)))

    return {byte: fit(shift) for byte, shift in shifts.items()}


def _places(samples: Samples, labels: ByteArray, *, hides_text: bool) -> tuple[IndexArray, IndexArray] | None:
    """The samples of the byte that leaks first, and how much later each byte's come. None if they agree nowhere."""
    scan = Scan(read_features(samples.values, 1))
    spectra = np.array(scan.by_class(labels, lambda _, __, sums: spectrum_of(sums, len(samples))))
    options = [np.zeros(len(labels), np.intp), loop_shifts(spectra, hides_text=hides_text)]
    agreements = [(agreement(_lined_up(spectra, shifts)), shifts) for shifts in options if shifts is not None]
    by_sample, shifts = max(agreements, key=lambda option: np.sum(option[0][option[0] > CLEAR_Z]))
    if max(by_sample.max(), by_sample.sum() / len(by_sample) ** 0.5) <= CLEAR_Z:
        return None
    # Neighbours that show nothing themselves tell the noise.
    nearby = scipy.ndimage.maximum_filter1d(by_sample, 2 * NEAR + 1) + by_sample / 2
    most = min(MOST_WHOLE, len(samples) // TRACES_A_SAMPLE)
    if shifts.any():
        most = min(most, int(np.count_nonzero(nearby > CLEAR_Z)))
    return samples.columns[np.sort(np.argsort(-nearby)[: max(most, 1)])], shifts


def _lined_up(spectra: FloatArray, shifts: IndexArray) -> FloatArray:
    length = spectra.shape[2] - shifts.max()
    return np.array([one[:, shift : shift + length] for one, shift in zip(spectra, shifts, strict=True)])


def _starting_from(pooled: FittedTemplate, form: Form, earlier: GraphFit) -> GraphFit:
    """A graph of the pooled template, and of those earlier factors that still add to it."""
    fits = earlier.fits | {pooled.template: pooled}
    reading = SharedLikelihoods(len(earlier.held_out), lambda template: fits[template].on_held_out())
    graph_fit = replace(earlier, evidence=earlier.evidence.emptied(), graph=ShareGraph(), fits={}, gains={})
    for factor in [Factor((pooled.template,), (form.table,)), *earlier.graph.factors]:
        own = [fits[template] for template in (*factor.masks, *factor.shares)]
        if factor.keyed:  # no other factor holds the key's own leak
            graph_fit.add(factor, earlier.gains[factor], own)
            continue
        log_likelihood = factor.log_likelihood(factor.likelihoods(reading))
        weight, gain = graph_fit.evidence.weight(log_likelihood)
        if gain.beats(errors=1):
            graph_fit.evidence.accept(np.float32(weight) * log_likelihood)
            graph_fit.add(replace(factor, weight=weight), gain.mean, own)
    masks_used = earlier.masks_used and len(graph_fit.gains) > 1
    return replace(graph_fit, masks_used=masks_used)
