"""The commands that fit, apply and score models."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from evelab.cli import options
from evelab.cli.options import REPORT_FOLDER, Schedule, Source, parse_bytes, parse_window
from evelab.cli.output import Output
from evelab.core.disclosure import presentable
from evelab.core.errors import InputError
from evelab.core.files import check_output, check_replaceable

if TYPE_CHECKING:
    from evelab.models.base import Model
    from evelab.preparation.framing import Window
    from evelab.traces.dataset import Dataset

MODEL_NAMES = "share, share-blind, template, mlp-small, ascad-mlp, ascad-cnn, zaid-cnn or zaid-cnn-desync50"
Scaling = Annotated[
    list[str] | None,
    Option(
        metavar="[FILE=]KIND",
        help="The input that Keras models, or one of them, expect: none, standard or min-max, by the profiling traces.",
    ),
]
ModelWindow = Annotated[
    str | None, Option("--window", metavar="A:B", help="The samples for a model that does not know its own window.")
]


def demo(
    output: Output, out: options.ReportFolder = REPORT_FOLDER, force: options.Force = False, seed: options.Seed = 0
) -> None:
    """Simulate a masked device, evaluate it, and write the report."""
    from evelab import api
    from evelab.core.extras import has_torch
    from evelab.traces.simulator import Device, simulate

    output.claim_folder(out, force=force)
    output.progress("Simulating a masked device", 0)
    data = simulate(Device(profiling=40_000, attack=5000, samples=100, noise=0.2, keys="variable", seed=seed))
    models = ["share", "share-blind"]
    if has_torch():
        models.append("mlp-small")
    output.report(api.evaluate(data, models=models, seed=seed, progress=output.progress).document())


def evaluate(
    output: Output,
    data: options.Data,
    source: Source,
    schedule: Schedule,
    byte: options.Bytes = None,
    model: Annotated[
        list[str] | None,
        Option(metavar="NAME|FILE", help=f"{MODEL_NAMES}, or a model file. Repeat it to compare. By default share."),
    ] = None,
    scaling: Scaling = None,
    ignore_masks: options.IgnoreMasks = False,
    algorithm: options.Algorithm = None,
    target: options.Target = None,
    runs: options.Runs = 1000,
    traces: options.CurveLength = None,
    window: options.Window = None,
    align: options.AlignOrNot = None,
    control: options.Control = None,
    out: options.ReportFolder = REPORT_FOLDER,
    force: options.Force = False,
    fail_on_leak: options.FailOnLeak = False,
    scheduler: options.Scheduler = None,
    seed: options.Seed = 0,
    seeds: Annotated[int, Option(help="Fit and attack with so many seeds, and report the spread.")] = 1,
) -> None:
    """Find what leaks, attack the key with models of it, and give a verdict and a report."""
    from evelab import api
    from evelab.attacks.profiled.compared_models import with_scalings
    from evelab.preparation.framing import Framing

    output.claim_folder(out, force=force)
    dataset = source.open(output, data)
    unprotected = source.open_beside(output, dataset, data, control, None, None) if control else None
    names = model or ["share"]
    columns = parse_window(window)
    result = api.evaluate(
        dataset,
        parse_bytes(byte),
        with_scalings(names, scaling or [], dataset.profiling.traces, columns, Framing.of(dataset).steps),
        ignore_masks=ignore_masks,
        algorithm=algorithm,
        target=target,
        runs=runs,
        traces=traces,
        window=columns,
        align=align,
        training=schedule.training(out),
        control=unprotected,
        scheduler=scheduler,
        seed=seed,
        seeds=seeds,
        progress=output.progress,
    )
    sources = [*dataset.sources, *(unprotected.sources if unprotected else ()), *map(Path, names)]
    output.report(result.document(), sources, fail_on_leak=fail_on_leak)


def train(
    output: Output,
    data: options.Data,
    out: Annotated[Path, Option(help="The model file: .safetensors, or .bin for the published layout.")],
    source: Source,
    schedule: Schedule,
    model: Annotated[str, Option(metavar="NAME", help=MODEL_NAMES)] = "share",
    byte: Annotated[
        str | None, Option(help="Such as 2, 0,5 or all. By default the one that the labels match, else all.")
    ] = None,
    ignore_masks: options.IgnoreMasks = False,
    algorithm: options.Algorithm = None,
    target: options.Target = None,
    window: options.Window = None,
    align: options.AlignOrNot = None,
    reveal_key: options.RevealKey = False,
    force: options.Force = False,
    scheduler: options.Scheduler = None,
    seed: options.Seed = 0,
) -> None:
    """Fit one model on the profiling traces, and save it."""
    from evelab.algorithms.catalogue import named_algorithm
    from evelab.core.words import numbered
    from evelab.jobs import train as job
    from evelab.models.files.loading import is_saved_model, model_for_file
    from evelab.models.files.published import ONLY_AES, ONLY_ONE_BYTE
    from evelab.models.key_model import KeyModel

    named_algorithm(algorithm)  # a user's module counts as an input once it is imported
    check_replaceable(out, "a model that evelab trained", is_saved_model, [data], force=force)
    dataset = source.open(output, data)
    check_output(out, dataset.sources)
    key_bytes = parse_bytes(byte)
    is_one = dataset.profiling.labels is not None if key_bytes is None else len(set(key_bytes)) == 1
    if out.suffix.lower() == ".bin" and (key_bytes == "all" or not is_one):
        raise InputError(ONLY_ONE_BYTE)
    if out.suffix.lower() == ".bin" and (algorithm or "aes").lower() != "aes":
        raise InputError(ONLY_AES)
    unfitted = model_for_file(model, out, schedule.training(out.parent), seed)
    fitted, notes = job.train(
        dataset,
        unfitted,
        key_bytes,
        ignore_masks=ignore_masks,
        algorithm=algorithm,
        target=target,
        window=parse_window(window),
        align=align,
        reveal_key=reveal_key,
        scheduler=scheduler,
        progress=output.progress,
    )
    fitted.save(out, force=force)
    by_byte = fitted.by_byte()
    shares = [{"byte": place, **share.facts()} for place, own in by_byte.items() for share in own.shares]
    if len(by_byte) == 1:
        notes += [f"Found {share['name']} at sample {share['peak_sample']}." for share in shares]
    if fitted.validates and (blank := [place for place, own in by_byte.items() if not own.shares]):
        notes.append(f"The model found no leak of {numbered('byte', blank)}, so it predicts every value alike.")
    if isinstance(fitted, KeyModel) and fitted.inner:
        notes.append(f"It joins the bytes through {len(fitted.inner.values)} further values of the cipher.")
    facts = {
        "path": str(out),
        "model": fitted.name,
        "parameters": fitted.parameters,
        "masks_used": fitted.masks_used,
        "bytes": list(by_byte),
        "shares": shares,
    }
    output.done(
        f"Saved {fitted.name} for {numbered('byte', by_byte)}, with {fitted.parameters:,} parameters, as {out}",
        facts | asdict(fitted.origin),
        notes,
    )


def attack(
    output: Output,
    model: Annotated[Path, Argument(help="A model that evelab train saved, or a .bin or Keras file.")],
    data: options.Data,
    source: Source,
    search_bits: Annotated[int, Option(metavar="N", help="Try up to 2^N keys on a pair of texts; 0 tries none.")] = 32,
    byte: Annotated[int | None, Option(help="The key byte, for a model that does not know its own.")] = None,
    scaling: Scaling = None,
    algorithm: Annotated[
        str | None, Option(metavar="NAME|MODULE:NAME", help="For a model of your own Target, or that knows none.")
    ] = None,
    target: Annotated[str | None, Option(help="For a model that does not know its own, such as last-round.")] = None,
    window: ModelWindow = None,
    out: options.ReportFolder = REPORT_FOLDER,
    force: options.Force = False,
) -> None:
    """Find the key of any number of traces with a saved model. This needs no key."""
    from evelab import api

    output.claim_folder(out, force=force)
    dataset = source.open(output, data)
    columns = parse_window(window)
    result = api.attack(
        _scaled(model, scaling, dataset, columns),
        dataset,
        search_bits,
        byte=byte,
        algorithm=algorithm,
        target=target,
        window=columns,
        progress=output.progress,
    )
    output.report(result.document(), [model, *dataset.sources])


def _scaled(path: Path, scaling: list[str] | None, data: "Dataset", window: "Window | None") -> "Model":
    from evelab.attacks.profiled.compared_models import with_scalings
    from evelab.models.base import Model
    from evelab.models.files.loading import load_model
    from evelab.preparation.framing import Framing

    (given,) = with_scalings([str(path)], scaling or [], data.profiling.traces, window, Framing.of(data).steps)
    return given if isinstance(given, Model) else load_model(path)


def predict(
    output: Output,
    model: Annotated[Path, Argument(help="A .safetensors, .bin or Keras file.")],
    data: options.Data,
    out: Annotated[
        Path,
        Option(help="The .npy file of log-probabilities: (attack traces, 256), or (attack traces, bytes, 256)."),
    ],
    source: Source,
    byte: Annotated[int | None, Option(help="Of a model of several bytes, predict only this one.")] = None,
    scaling: Scaling = None,
    window: ModelWindow = None,
    force: options.Force = False,
) -> None:
    """Predict the secret of each attack trace. This needs no key."""
    from evelab.jobs import predict as job
    from evelab.models.files.predictions import are_our_predictions, write_predictions

    check_replaceable(out, "a file of evelab's predictions", are_our_predictions, [model, data], force=force)
    dataset = source.open(output, data)
    columns = parse_window(window)
    check_output(out, dataset.sources)
    fitted = _scaled(model, scaling, dataset, columns)
    log_proba, notes = job.predict(fitted, dataset, columns, byte)
    write_predictions(out, log_proba, fitted.origin)
    output.done(
        f"Saved the log-probabilities of {len(log_proba):,} traces as {out}",
        {"path": str(out), "traces": len(log_proba)},
        notes,
    )


def score(
    output: Output,
    predictions: Annotated[
        Path,
        Argument(
            help="An .npy file of (attack traces, 256) or (attack traces, bytes, 256) probabilities or their "
            "logarithms; or of 9 Hamming weights."
        ),
    ],
    data: options.Data,
    source: Source,
    byte: Annotated[
        str | None, Option(help="The key byte, by default the one that the labels match; of several, by default all.")
    ] = None,
    algorithm: options.Algorithm = None,
    target: options.Target = None,
    runs: options.Runs = 1000,
    traces: options.CurveLength = None,
    window: options.Window = None,
    control: options.Control = None,
    out: options.ReportFolder = REPORT_FOLDER,
    force: options.Force = False,
    fail_on_leak: options.FailOnLeak = False,
    seed: options.Seed = 0,
) -> None:
    """Score predictions that any tool made."""
    from evelab import api
    from evelab.models.files.predictions import open_predictions, origin_of_predictions

    output.claim_folder(out, force=force)
    given = open_predictions(predictions)
    dataset = source.open(output, data)
    unprotected = source.open_beside(output, dataset, data, control, None, None) if control else None
    result = api.score(
        given,
        dataset,
        parse_bytes(byte),
        name=presentable(predictions.name),
        algorithm=algorithm,
        target=target,
        runs=runs,
        traces=traces,
        window=parse_window(window),
        control=unprotected,
        origin=origin_of_predictions(predictions),
        seed=seed,
        progress=output.progress,
    )
    sources = [predictions, *dataset.sources, *(unprotected.sources if unprotected else ())]
    output.report(result.document(), sources, fail_on_leak=fail_on_leak)
