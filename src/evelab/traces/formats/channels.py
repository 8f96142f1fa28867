"""Files that hold several captures side by side: a scope's channels, or a probe's positions. None is ever joined."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from evelab.core.arrays import Rows
from evelab.core.errors import InputError
from evelab.traces.formats.choosing import listed, traces_named_by
from evelab.traces.formats.contents import Arrays, Contents, RawSet, ReadOptions
from evelab.traces.formats.locations import columns_within
from evelab.traces.formats.named import from_named
from evelab.traces.formats.names import channel_of, role_of
from evelab.traces.formats.rates import rates_among
from evelab.traces.formats.series import alone

MOST_CHANNELS = 8
_POSITION = re.compile(r"(?:.*/)?-?[\d.]+/-?[\d.]+(?=/[^/]+$)")


@dataclass(frozen=True)
class Channel:
    traces: Rows
    interval: float
    """The seconds between samples, or 0 where they are not stated."""


def chosen_channel(names: Collection[str], variable: str | None, path: Path) -> str:
    """The user may spell a channel in any usual way: CH2 names `Channel 2`."""
    if variable is None:
        if len(names) > 1:
            raise InputError(f"in {path}, any of {listed(names)} could be the traces; name one with --variable")
        return next(iter(names))
    wanted = channel_of(variable) or variable.lower()
    alike = [name for name in names if (channel_of(name) or name.lower()) == wanted]
    if len(alike) == 1:
        return alike[0]
    return traces_named_by(variable, {name: alone(name) for name in names}, path)[0].first


def from_channels(channels: Mapping[str, Channel], options: ReadOptions, path: Path) -> Contents:
    if not channels:
        raise InputError(f"{path} holds no analog channel")
    name = chosen_channel(channels, options.variable, path)
    traces = columns_within(channels[name].traces, options.columns, path)
    return Contents(
        [RawSet(traces, origins={"traces": f"{path.name}:{name}"})],
        unused=[f"{path.name}:{other}" for other in channels if other != name],
        rates=rates_among({"sample interval": channels[name].interval}),
    )


def positions_in(arrays: Arrays) -> list[str]:
    """X/Y for each X/Y/traces."""
    places = _places(arrays).items()
    return list(dict.fromkeys(place for name, place in places if role_of(name.removeprefix(place)) == "traces"))


def _places(arrays: Arrays) -> dict[str, str]:
    """X/Y for each array that has them in its name."""
    return {name: found[0] for name in arrays if (found := _POSITION.match(name))}


def from_one_position(arrays: Arrays, options: ReadOptions, path: Path) -> Contents:
    """`from_named`, where X/Y/traces are those of one position of the probe."""
    positions = positions_in(arrays)
    if len(positions) < 2:
        return from_named(arrays, options, path)
    wanted = (options.variable or "").strip("/")
    chosen = wanted if wanted in positions else wanted.rpartition("/")[0]
    if chosen not in positions:
        raise InputError(f"{path} holds the probe's positions {listed(positions)}; name one with --variable")
    places = _places(arrays)
    there = {name: array for name, array in arrays.items() if places.get(name, chosen) == chosen}
    contents = from_named(there, replace(options, variable=None if wanted == chosen else wanted), path)
    contents.unused += [f"{path.name}:{position}" for position in positions if position != chosen]
    return contents
