"""A folder of arrays under their usual names, or of numbered files with one or more traces each."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from evelab.core.errors import InputError
from evelab.traces.dataset import FIELDS
from evelab.traces.formats.assembling import assembled
from evelab.traces.formats.byte_columns import named_columns
from evelab.traces.formats.chipwhisperer import config_beside, read_segment
from evelab.traces.formats.choosing import choose_traces, listed, named_by, traces_named_by
from evelab.traces.formats.contents import Contents, Field, ReadOptions
from evelab.traces.formats.fields import read_field
from evelab.traces.formats.lines import read_lines
from evelab.traces.formats.listing import list_folder
from evelab.traces.formats.locations import Location
from evelab.traces.formats.names import OTHER, Certainty, Meaning, meaning_of, role_of
from evelab.traces.formats.readers import open_arrays, read_file
from evelab.traces.formats.series import Series, series_of
from evelab.traces.formats.signatures import KNOWN_SUFFIXES, format_of, is_zarr

MOST_INSPECTED = 50
"""Kinds of file whose names say nothing, and which are opened to see what they hold."""


def read_folder(path: Path, options: ReadOptions, name: str | None = None) -> Contents:
    """`name` is what messages call a folder that was unpacked from a zip."""
    listing = list_folder(path)
    if project := _project(listing.files, options.variable, name or path):
        contents = read_file(path / project, options)
        contents.sources.append(path / project)
        return contents
    files = _Files(path, series_of(listing.files), options)
    meanings = files.inspect()
    if options.variable is not None and (wanted := files.part_naming_files(options.variable)):
        chosen = traces_named_by(wanted, {one: files.series[one] for one in meanings}, name or path)
    else:
        chosen = [files.series[one] for one in choose_traces(meanings, name or path)]
        empty = [other for other in listing.others if other.endswith("/") and role_of(other[:-1]) == "traces"]
        if empty and meanings[chosen[0].name].role is None:
            raise InputError(f"in {name or path}, {empty[0]} holds no files that evelab can read")
    for one in chosen:
        files.withdraw(one)
    contents = assembled(files, chosen, options)
    # A ChipWhisperer segment reads the files beside its traces itself.
    others = series_of(listing.others)
    read = set(contents.sources)
    taken = {label for label, one in (files.series | others).items() if path / one.first in read}
    contents.unused = [label for label in (*contents.unused, *others) if label not in taken]
    contents.sources += files.read
    return contents


def _project(files: list[str], variable: str | None, where: object) -> str | None:
    """The ChipWhisperer project, unless other data lies nearer the top."""
    top = min((file.count("/") for file in files), default=0)
    projects = [file for file in files if file.lower().endswith(".cwp") and file.count("/") == top]
    if variable is not None:
        projects = [file for file in projects if variable in (file, PurePosixPath(file).name, PurePosixPath(file).stem)]
    if len(projects) > 1:
        raise InputError(f"{where} holds the projects {listed(projects)}; name one with --variable")
    return projects[0] if projects else None


class _Files:
    def __init__(self, path: Path, series: dict[str, Series], options: ReadOptions) -> None:
        self.path = path
        self.series = dict(series)
        self._options = options
        self.read: list[Path] = []
        self._inner: dict[str, Location] = {}
        """The arrays of files such as metadata.npz, which stand in `series` in the place of those files."""

    def label(self, name: str) -> str:
        return name

    def traces(self, member: str) -> Contents:
        file = self.path / member
        if not (file.is_file() or is_zarr(file)):
            raise InputError(f"{file} is a link to a file that is missing")
        self.read.append(file)
        config = config_beside(file)
        contents = read_segment(config) if config else read_file(file, self._options)
        folder = member.removesuffix(file.name)
        contents.unused = [folder + name if name.startswith(file.name) else name for name in contents.unused]
        for raw in contents.sets:
            raw.origins = {role: text.replace(file.name, folder + file.name) for role, text in raw.origins.items()}
        return contents

    def field(self, member: str, role: str) -> Field:
        location = self._inner.get(member, Location(self.path / member))
        self.read.append(location.path)
        return read_field(location, role, self._options.delimiter)

    def inspect(self) -> dict[str, Meaning]:
        """What each series holds, by its name or else by the names inside its first file."""
        meanings = {name: self._by_name(name) for name in self.series}
        unnamed = [name for name, meaning in meanings.items() if meaning.role is None]
        if len(meanings) == 1:
            return meanings
        named_inside = []
        for name in unnamed[:MOST_INSPECTED]:
            inside = {array: role_of(array) for array in self._names_inside(self.path / self.series[name].first)}
            if "traces" in inside.values():
                named_inside.append(name)
            elif fields := [array for array, role in inside.items() if role in FIELDS]:
                self._offer(self.series[name], fields)
                if None not in inside.values():
                    meanings[name] = Meaning(OTHER)
        for name in list(meanings):
            if meanings[name].role != "traces" and name not in named_inside and self._is_claimed(name):
                self.withdraw(self.series.pop(name))
                del meanings[name]
        if named_inside:  # a series of many files is as likely to be the capture
            rivals = [name for name in meanings if meanings[name].role is None and len(self.series[name].members) > 1]
            meanings |= dict.fromkeys(named_inside + rivals, Meaning("traces"))
        return meanings

    def part_naming_files(self, variable: str) -> str:
        """`variable` is FILES, ARRAY or FILES:ARRAY. The array is then looked for in each file."""
        files, _, array = variable.partition(":")
        if not array and not self._names_files(files):
            array = files
            files = ""
        self._options = replace(self._options, variable=array or None)
        return files

    def _names_files(self, variable: str) -> bool:
        found = named_by(variable, {name: one for name, one in self.series.items() if ":" not in name})
        if not found or PurePosixPath(variable).suffix:
            return bool(found)
        inside = self._names_inside(self.path / found[0].first)
        return not any(variable in (array, array.rpartition("/")[2]) for array in inside)

    def _is_claimed(self, name: str) -> bool:
        file = (self.path / self.series[name].first).resolve()
        whole = [place.path.resolve() for place in self._options.claimed if not place.array and not place.columns]
        return any(map(file.is_relative_to, whole))

    def withdraw(self, chosen: Series) -> None:
        """Stop offering the arrays of these files as the fields of other files."""
        self.series = {name: one for name, one in self.series.items() if not name.startswith(f"{chosen.name}:")}

    def _by_name(self, name: str) -> Meaning:
        meaning = meaning_of(name)
        suffix = PurePosixPath(name).suffix.lower()
        if suffix in (".trc", ".trs", ".wfm") and meaning.role != "traces":
            return Meaning("traces")
        if suffix == ".zip" and is_zarr(self.path / self.series[name].first):
            return meaning
        if suffix in (*KNOWN_SUFFIXES, ".dat", ".bin", ".raw") or not suffix.strip(".*").isalnum():
            return meaning
        # Of an unknown format, so only its name speaks for it.
        could_be_traces = self._options.dtype or len(self.series[name].members) > 1
        return Meaning(meaning.role or (None if could_be_traces else OTHER), Certainty.POSSIBLE)

    def _names_inside(self, file: Path) -> list[str]:
        with suppress(InputError, FileNotFoundError):
            if format_of(file) == "text":
                return list(named_columns(read_lines(file), self._options.delimiter))
            return list(open_arrays(file) or ())
        return []

    def _offer(self, series: Series, arrays: list[str]) -> None:
        for array in arrays:
            members = {number: f"{member}:{array}" for number, member in series.members.items()}
            self.series[f"{series.name}:{array}"] = Series(f"{series.name}:{array}", members)
            self._inner |= {
                f"{member}:{array}": Location(self.path / member, array) for member in series.members.values()
            }
