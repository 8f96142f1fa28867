"""A graph and its shares in a model file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from evelab.core.arrays import Array
from evelab.core.bits import VALUES
from evelab.core.store import Stored
from evelab.models.graph.factors import Factor, ShareGraph, Slot
from evelab.models.graph.shuffling import PLACES
from evelab.models.shares import Share
from evelab.models.templates.component import Component
from evelab.models.templates.template import Template


def stored_graph(graph: ShareGraph, shares: Sequence[Share]) -> Stored:
    numbers = {template: number for number, template in enumerate(graph.templates())}
    factors = {factor: number for number, factor in enumerate(graph.all_factors())}
    tensors: dict[str, Array] = {f"forms.{number}": np.array(factor.forms) for factor, number in factors.items()}
    for template, number in numbers.items():
        tensors |= {
            f"columns.{number}": template.columns.astype(np.int32),
            f"centre.{number}": template.centre,
            f"projection.{number}": template.component.projection,
            f"tables.{number}": template.component.tables,
        }
    for number, share in enumerate(shares):
        tensors |= {
            f"samples.{number}": share.samples.astype(np.int32),
            f"strength.{number}": share.strength,
            f"patterns.{number}": share.patterns,
        }

    def described(factor: Factor) -> dict[str, Any]:
        templates = {name: [numbers[template] for template in getattr(factor, name)] for name in ("shares", "masks")}
        return {**templates, "multiplied": factor.multiplied, "keyed": factor.keyed, "weight": factor.weight}

    settings = {
        "templates": len(numbers),
        "factors": list(map(described, factors)),
        "slots": [{"factors": len(slot.factors), "index": slot.index and numbers[slot.index]} for slot in graph.slots],
        "byte": graph.byte,
        "multiplier": graph.multiplier and numbers[graph.multiplier],
        "shares": [{"name": share.name, "factor": share.factor, "part": share.part} for share in shares],
    }
    return Stored(tensors, {"graph": settings})


def restored_graph(stored: Stored) -> tuple[ShareGraph, list[Share]]:
    if "graph" not in stored.settings:
        return _from_version_1(stored)
    tensors = stored.tensors
    settings = stored.settings["graph"]
    templates = {number: _template(tensors, number, f".{number}") for number in range(settings["templates"])}
    factors = [
        Factor(
            **factor | {name: tuple(templates[index] for index in factor[name]) for name in ("shares", "masks")},
            forms=tuple(tensors[f"forms.{number}"]),
        )
        for number, factor in enumerate(settings["factors"])
    ]
    if not all(map(_is_sound, factors)) or not 0 <= settings["byte"] < PLACES or len(settings["slots"]) > PLACES:
        raise ValueError("its graph is impossible")
    if any(factor.multiplied for factor in factors) and settings["multiplier"] is None:
        raise ValueError("its multiplier is missing")
    ends = len(factors) - np.cumsum([0, *(slot["factors"] for slot in settings["slots"][::-1])])[::-1]
    slots = [
        Slot(factors[first:end], templates.get(slot["index"]))
        for slot, first, end in zip(settings["slots"], ends, ends[1:], strict=False)
    ]
    shares = [
        Share(
            share["name"],
            tensors[f"samples.{number}"].astype(np.intp),
            tensors[f"strength.{number}"],
            tensors[f"patterns.{number}"],
            tuple(share["factor"]),
            share["part"],
        )
        for number, share in enumerate(settings["shares"])
    ]
    if any(share.samples.ndim != 1 or share.samples.shape != share.strength.shape for share in shares):
        raise ValueError("its shares have the wrong shape")
    return ShareGraph(factors[: ends[0]], slots, settings["byte"], templates.get(settings["multiplier"])), shares


def _is_sound(factor: Factor) -> bool:
    """The kernel trusts these shapes."""
    tables = all(form.shape == VALUES.shape and form.dtype == VALUES.dtype for form in factor.forms)
    return tables and len(factor.forms) == len(factor.shares) in (1, 2) and 0 <= factor.weight <= 1


def _template(tensors: Mapping[str, Array], number: int, of_samples: str) -> Template:
    component = Component(tensors[f"projection.{number}"], tensors[f"tables.{number}"])
    columns = tensors[f"columns{of_samples}"].astype(np.intp)
    if component.tables.shape[:2] not in ((1, 256), (2, 256)) or columns.min() < 0 or (np.diff(columns) <= 0).any():
        raise ValueError("its tables have the wrong shape")
    centre = tensors[f"centre{of_samples}"]
    if centre.shape != columns.shape or component.projection.shape != (*columns.shape, *component.tables.shape[2:]):
        raise ValueError("its filters have the wrong shape")
    return Template(columns, centre, component)


def _from_version_1(stored: Stored) -> tuple[ShareGraph, list[Share]]:
    """Each component was the secret itself or one coupled pair, and all read the same samples."""
    tensors = stored.tensors
    settings = stored.settings
    templates = [_template(tensors, number, "") for number in range(settings["components"])]
    owners = [number for number, template in enumerate(templates) for _ in template.component.tables]
    samples = tensors["columns"].astype(np.intp) + ((settings["window"] or [0])[0] or 0)
    shares = [
        Share(name, samples, tensors[f"strength.{number}"], factor=(owner,))
        for number, (name, owner) in enumerate(zip(settings["shares"], owners, strict=True))
    ]
    return ShareGraph([Factor((template,), (VALUES,)) for template in templates]), shares
