"""From the values that leak to each byte's graph: fit their templates, and keep the factors that validate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from evelab.algorithms.masked_values import Form
from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray
from evelab.core.bits import SIGNS
from evelab.core.parallel import thread_map
from evelab.core.whitening import orthonormal
from evelab.models.gaussian.labelled import fit_labelled, with_prior
from evelab.models.gaussian.overview import held_rows, read_samples
from evelab.models.gaussian.profile import Profile
from evelab.models.gaussian.scan import MOST_WHOLE, leaking_values
from evelab.models.gaussian.template import Template
from evelab.models.gaussian.validation import Evidence, Gain, best_of, validation_rows
from evelab.models.masking.discovery import Discovery, Group
from evelab.models.masking.fitted import Draft, Fitted
from evelab.models.masking.graph import Factor, Reading, ShareGraph, Slot
from evelab.models.masking.labels import Label, Place
from evelab.models.masking.shuffling import PLACES
from evelab.models.plaintext_leak import hide_public

CROSSTALK = 0.03
"""With so much, two shares are also tried as one coupled pair."""
DRIFT = 0.1
"""By so many deviations of the noise, the level of the attack traces may differ unnoticed."""


@dataclass(frozen=True)
class Limits:
    dimensions: int
    factors: int
    shares: int
    """In one factor; with 2, a model is a plain pair."""


class Assembler:
    """
    Args:
        rows: those of the profiling traces that may be used.
        order: (all traces, slots), for the slots among the places.
    """

    def __init__(
        self, discovery: Discovery, places: Sequence[Place], rows: IndexArray, limits: Limits, seed: int
    ) -> None:
        self._discovery, self._limits, self._seed = discovery, limits, seed
        self._profiling = profiling = discovery.known.profiling
        self._groups = {place: discovery.groups(place) for place in places}
        self._columns = {label: self._choices_of_samples(label, len(rows)) for label in self._labels()}
        every = np.unique(np.concatenate([rows[:0], *(own for some in self._columns.values() for own in some)]))
        self.rows = rows[held_rows(len(rows), len(every) * profiling.traces.dtype.itemsize)]
        self._samples = read_samples(profiling.traces, self.rows, every, profiling.mapper)
        self._known = discovery.known.of_rows(self.rows)
        self.held_out = validation_rows(len(self.rows), seed, inputs=profiling.inputs_of(self.rows))
        self._reading = Reading(len(self.held_out), self._read)
        self._whole: Profile | None = None
        fits = zip(self._columns, thread_map(self._fit_alone, self._columns), strict=True)
        self._fits = {label: fit for label, fit in fits if fit}
        self._by_template = {fit.template: fit for fit in self._fits.values()}

    def _labels(self) -> list[Label]:
        labels = []
        for place, groups in self._groups.items():
            labels += [label for group in groups for label in (*group.masks, *group.shares)]
            labels += [Label(masks=(by,)) for group in groups if (by := group.shares[0].multiplier)]
            labels += [Label(place, role="index" if place.is_slot else "key")] * (self._limits.shares > 2)
        return [label for label in dict.fromkeys(labels) if label in self._discovery.leaks]

    def _choices_of_samples(self, label: Label, traces: int) -> list[IndexArray]:
        scan, leak = self._discovery.scan, self._discovery.leaks[label]
        near = scan.samples_around(scan.bursts(leak), int(np.clip(traces // 12, 25, MOST_WHOLE)))
        if (allowed := self._discovery.samples_allowed(label)) is not None:
            choices = [np.intersect1d(near, allowed)]
        else:
            choices = [near, *[np.arange(scan.count)] * scan.gains_from_all(leak, near)]
        return [columns for columns in choices if len(columns)]

    def _fit_alone(self, label: Label) -> Fitted | None:
        return self._fit([label], self._columns[label])

    def _fit(self, labels: Sequence[Label], choices: Sequence[IndexArray]) -> Fitted | None:
        """The better of the choices of samples, unless it is clearly worse than knowing nothing."""
        values = np.column_stack([self._known.values(label) for label in labels])
        is_one_of_two = len(labels) == 1 and bool(labels[0].masks)
        dimensions = max(self._limits.dimensions // (1 + is_one_of_two), 1)
        fits = [
            (columns, profile, fit_labelled(profile, values, dimensions))
            for columns in choices
            if (profile := self._profile(labels[0], columns))
        ]
        best = best_of(fits, lambda choice: choice[2].gain, errors=1) if fits else None
        if best is None or not best[2].gain.beats(errors=-2):
            return None
        (columns, profile, fit), counts = best, np.array([np.bincount(own, minlength=256) for own in values.T])
        trained, final = fit.trained, fit.final
        if labels[0].form is None and labels[0].role != "key":
            trained, final = with_prior(trained, counts[0]), with_prior(final, counts[0])
        return Fitted.of(trained, final, profile, columns, [label.name for label in labels], counts)

    def _profile(self, label: Label, columns: IndexArray) -> Profile | None:
        """None if the value seemed to leak there only because the text does."""
        plain = traces = self._samples.at(columns)
        if label.form and label.place and not label.masks:
            traces = self._without_text_leak(plain, label.place, label.form)
        if traces is not plain and not leaking_values(traces, self._known.values(label)[None]):
            return None
        if traces is not plain or len(columns) < self._discovery.scan.count:
            return Profile(traces, self.held_out)
        self._whole = self._whole or Profile(traces, self.held_out)
        return self._whole

    def _without_text_leak(self, traces: Array, place: Place, form: Form) -> Array:
        profiling, known = self._profiling, self._known
        if not place.is_slot:
            return profiling.without_text_leak(traces, self.rows, place.number, form, self._seed)
        if profiling.keys_vary:
            return traces
        texts = known.with_secrets({byte: own.public for byte, own in profiling.hypotheses.items()})
        inputs = profiling.inputs_of(self.rows)
        return np.asarray(hide_public(traces, texts.secret(place), known.secret(place), self._seed, inputs))

    def _read(self, template: Template) -> FloatArray:
        fit = self._by_template[template]
        return fit.trained.block_log_likelihood(fit.held_out)

    def drafts(self) -> dict[int, Draft]:
        """By byte."""
        by_place = dict(zip(self._groups, thread_map(self._of_place, self._groups), strict=True))
        slots = {place: draft for place, draft in by_place.items() if place.is_slot}
        return {byte: self._whole_byte(byte, by_place[Place(byte)], slots) for byte in self._profiling.wanted}

    def _of_place(self, place: Place) -> Draft:
        draft = Draft(Evidence(self._known.secret(place), self.held_out), len(self.rows))
        for group in sorted(self._groups[place], key=self._promise, reverse=True):
            options = [self._weighed(option, group, draft.evidence) for option in self._options(group)]
            if not options or len(draft.gains) >= self._limits.factors:
                continue
            factors, log_likelihood, gain = best_of(options, lambda option: option[2], errors=1)
            if gain.beats(errors=-1):
                draft.evidence.accept(log_likelihood)
                draft.masks_used |= bool(group.shares[0].masks or group.shares[0].multiplier)
                draft.tells_key = draft.tells_key or self._tells_key(group.shares[0])
                for factor in factors:
                    draft.add(factor, gain.mean / len(factors))
                if multiplier := group.shares[0].multiplier:
                    draft.graph = replace(draft.graph, multiplier=self._fits[Label(masks=(multiplier,))].template)
        return draft

    def _tells_key(self, share: Label) -> bool:
        """Asked only where it matters: under one key, of a masked value that the search did not find."""
        profiling, masked = self._profiling, bool(share.masks or share.multiplier)
        if profiling.keys_vary or not masked or profiling.found.keys() >= set(profiling.wanted):
            return False
        # An order that was worked out with the right key would favour it.
        is_drawn = share.place is not None and share.place.is_slot and self._known.is_drawn
        return not is_drawn and self._discovery.tells_key(share)

    def _promise(self, group: Group) -> float:
        return float(
            np.prod([self._fits[own].bits / 8 for own in (*group.masks, *group.shares[:1]) if own in self._fits])
        )

    def _options(self, group: Group) -> list[list[Factor]]:
        """The group as independent shares and, where its mask overlaps one of them, with those two coupled."""
        shares, multiplier = [share for share in group.shares if share in self._fits], group.shares[0].multiplier
        masks = tuple(self._fits[mask].template for mask in group.masks if mask in self._fits)
        masks = masks if len(masks) == len(group.masks) else ()
        is_hidden = group.shares[0].masks and not masks and len(shares) < 2
        if not shares or is_hidden or (multiplier and multiplier != self._discovery.multiplier):
            return []
        if multiplier and Label(masks=(multiplier,)) not in self._fits:
            return []

        def independent(labels: Sequence[Label]) -> Factor:
            forms = tuple(label.form.table for label in labels if label.form)
            return Factor(tuple(self._fits[label].template for label in labels), forms, masks, bool(multiplier))

        options = [[independent(shares)]]
        for share in shares if len(masks) == 1 and not multiplier else ():
            pair = [group.masks[0], share]
            columns = np.union1d(*(self._fits[label].template.columns for label in pair))
            values = [self._known.values(label)[self.held_out] for label in pair]
            if _crosstalk([self._fits[label] for label in pair], values) > CROSSTALK and (
                fit := self._fit(pair, [columns])
            ):
                assert share.form is not None
                self._by_template[fit.template] = fit
                others = [independent([other]) for other in shares if other != share]
                options.append([Factor((fit.template,), (share.form.table,)), *others])
        return options

    def _weighed(
        self, factors: list[Factor], group: Group, evidence: Evidence
    ) -> tuple[list[Factor], FloatArray, Gain]:
        multiplier = group.shares[0].multiplier
        by = multiplier and self._known.mask(multiplier)[self.held_out]
        total = np.sum([factor.log_likelihood(factor.likelihoods(self._reading), by) for factor in factors], axis=0)
        weight, gain = evidence.weight(total)
        return [replace(factor, weight=weight) for factor in factors], total * np.float32(weight), gain

    def _whole_byte(self, byte: int, draft: Draft, slots: dict[Place, Draft]) -> Draft:
        if any(slot.gains for slot in slots.values()):
            indices = [self._fits.get(Label(place, role="index")) for place in slots]
            turns = [
                Slot(slot.graph.factors, index.template if index else None)
                for slot, index in zip(slots.values(), indices, strict=True)
                if slot.gains or index
            ]
            multiplier = next(
                (part.graph.multiplier for part in (draft, *slots.values()) if part.graph.multiplier), None
            )
            draft.graph = ShareGraph(draft.graph.factors, turns, byte, multiplier)
            draft.gains |= {factor: bits / PLACES for slot in slots.values() for factor, bits in slot.gains.items()}
            draft.tells_key |= any(slot.tells_key for slot in slots.values())
            draft.masks_used |= any(slot.masks_used for slot in slots.values())
        if draft.graph.slots or draft.graph.multiplier:  # so far, those were validated with the truth about them
            draft.evidence = Evidence(self._known.secret(Place(byte)), self.held_out)
            draft.evidence.accept(draft.graph.log_likelihood(self._reading))
        if (key := self._fits.get(Label(Place(byte), role="key"))) and len(draft.gains) < self._limits.factors:
            self._add_key(byte, key, draft)
        draft.fits = {template: self._by_template[template] for template in draft.graph.templates()}
        return draft

    def _add_key(self, byte: int, key: Fitted, draft: Draft) -> None:
        """Under the attack's one key, a template's error does not average out, and must not outweigh the rest."""
        profiling, rows = self._profiling, self.rows[self.held_out]
        noise = key.held_out - key.trained.tables[0, profiling.hypotheses[byte].offset[rows]]
        others = [SIGNS[own.offset[rows]] for other, own in profiling.hypotheses.items() if other != byte]
        bits = np.hstack([np.empty((len(rows), 0)), *others])
        from_others = np.square((bits - bits.mean(axis=0)).T @ noise / len(rows)).sum() - bits.shape[1] * noise.shape[
            1
        ] / len(rows)
        error = max(from_others, 0) + 8 * noise.shape[1] / len(self.rows) + DRIFT**2
        rest = draft.evidence.information * np.log(2)
        weight = min(0.2 * rest / error, 1) if draft.gains and rest > 0 else 1
        form = next(form.table for form in profiling.forms if form.linear)
        factor = Factor((key.template,), (form,), keyed=True, weight=float(weight))
        likelihoods = factor.likelihoods(self._reading)
        log_likelihood = np.float32(weight) * factor.log_likelihood(
            likelihoods, profiling.hypotheses[byte].public[rows]
        )
        if (gain := draft.evidence.gain(log_likelihood)).beats(errors=3):
            draft.add(factor, gain.mean)


def _crosstalk(fits: Sequence[Fitted], values: Sequence[ByteArray]) -> float:
    """How much of what one template takes for noise is the other's signal or noise, past chance."""
    signals = [fit.trained.tables[0, own] for fit, own in zip(fits, values, strict=True)]
    noises = [fit.held_out - signal for fit, signal in zip(fits, signals, strict=True)]

    def explained(first: FloatArray, second: FloatArray) -> float:
        first, second = (orthonormal(points - points.mean(axis=0)) for points in (first, second))
        return float(np.square(first.T @ second).sum() - 2 * first.shape[1] * second.shape[1] / len(first))

    return explained(*noises) + explained(noises[0], signals[1]) + explained(noises[1], signals[0])
