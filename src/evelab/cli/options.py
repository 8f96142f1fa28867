"""Options that several commands share."""

import os
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from evelab.cli.output import Output
from evelab.core.errors import InputError

if TYPE_CHECKING:
    from evelab.models.networks.schedule import Training
    from evelab.preparation import windows
    from evelab.traces.dataset import Dataset

REPORT_FOLDER = Path("evelab-report")
_DATA = "Data"
_PREPARING = "Preparing the traces"
_NETWORKS = "Networks"

Data = Annotated[
    Path, Argument(help="A file or folder of traces, FILE:ARRAY, or the name of a fetched set.", show_default=False)
]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Bytes = Annotated[
    str | None, Option("--byte", help="Such as 2 or 0,5, to test nothing else; or all, to model every byte.")
]
Target = Annotated[str | None, Option(help="first-round or last-round, to test only that end of the cipher.")]
Algorithm = Annotated[
    str | None,
    Option(
        metavar="aes|aes-decrypt|des|MODULE:NAME",
        help="By default AES, its length and direction from the key and the texts. MODULE:NAME is your own Target.",
    ),
]
Window = Annotated[str | None, Option(metavar="A:B[,C:D]", help="Use only the samples from A up to B, and so on.")]
Runs = Annotated[int, Option(help="Random orders of the attack traces that the mean rank is taken over.")]
CurveLength = Annotated[
    int | None, Option("--traces", help="The length of the rank curves; the verdict does not depend on it.")
]
ReportFolder = Annotated[Path, Option("--out", help="The folder for the report.")]
Force = Annotated[bool, Option("--force", help="Replace a file that this command did not write.")]
RevealKey = Annotated[
    bool, Option("--reveal-key", help="Also give what no attack found, and so would tell others the stated key.")
]
FailOnLeak = Annotated[bool, Option("--fail-on-leak", help="Exit with 1 unless the verdict is no-leak-found.")]
IgnoreMasks = Annotated[bool, Option("--ignore-masks", help="Learn the shares without the masks.")]
Align = Annotated[bool, Option("--align", help="Align the traces first.")]
AlignOrNot = Annotated[
    bool | None,
    Option("--align/--no-align", help="By default, misaligned traces are tried both ways.", show_default=False),
]
Control = Annotated[
    Path | None,
    Option(
        metavar="DATA", help="A capture from the same bench with the protection off, which shows that it sees leaks."
    ),
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")]


def _data_option(text: str, *names: str, metavar: str | None = None) -> object:
    return Option(*names, help=text, metavar=metavar, rich_help_panel=_DATA)


def _step_option(text: str, *names: str, metavar: str | None = None) -> object:
    return Option(*names, help=text, metavar=metavar, rich_help_panel=_PREPARING)


@dataclass(frozen=True)
class Source:
    """What completes DATA, and how its traces are prepared."""

    plaintext: Annotated[
        Path | None, _data_option("The plaintexts: a file, or an array and columns in one.", metavar="FILE:ARRAY[A:B]")
    ] = None
    ciphertext: Annotated[Path | None, _data_option("The ciphertexts, likewise.")] = None
    key: Annotated[
        str | None, _data_option("The key as hex, or a file with one key or one for each trace.", metavar="HEX|FILE")
    ] = None
    masks: Annotated[Path | None, _data_option("The masks, likewise.")] = None
    permutation: Annotated[
        Path | None, _data_option("The order of a shuffled loop, likewise: column j is the byte handled j-th.")
    ] = None
    attack: Annotated[Path | None, _data_option("Separate attack traces.")] = None
    attack_plaintext: Annotated[Path | None, _data_option("The plaintexts of the attack traces.")] = None
    attack_ciphertext: Annotated[Path | None, _data_option("The ciphertexts of the attack traces.")] = None
    attack_key: Annotated[
        str | None, _data_option("The key of the attack traces, if it is known.", metavar="HEX|FILE")
    ] = None
    variable: Annotated[str | None, _data_option("Which array, column or series of files holds the traces.")] = None
    traces_in: Annotated[
        str | None, _data_option("Which of a matrix's axes are the traces.", metavar="rows|columns")
    ] = None
    first: Annotated[int | None, _data_option("Use only the first so many traces, and as many rows of each field.")] = (
        None
    )

    numbered_from: Annotated[
        int | None, _data_option("The number of the file that a field's first row belongs to.", metavar="N")
    ] = None
    dtype: Annotated[str | None, _data_option("The type of samples without a header, such as int16.")] = None
    samples: Annotated[int | None, _data_option("How many of those make a trace.")] = None
    separator: Annotated[str | None, _data_option("Between a text's cells: a character, tab or space.")] = None
    decimal: Annotated[str | None, _data_option("A text's decimal mark.", metavar=".|,")] = None
    sampling_rate: Annotated[
        str | None, _data_option("Such as 500MHz, if the file does not state it.", metavar="HZ")
    ] = None
    clock: Annotated[str | None, _data_option("The device's clock, such as 7.37MHz.", metavar="HZ")] = None
    samples_per_cycle: Annotated[float | None, _data_option("In place of the clock or of the sampling rate.")] = None

    band_pass: Annotated[
        str | None,
        _step_option("Such as 1MHz:20MHz, or 0.01:0.2 of the sampling rate. A side may be empty.", metavar="LOW:HIGH"),
    ] = None
    absolute: Annotated[bool, _step_option("Take the absolute value of each sample.", "--absolute")] = False
    resample: Annotated[
        str | None, _step_option("The new rate, such as 25MHz, or 1/4 of the present one.", metavar="RATE")
    ] = None
    normalise: Annotated[bool, _step_option("Give each trace the mean 0 and the deviation 1.", "--normalise")] = False
    align_on: Annotated[str | None, _step_option("Align on these samples of the first trace.", metavar="A:B")] = None
    align_to: Annotated[
        Path | None, _step_option("Align, elastically, to the mean of another capture.", metavar="DATA")
    ] = None
    max_shift: Annotated[int | None, _step_option("Alignment moves nothing by more samples.", metavar="N")] = None
    no_match: Annotated[
        bool, _step_option("Do not match attack traces from another device to the profiling traces.", "--no-match")
    ] = False
    spectrum: Annotated[bool, _step_option("Use the magnitudes of each trace's spectrum.", "--spectrum")] = False

    def open(self, output: Output, path: Path, groups: Path | None = None, *, glance: bool = False) -> "Dataset":
        from evelab.traces.opening import open_dataset
        from evelab.traces.steps import Steps

        options = {**vars(self), "match_devices": not self.no_match, "band_pass": _parse_band(self.band_pass)}
        options["align_on"] = _parse_stretch(self.align_on)
        del options["no_match"]
        steps = Steps(**{step.name: options.pop(step.name) for step in fields(Steps)})
        reserved = [groups] if groups else []
        data = open_dataset(path, **options, steps=steps, reserved=reserved, glance=glance, progress=output.progress)
        output.withhold(data.stated_keys)
        return data

    def open_beside(
        self,
        output: Output,
        first: "Dataset",
        first_path: Path,
        path: Path,
        plaintext: Path | None,
        groups: Path | None,
    ) -> "Dataset":
        """A further capture, which is read as the first was. It has the first's stated key unless it holds its own."""
        named = {"plaintext": self.plaintext, "ciphertext": self.ciphertext, "masks": self.masks}
        own: dict[str, Any] = {role: same_array(given, first_path, path) for role, given in named.items()}
        own |= {
            "plaintext": plaintext or own["plaintext"],
            "permutation": same_array(self.permutation, first_path, path),
        }
        own |= dict.fromkeys(("key", "attack", "attack_plaintext", "attack_ciphertext", "attack_key"))
        further = replace(self, **own).open(output, path, groups)
        if self.key is None or further.profiling.key is not None or (key := first.profiling.fixed_key) is None:
            return further
        own["key"] = key.tobytes()
        return replace(self, **own).open(output, path, groups)


def same_array(named: Path | None, first: Path, second: Path) -> Path | None:
    """Where an option names an array or a file inside the first capture: the same one inside the second."""
    from evelab.traces.formats.locations import Location

    ours, theirs = (Location.parse(path).path for path in (first, second))
    rest = str(named).removeprefix(str(ours))
    inside = rest != str(named) and (rest[:1] in (":", "[") or (rest[:1] == os.sep and theirs.is_dir()))
    return Path(f"{theirs}{rest}") if named is not None and inside else None


@dataclass(frozen=True)
class Schedule:
    """How networks are trained; by default as published."""

    epochs: Annotated[int | None, Option(help="By default as published.", rich_help_panel=_NETWORKS)] = None
    batch_size: Annotated[int | None, Option(help="By default as published.", rich_help_panel=_NETWORKS)] = None
    learning_rate: Annotated[float | None, Option(help="By default as published.", rich_help_panel=_NETWORKS)] = None
    last_epoch: Annotated[
        bool, Option("--last-epoch", help="Keep the last epoch, as published, not the best.", rich_help_panel=_NETWORKS)
    ] = False
    whole_traces: Annotated[
        bool,
        Option(
            "--whole-traces", help="Train on all samples, as published, not on the shares'.", rich_help_panel=_NETWORKS
        ),
    ] = False
    device: Annotated[
        str, Option(help="Such as cpu or cuda; auto takes a GPU if there is one.", rich_help_panel=_NETWORKS)
    ] = "auto"

    def training(self, checkpoints: Path) -> "Training":
        from evelab.models.networks.schedule import Training

        return Training(**vars(self), checkpoints=checkpoints)


def parse_numbers(text: str, option: str, example: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"{option} must be like {example}, not {text!r}") from None


def parse_bytes(text: str | None) -> list[int] | str | None:
    if text is None or text.lower() == "all":
        return text and "all"
    return parse_numbers(text, "--byte", "2, 0,5 or all")


def _parse_band(text: str | None) -> list[str | None] | None:
    if text is not None and text.count(":") != 1:
        raise InputError(f"--band-pass must be like 1MHz:20MHz, 0.01:0.2 or :0.2, not {text!r}")
    return None if text is None else [edge.strip() or None for edge in text.split(":")]


def _parse_stretch(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    try:
        start, stop = map(int, text.split(":"))
    except ValueError:
        raise InputError(f"--align-on must be like 2900:3700, not {text!r}") from None
    return start, stop


def parse_window(text: str | None) -> "windows.Window | None":
    if text is None:
        return None
    ranges = []
    try:
        for part in text.split(","):
            start, stop = (int(end) if end.strip() else None for end in part.split(":"))
            ranges.append((start, stop))
    except ValueError:
        raise InputError(f"--window must be like 100:800 or 100:200,500:700, not {text!r}") from None
    return ranges[0] if len(ranges) == 1 else ranges
