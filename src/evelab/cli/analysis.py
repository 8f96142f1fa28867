"""The commands that need no model."""

from pathlib import Path
from typing import Annotated

from typer import Option

from evelab.cli import options
from evelab.cli.options import REPORT_FOLDER, Source, parse_bytes, parse_numbers, parse_window
from evelab.cli.output import Output


def leakage(
    output: Output,
    data: options.Data,
    source: Source,
    groups: Annotated[
        Path | None, Option(help="A file with 0 or 1 for each trace. By default a fixed plaintext is looked for.")
    ] = None,
    order: Annotated[str, Option(help="Of the t-tests: 1, 2 or 3, or several, such as 1,2.")] = "1",
    byte: options.Bytes = None,
    bit: Annotated[
        int | None, Option(help="Test only this bit of the target. Without groups, all 8 are tested.")
    ] = None,
    algorithm: options.Algorithm = None,
    target: options.Target = None,
    window: options.Window = None,
    align: options.Align = False,
    scheduler: options.Scheduler = None,
    out: options.ReportFolder = REPORT_FOLDER,
    force: options.Force = False,
    fail_on_leak: options.FailOnLeak = False,
    seed: options.Seed = 0,
) -> None:
    """Search for values that leak, with Welch's t-tests and the SNR."""
    from evelab import api
    from evelab.traces.formats.fields import read_groups

    output.claim_folder(out, force=force)
    dataset = source.open(data)
    result = api.run_leakage(
        dataset,
        groups and read_groups(groups),
        parse_numbers(order, "--order", "2 or 1,2"),
        byte=parse_bytes(byte),
        bit=bit,
        algorithm=algorithm,
        target=target,
        window=parse_window(window),
        align=align,
        scheduler=scheduler,
        seed=seed,
        progress=output.progress,
    )
    output.report(result.document(), [*dataset.sources, *filter(None, [groups])], fail_on_leak=fail_on_leak)


def cpa(
    output: Output,
    data: options.Data,
    source: Source,
    algorithm: options.Algorithm = None,
    target: options.Target = None,
    byte: Annotated[str | None, Option(help="Such as 2 or 0,5. By default all.")] = None,
    order: Annotated[
        int | None,
        Option(help="2 correlates the products of all pairs of samples. By default 1, then 2 if that finds nothing."),
    ] = None,
    window: options.Window = None,
    align: options.Align = False,
    scheduler: options.Scheduler = None,
    out: options.ReportFolder = REPORT_FOLDER,
    force: options.Force = False,
) -> None:
    """Correlation power analysis of an AES key, at both ends of the cipher."""
    from evelab import api

    output.claim_folder(out, force=force)
    dataset = source.open(data)
    result = api.run_cpa(
        dataset,
        parse_bytes(byte),
        algorithm=algorithm,
        target=target,
        order=order,
        window=parse_window(window),
        align=align,
        scheduler=scheduler,
        progress=output.progress,
    )
    output.report(result.document(), dataset.sources)
