"""The commands that need no model."""

from pathlib import Path
from typing import Annotated

from typer import Option

from evelab.cli import options
from evelab.cli.options import REPORT_FOLDER, Source, parse_bytes, parse_numbers, parse_window
from evelab.cli.output import Output
from evelab.core.errors import InputError


def _second(text: str) -> object:
    return Option(help=text, rich_help_panel="A second set")


def leakage(
    output: Output,
    data: options.Data,
    source: Source,
    groups: Annotated[
        Path | None, Option(help="A file with 0 or 1 for each trace. By default a fixed text or key is looked for.")
    ] = None,
    against: Annotated[Path | None, Option(help="The random group, where DATA holds the fixed one.")] = None,
    interleaved: Annotated[
        bool, Option("--interleaved", help="The groups are one capture in random order, and were split afterwards.")
    ] = False,
    order: Annotated[
        str | None, Option(help="Of the t-tests: 1, 2 or 3, or several. By default all; for bits of the target, 1.")
    ] = None,
    pairs: Annotated[
        bool | None,
        Option("--pairs/--no-pairs", help="Test all pairs of samples. By default with order 2.", show_default=False),
    ] = None,
    threshold: Annotated[float | None, Option(help="Such as 4.5, in place of the corrected threshold.")] = None,
    confirm: Annotated[Path | None, _second("An independent set: a leak counts where both show it.")] = None,
    compare: Annotated[Path | None, _second("Another version, whose results are shown beside these.")] = None,
    second_groups: Annotated[Path | None, _second("As --groups, for that set.")] = None,
    second_against: Annotated[Path | None, _second("As --against, for that set.")] = None,
    second_plaintext: Annotated[Path | None, _second("As --plaintext, for that set.")] = None,
    control: options.Control = None,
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
    """Welch's t-tests and the SNR; with a key, the verdict of evaluate too."""
    from evelab import api
    from evelab.traces.formats.fields import read_groups

    if second_plaintext and not (confirm or compare):
        raise InputError("there is no second set for those plaintexts; give one with --confirm or --compare")
    output.claim_folder(out, force=force)
    if (second := confirm or compare) and not second_against:
        second_groups = second_groups or options.same_array(groups, data, second)
    dataset = source.open(output, data, groups)
    others = {"against": against, "confirm": confirm, "compare": compare, "second_against": second_against}
    opened = {
        role: source.open_beside(
            output, dataset, data, path, None if role.endswith("against") else second_plaintext, second_groups
        )
        for role, path in others.items()
        if path is not None
    }
    if control is not None:
        opened["control"] = source.open_beside(output, dataset, data, control, None, None)
    result = api.run_leakage(
        dataset,
        groups and read_groups(groups),
        None if order is None else parse_numbers(order, "--order", "2 or 1,2"),
        pairs=pairs,
        threshold=threshold,
        against=opened.get("against"),
        interleaved=interleaved,
        confirm=opened.get("confirm"),
        compare=opened.get("compare"),
        second_groups=second_groups and read_groups(second_groups),
        second_against=opened.get("second_against"),
        control=opened.get("control"),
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
    sources = [file for one in (dataset, *opened.values()) for file in one.sources]
    output.report(result.document(), [*sources, *filter(None, [groups, second_groups])], fail_on_leak=fail_on_leak)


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
    align: Annotated[
        bool | None,
        Option("--align/--no-align", help="By default, only where the key needs it.", show_default=False),
    ] = None,
    reveal_key: options.RevealKey = False,
    scheduler: options.Scheduler = None,
    out: options.ReportFolder = REPORT_FOLDER,
    force: options.Force = False,
) -> None:
    """Correlation power analysis of a key, at both ends of the cipher."""
    from evelab import api

    output.claim_folder(out, force=force)
    dataset = source.open(output, data)
    result = api.run_cpa(
        dataset,
        parse_bytes(byte),
        algorithm=algorithm,
        target=target,
        order=order,
        window=parse_window(window),
        align=align,
        reveal_key=reveal_key,
        scheduler=scheduler,
        progress=output.progress,
    )
    output.report(result.document(), dataset.sources)
