"""The command that shows the traces."""

from typing import Annotated

from typer import Option

from evelab.cli import options
from evelab.cli.options import REPORT_FOLDER, Source, parse_numbers, parse_window
from evelab.cli.output import Output


def plot(
    output: Output,
    data: options.Data,
    source: Source,
    show: Annotated[str | None, Option(metavar="N,N", help="The traces to draw singly. By default 0,1,2.")] = None,
    window: options.Window = None,
    align: Annotated[
        bool | None,
        Option("--align/--no-align", help="By default, misaligned traces are shown both ways.", show_default=False),
    ] = None,
    out: options.ReportFolder = REPORT_FOLDER,
    force: options.Force = False,
) -> None:
    """Look at the traces: single ones, an overlay, mean and deviation, the spectrum, and what preparing them does."""
    from evelab import api

    output.claim_folder(out, force=force)
    numbers = None if show is None else parse_numbers(show, "--show", "0,5,9")
    dataset = source.open(output, data)
    result = api.plot(dataset, numbers, window=parse_window(window), align=align, progress=output.progress)
    output.report(result.document(), dataset.sources)
