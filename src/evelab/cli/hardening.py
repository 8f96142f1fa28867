"""The defender's command."""

from typing import Annotated

from typer import Option

from evelab.cli import options
from evelab.cli.options import REPORT_FOLDER, Source, parse_bytes, parse_window
from evelab.cli.output import Output


def harden(
    output: Output,
    data: options.Data,
    source: Source,
    byte: options.Bytes = None,
    factor: Annotated[float, Option(help="How many times as many traces the attack should need.")] = 10,
    ignore_masks: options.IgnoreMasks = False,
    algorithm: options.Algorithm = None,
    target: options.Target = None,
    window: options.Window = None,
    align: options.AlignOrNot = None,
    out: options.ReportFolder = REPORT_FOLDER,
    force: options.Force = False,
    seed: options.Seed = 0,
) -> None:
    """Find the least noise that makes the attack so much longer, and check it against a refitted attack."""
    from evelab.api import hardening

    output.claim_folder(out, force=force)
    dataset = source.open(output, data)
    result = hardening.harden(
        dataset,
        parse_bytes(byte),
        factor,
        ignore_masks=ignore_masks,
        algorithm=algorithm,
        target=target,
        window=parse_window(window),
        align=align,
        seed=seed,
        progress=output.progress,
    )
    output.report(result.document(), dataset.sources)
