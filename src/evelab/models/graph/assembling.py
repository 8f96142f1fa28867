"""From the values that leak to each byte's graph, which keeps the factors that validate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from evelab.core.arrays import FloatArray, IndexArray
from evelab.core.parallel import reporting_mapper
from evelab.core.progress import Progress
from evelab.models.graph.discovery import Discovery, Group
from evelab.models.graph.factors import Factor, ShareGraph, Slot
from evelab.models.graph.fitted import GraphFit
from evelab.models.graph.key_leak import add_key_leak
from evelab.models.graph.label_fits import LabelFits
from evelab.models.graph.labels import Label, Place
from evelab.models.graph.shuffling import PLACES
from evelab.models.graph.wrong_keys import tells_key
from evelab.models.templates.template import Template
from evelab.models.templates.validation import Gain, HeldOutBeliefs, best_of


@dataclass(frozen=True)
class Limits:
    dimensions: int
    factors: int

    @property
    def is_plain_pair(self) -> bool:
        """Whether the model must fit the published layout."""
        return self.factors == 1


class _Option(NamedTuple):
    factors: list[Factor]
    log_likelihood: FloatArray
    gain: Gain


class Assembler:
    """
    Args:
        rows: those of the profiling traces that may be used.
    """

    def __init__(self, discovery: Discovery, rows: IndexArray, limits: Limits, seed: int, progress: Progress) -> None:
        self._discovery = discovery
        self._progress = progress
        self._limits = limits
        self._profiling = discovery.labelled.profiling
        self._groups = {place: discovery.groups(place) for place in discovery.places}
        labels = [label for groups in self._groups.values() for group in groups for label in group.labels]
        labels += [label for label in discovery.leaks if label.role != "share" and not limits.is_plain_pair]
        self._fits = LabelFits(discovery, list(dict.fromkeys(labels)), rows, limits.dimensions, seed, progress)

    def graph_fits(self) -> dict[int, GraphFit]:
        """By byte."""
        weighing = reporting_mapper("Weighing the shares", self._progress)
        by_place = dict(zip(self._groups, weighing(self._of_place, self._groups), strict=True))
        slots = {place: graph_fit for place, graph_fit in by_place.items() if place.is_slot}
        return {byte: self._of_byte(byte, by_place[Place(byte)], slots) for byte in self._profiling.wanted}

    def _no_evidence(self, place: Place) -> HeldOutBeliefs:
        fits = self._fits
        return HeldOutBeliefs(fits.labelled.secret(place), fits.held_out, self._profiling.inputs_of(fits.rows))

    def _template(self, label: Label | None) -> Template | None:
        return self._fits.by_label[label].template if label in self._fits.by_label else None

    def _of_place(self, place: Place) -> GraphFit:
        graph_fit = GraphFit(self._no_evidence(place), self._fits.rows[self._fits.held_out], len(self._fits.rows))
        profiling = self._profiling
        in_doubt = not profiling.keys_vary and not profiling.found.keys() >= set(profiling.wanted)
        for group in sorted(self._groups[place], key=self._promise, reverse=True):
            if len(graph_fit.gains) >= self._limits.factors or not (choices := self._factors_of(group)):
                continue
            options = [self._weighed(factors, group, graph_fit.evidence) for factors in choices]
            best = best_of(options, lambda option: option.gain, errors=1)
            if not best.gain.beats(errors=-1):
                continue
            graph_fit.evidence.accept(best.log_likelihood)
            for factor in best.factors:
                graph_fit.add(factor, best.gain.mean / len(best.factors))
            graph_fit.graph = replace(
                graph_fit.graph, multiplier=graph_fit.graph.multiplier or self._template(group.multiplier)
            )
            if group.is_masked:
                graph_fit.masks_used = True
                graph_fit.tells_key = graph_fit.tells_key or (in_doubt and tells_key(self._discovery, group.shares[0]))
        return graph_fit

    def _promise(self, group: Group) -> float:
        fits = [self._fits.by_label.get(label) for label in (*group.masks, group.shares[0])]
        return float(np.prod([fit.bits / 8 for fit in fits if fit]))

    def _factors_of(self, group: Group) -> list[list[Factor]]:
        """The group as independent shares and, where its mask and one of them see each other, with those coupled."""
        shares = {share: template for share in group.shares if (template := self._template(share))}
        masks = tuple(filter(None, map(self._template, group.masks)))
        masks = masks if len(masks) == len(group.masks) else ()
        fewest = 2 if group.shares[0].masks and not masks else 1
        if len(shares) < fewest or (group.multiplier and not self._template(group.multiplier)):
            return []

        def independent(labels: Sequence[Label]) -> Factor:
            forms = tuple(label.form.table for label in labels if label.form)
            return Factor(tuple(shares[label] for label in labels), forms, masks, bool(group.multiplier))

        choices = [[independent(list(shares))]]
        for share in shares if len(masks) == 1 and not group.multiplier else ():
            if share.form and (pair := self._fits.coupled([group.masks[0], share])):
                others = [independent([other]) for other in shares if other != share]
                choices.append([Factor((pair.template,), (share.form.table,)), *others])
        return choices

    def _weighed(self, factors: list[Factor], group: Group, evidence: HeldOutBeliefs) -> _Option:
        fits = self._fits
        by = None if group.multiplier is None else fits.labelled.values(group.multiplier)[fits.held_out]
        total = np.sum([factor.log_likelihood(factor.likelihoods(fits.reading), by) for factor in factors], axis=0)
        weight, gain = evidence.weight(total)
        return _Option([replace(factor, weight=weight) for factor in factors], total * np.float32(weight), gain)

    def _of_byte(self, byte: int, graph_fit: GraphFit, slots: dict[Place, GraphFit]) -> GraphFit:
        if any(slot.gains for slot in slots.values()):
            turns = [Slot(fit.graph.factors, self._template(Label(slot, role="index"))) for slot, fit in slots.items()]
            multiplier = next(filter(None, (fit.graph.multiplier for fit in (graph_fit, *slots.values()))), None)
            seen = [turn for turn in turns if turn.factors or turn.index]
            graph_fit.graph = ShareGraph(graph_fit.graph.factors, seen, byte, multiplier)
            graph_fit.gains |= {factor: bits / PLACES for slot in slots.values() for factor, bits in slot.gains.items()}
            graph_fit.tells_key |= any(slot.tells_key for slot in slots.values())
            graph_fit.masks_used |= any(slot.masks_used for slot in slots.values())
        # So far, slots and multipliers were validated with the truth about them.
        if graph_fit.graph.slots or graph_fit.graph.multiplier:
            graph_fit.evidence = self._no_evidence(Place(byte))
            graph_fit.evidence.accept(graph_fit.graph.log_likelihood(self._fits.reading))
        if key := self._fits.by_label.get(Label(Place(byte), role="key")):
            add_key_leak(graph_fit, byte, key, self._fits)
        graph_fit.fits = {template: self._fits.by_template[template] for template in graph_fit.graph.templates()}
        return graph_fit
