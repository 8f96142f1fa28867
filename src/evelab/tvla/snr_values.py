"""The known values whose SNR `leakage` shows."""

import numpy as np

from evelab.algorithms.targets import Target
from evelab.core.arrays import Array
from evelab.core.progress import Progress
from evelab.models.templates.scan import leaking_values
from evelab.traces.dataset import TraceSet


def snr_values(data: TraceSet, target: Target, key_bytes: list[int], progress: Progress) -> dict[str, Array]:
    """By name. Of the masked values, only those that leak at all."""
    variables: dict[str, Array] = {}
    masked: dict[str, Array] = {}
    for byte in key_bytes:
        hypotheses = data.hypotheses(target, byte)
        if hypotheses.truth is None:
            variables[f"{target.field} {byte}"] = hypotheses.public
            continue
        secret = hypotheses.secret()
        name = f"{target.variable} {byte}" if target.field == "plaintext" else f"{target.name} {byte}"
        if target.field == "plaintext" and hypotheses.key_varies:
            variables[f"S-box input {byte}"] = hypotheses.public ^ hypotheses.offset
        # Under one key, the plaintext and the S-box output split the traces alike, and so have one SNR.
        variables[
            f"plaintext or S-box output {byte}" if target.field == "plaintext" and not hypotheses.key_varies else name
        ] = secret
        if data.masks is not None:
            masked |= {f"{name} ^ mask {column}": mask ^ secret for column, mask in enumerate(data.masks.T)}
    if masked:
        progress("Picking the masked values", 0)
        names = list(masked)
        variables |= {
            names[index]: masked[names[index]] for index in leaking_values(data.traces, np.array(list(masked.values())))
        }
    if data.masks is not None:
        variables |= {f"mask {index}": mask for index, mask in enumerate(data.masks.T)}
    return variables
