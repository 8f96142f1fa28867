"""A template for each label that leaks, from one more pass over the profiling traces."""

from collections.abc import Sequence

import numpy as np

from evelab.algorithms.target import Form
from evelab.core.arrays import Array, FloatArray, IndexArray
from evelab.core.parallel import reporting_mapper
from evelab.core.progress import Progress
from evelab.core.whitening import orthonormal
from evelab.models.graph.discovery import Discovery
from evelab.models.graph.factors import SharedLikelihoods
from evelab.models.graph.fitted import FittedTemplate
from evelab.models.graph.labels import Label, Place
from evelab.models.plaintext_leak import hide_public
from evelab.models.screen import MOST_WHOLE, leaking_values
from evelab.models.templates.labelled import fit_labelled, with_prior
from evelab.models.templates.profile import Profile
from evelab.models.templates.samples import held_rows, read_samples
from evelab.models.templates.template import Template
from evelab.models.templates.validation import best_of, validation_rows

TRACES_A_SAMPLE = 12
CROSSTALK = 0.03
"""With so much, two shares are worth trying as one coupled pair."""


class LabelFits:
    """
    Args:
        rows: those of the profiling traces that may be used.
        dimensions: the most that a pair of shares may have.
    """

    def __init__(
        self,
        discovery: Discovery,
        labels: Sequence[Label],
        rows: IndexArray,
        dimensions: int,
        seed: int,
        progress: Progress,
    ) -> None:
        self._discovery = discovery
        self._dimensions = dimensions
        self._seed = seed
        profiling = discovery.labelled.profiling
        choices = {label: self._choices_of_samples(label, len(rows)) for label in labels}
        every = np.unique(np.concatenate([rows[:0], *(columns for some in choices.values() for columns in some)]))
        self.rows = rows[held_rows(len(rows), len(every) * profiling.traces.dtype.itemsize)]
        self.labelled = discovery.labelled.of_rows(self.rows)
        self.held_out = validation_rows(len(self.rows), seed, inputs=profiling.inputs_of(self.rows))
        self.reading = SharedLikelihoods(len(self.held_out), lambda template: self.by_template[template].on_held_out())
        """Of the held-out traces, by the fits that did not see them."""
        self._samples = read_samples(profiling.traces, self.rows, every, profiling.mapper)
        self._whole: Profile | None = None
        self.by_template: dict[Template, FittedTemplate] = {}
        fitting = reporting_mapper("Fitting the shares", progress)
        fits = zip(labels, fitting(lambda label: self._fit([label], choices[label]), labels), strict=True)
        self.by_label = {label: fit for label, fit in fits if fit}

    def coupled(self, pair: Sequence[Label]) -> FittedTemplate | None:
        """One template of two values, if what either's own takes for noise is the other's signal or noise."""
        fits = [self.by_label[label] for label in pair]
        values = [self.labelled.values(label)[self.held_out] for label in pair]
        signals = [fit.trained.tables[0, labels] for fit, labels in zip(fits, values, strict=True)]
        noises = [fit.held_out - signal for fit, signal in zip(fits, signals, strict=True)]
        if _explained(*noises) + _explained(noises[0], signals[1]) + _explained(noises[1], signals[0]) <= CROSSTALK:
            return None
        return self._fit(pair, [np.union1d(*(fit.template.columns for fit in fits))])

    def _choices_of_samples(self, label: Label, traces: int) -> list[IndexArray]:
        screen = self._discovery.screen
        leak = self._discovery.leaks[label]
        near = screen.samples_around(screen.bursts(leak), int(np.clip(traces // TRACES_A_SAMPLE, 25, MOST_WHOLE)))
        if (allowed := self._discovery.samples_allowed(label)) is not None:
            choices = [np.intersect1d(near, allowed)]
        elif screen.gains_from_all(leak, near):
            choices = [near, np.arange(screen.count)]
        else:
            choices = [near]
        return [columns for columns in choices if len(columns)]

    def _fit(self, labels: Sequence[Label], choices: Sequence[IndexArray]) -> FittedTemplate | None:
        """With the best of the choices of samples, unless that is clearly worse than knowing nothing."""
        values = np.column_stack([self.labelled.values(label) for label in labels])
        is_one_of_two = len(labels) == 1 and bool(labels[0].masks)
        dimensions = max(self._dimensions // (1 + is_one_of_two), 1)
        fits = [
            (columns, profile, fit_labelled(profile, values, dimensions))
            for columns in choices
            if (profile := self._profile(labels[0], columns))
        ]
        best = best_of(fits, lambda choice: choice[2].gain, errors=1) if fits else None
        if best is None or not best[2].gain.beats(errors=-2):
            return None
        columns, profile, fit = best
        counts = np.array([np.bincount(labels, minlength=256) for labels in values.T])
        trained = fit.trained
        final = fit.final
        if labels[0].form is None and labels[0].role != "key":
            trained = with_prior(trained, counts[0])
            final = with_prior(final, counts[0])
        fitted = FittedTemplate.of(trained, final, profile, columns, [label.name for label in labels], counts)
        self.by_template[fitted.template] = fitted
        return fitted

    def _profile(self, label: Label, columns: IndexArray) -> Profile | None:
        """None if the value seemed to leak there only because the text does."""
        plain = traces = self._samples.at(columns)
        if label.form and label.place and not label.masks:
            traces = self._without_text_leak(plain, label.place, label.form)
        if traces is not plain and not leaking_values(traces, self.labelled.values(label)[None]):
            return None
        if traces is not plain or len(columns) < self.labelled.profiling.traces.shape[1]:
            return Profile(traces, self.held_out)
        self._whole = self._whole or Profile(traces, self.held_out)
        return self._whole

    def _without_text_leak(self, traces: Array, place: Place, form: Form) -> Array:
        profiling = self.labelled.profiling
        if not place.is_slot:
            return profiling.without_text_leak(traces, self.rows, place.number, form, self._seed)
        if profiling.keys_vary:
            return traces
        texts = self.labelled.with_secrets({byte: of_byte.public for byte, of_byte in profiling.hypotheses.items()})
        inputs = profiling.inputs_of(self.rows)
        return np.asarray(hide_public(traces, texts.secret(place), self.labelled.secret(place), self._seed, inputs))


def _explained(first: FloatArray, second: FloatArray) -> float:
    """How much of some (traces, dimensions) points others explain, past chance."""
    first, second = (orthonormal(points - points.mean(axis=0)) for points in (first, second))
    return float(np.square(first.T @ second).sum() - 2 * first.shape[1] * second.shape[1] / len(first))
