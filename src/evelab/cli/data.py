"""The commands that describe, make and fetch trace files."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evelab.cli import options
from evelab.cli.options import Source, parse_bytes, parse_window
from evelab.cli.output import Output
from evelab.core.files import check_replaceable

NewFile = Annotated[Path, Argument(metavar="OUT.h5", help="The ASCAD-layout file to write.")]


def info(output: Output, data: options.Data, source: Source) -> None:
    """Show what evelab understands of a file or folder."""
    from evelab.jobs.info import describe_dataset
    from evelab.report.info import info_document

    output.report(info_document(describe_dataset(source.open(output, data, glance=True), output.progress)))


def convert(
    output: Output,
    data: options.Data,
    out: NewFile,
    source: Source,
    byte: Annotated[
        int | None, Option(help="Whose S-box output becomes the labels. By default as in the data, else 2.")
    ] = None,
    window: options.Window = None,
    attack_traces: Annotated[
        int | None, Option(help="The last so many traces become the attack set. By default a fifth.")
    ] = None,
    attack_every: Annotated[int | None, Option(help="Every so-manieth trace becomes an attack trace instead.")] = None,
    shift: Annotated[int, Option(help="Move each trace's window by a random 0 to so many samples.")] = 0,
    align: options.Align = False,
    int8: Annotated[bool, Option("--int8", help="Scale the samples to 8 bits, as ANSSI's loader assumes.")] = False,
    force: options.Force = False,
    seed: options.Seed = 0,
) -> None:
    """Write any traces as an ASCAD-layout file."""
    from evelab.jobs import convert as job

    written, notes = job.convert(
        source.open(output, data),
        out,
        byte=byte,
        window=parse_window(window),
        attack_traces=attack_traces,
        attack_every=attack_every,
        shift=shift,
        align=align,
        int8=int8,
        seed=seed,
        force=force,
        progress=output.progress,
    )
    _announce(output, out, [len(part) for part in written.sets.values()], written.profiling.samples, notes)


def simulate(
    output: Output,
    out: NewFile,
    profiling: Annotated[int, Option(help="Profiling traces.")] = 50_000,
    attack: Annotated[int, Option(help="Attack traces.")] = 10_000,
    samples: Annotated[int, Option(help="In each trace.")] = 700,
    shares: Annotated[int, Option(help="1 (no masking), 2, 3 or 4.")] = 2,
    pairs: Annotated[int, Option(help="2 leaks a second pair of shares, as ASCAD does.")] = 1,
    byte: Annotated[str, Option(help="The bytes that leak, such as 2, 0,5 or all.")] = "2",
    leak: Annotated[str, Option(help="secret (and the plaintext), plaintext or nothing.")] = "secret",
    keys: Annotated[
        str, Option(help="fixed; variable (random profiling keys); varying (random attack keys too).")
    ] = "fixed",
    noise: Annotated[float, Option(help="Its deviation, relative to a share's signal.")] = 1.0,
    unequal_bits: Annotated[float, Option(help="The relative spread of the bits' weights.")] = 0.25,
    bit_skew: Annotated[float, Option(help="The spread of the bits' timing, in samples.")] = 0.5,
    nuisance: Annotated[float, Option(help="The strength of other bytes handled nearby.")] = 1.0,
    overlap: Annotated[bool, Option("--overlap", help="The shares leak at nearly the same time.")] = False,
    jitter: Annotated[int, Option(help="Shift each trace by 0 to so many samples.")] = 0,
    drift: Annotated[float, Option(help="A slow wander of the level, relative to a share's signal.")] = 0.0,
    inputs: Annotated[bool, Option("--inputs", help="The shares of the S-box's other side leak too.")] = False,
    transitions: Annotated[bool, Option("--transitions", help="The distance across the S-box leaks too.")] = False,
    key_leak: Annotated[bool, Option("--key-leak", help="The key byte itself leaks.")] = False,
    shuffle: Annotated[
        bool, Option("--shuffle", help="A random order; --byte then names the slots that leak.")
    ] = False,
    affine: Annotated[bool, Option("--affine", help="A multiplicative mask too, as in ASCAD v2.")] = False,
    last_round: Annotated[bool, Option("--last-round", help="The last round leaks, and not the first.")] = False,
    force: options.Force = False,
    seed: options.Seed = 0,
) -> None:
    """Write the traces of a simulated device."""
    from evelab.traces import simulator
    from evelab.traces.writing import is_written_by, write_ascad

    check_replaceable(out, "a file that evelab simulated", partial(is_written_by, "simulate"), force=force)
    chosen = parse_bytes(byte)
    leaking = tuple(sorted(set(chosen)) if isinstance(chosen, list) else range(16))
    device = simulator.Device(
        profiling,
        attack,
        samples,
        shares,
        pairs,
        leaking,
        leak,
        keys,
        noise,
        unequal_bits,
        bit_skew,
        nuisance,
        overlap,
        jitter,
        drift,
        seed,
        inputs,
        transitions,
        key_leak,
        shuffle,
        affine,
        last_round,
    )
    labelled = leaking[0] if len(leaking) == 1 and not last_round else None
    data = simulator.simulate(device, progress=output.progress)
    write_ascad(out, data, labelled, progress=output.progress, writer="simulate")
    _announce(output, out, [profiling, attack], samples, [])


def _announce(output: Output, path: Path, counts: list[int], samples: int, notes: list[str]) -> None:
    profiling, attack = [*counts, 0][:2]
    text = f"Wrote {profiling:,} profiling and {attack:,} attack traces of {samples:,} samples to {path}"
    output.done(
        text, {"path": str(path), "profiling_traces": profiling, "attack_traces": attack, "samples": samples}, notes
    )


def fetch(
    output: Output,
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help="Without a name, list what there is.")
    ] = None,
    mirror: Annotated[str | None, Option(metavar="URL", help="Download from here; the checksums still apply.")] = None,
) -> None:
    """Download ASCAD's public sets and trained models into the cache."""
    from evelab.report.info import catalogue_document
    from evelab.traces import catalogue

    if not names:
        output.report(catalogue_document())
        return
    entries = [catalogue.entry_named(name) for name in names]
    for download in catalogue.missing_downloads(entries):
        output.message(f"Downloading {download.file}, {download.size / 1e6:,.0f} MB, to {catalogue.cache_folder()}")
    paths = [str(catalogue.fetch(entry, mirror or catalogue.SOURCE, output.progress)) for entry in entries]
    output.done("\n".join(paths), {"files": dict(zip(names, paths, strict=True))})
