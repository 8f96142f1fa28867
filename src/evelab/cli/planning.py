"""The command that writes the inputs of a capture."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evelab.cli import options
from evelab.cli.output import Output


def plan(
    output: Output,
    out: Annotated[Path, Argument(metavar="INPUTS.npz", help="The file to write: .npz or .csv.")],
    traces: Annotated[int, Option(help="How many to capture; at least 1,200.", show_default=False)],
    key: Annotated[
        str | None,
        Option(metavar="HEX", help="The device's one key. Without it the key varies, which can prove a leak."),
    ] = None,
    algorithm: Annotated[
        str | None, Option(metavar="aes|aes-decrypt|des|des-decrypt", help="By default AES encryption.")
    ] = None,
    key_bytes: Annotated[int | None, Option(help="The keys' length. By default the algorithm's shortest.")] = None,
    block_bytes: Annotated[int | None, Option(help="The texts' length, for any other cipher.")] = None,
    seed: Annotated[int | None, Option(help="The same seed gives the same inputs. By default they are fresh.")] = None,
    force: options.Force = False,
) -> None:
    """Write the inputs of a capture that can be tested for any dependence on them."""
    from evelab.jobs import plan as job

    inputs = job.plan(traces, key, algorithm=algorithm, key_bytes=key_bytes, block_bytes=block_bytes, seed=seed)
    inputs.save(out, force=force)
    path = str(out)
    words = ["evelab", "evaluate", "TRACES", "--plaintext", path, "--key", path, "--ciphertext", "OUTPUTS"]
    next_step = shlex.join(words if algorithm is None else [*words, "--algorithm", algorithm])
    text_bytes = inputs.plaintext.shape[1]
    cipher = inputs.algorithm or f"a block of {text_bytes} bytes"
    keys = "Each row has its key, to be loaded before its trace." if inputs.varies_key else "All have the given key."
    lines = [
        f"Wrote {traces:,} inputs for {cipher} to {path}.",
        f"Half are random, and half repeat {inputs.fixed_inputs} fixed ones. {keys}",
        "Capture one trace for each row, in this order, and record the device's outputs (the ciphertexts) too. Then:",
        f"  {next_step}",
    ]
    data = {
        "path": path,
        "traces": traces,
        "algorithm": inputs.algorithm,
        "block_bytes": text_bytes,
        "key_bytes": inputs.key.shape[1],
        "fixed_inputs": inputs.fixed_inputs,
        "varies_key": inputs.varies_key,
        "next_step": next_step,
    }
    output.done("\n".join(lines), data)
