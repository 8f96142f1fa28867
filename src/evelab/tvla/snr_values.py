"""The known values whose SNR `leakage` shows."""

import numpy as np

from evelab.algorithms.targets import Target
from evelab.core.arrays import Array, ByteArray, FloatArray, Rows, evenly_spaced
from evelab.core.progress import Progress
from evelab.core.views import select_rows
from evelab.evidence.tails import z_at
from evelab.evidence.verdict import LEVEL
from evelab.search.features import read_features
from evelab.search.first_order import z_scores_of_classes
from evelab.search.hypotheses import EVERY_MODEL
from evelab.search.scan import Scan
from evelab.statistics.snr import chance_level, snr
from evelab.statistics.streaming import Runner
from evelab.traces.dataset import TraceSet

SCANNED_VALUES = 1 << 26
FEWEST_SCANNED = 5000


def snr_of_known_values(
    data: TraceSet, target: Target, key_bytes: list[int], runner: Runner, progress: Progress
) -> tuple[dict[str, FloatArray], float]:
    """By name; and the peak that noise alone passes once in 1,000 runs."""
    variables = _known_values(data, target, key_bytes, progress)
    by_chance = chance_level(len(data), LEVEL / (max(len(variables), 1) * data.samples))
    if not variables:
        return {}, by_chance
    progress("Computing the SNR", 0)
    ratios = snr(data.traces, np.column_stack(list(variables.values())), runner=runner)
    return dict(zip(variables, ratios, strict=True)), by_chance


def _known_values(data: TraceSet, target: Target, key_bytes: list[int], progress: Progress) -> dict[str, Array]:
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
        if target.field == "plaintext" and not hypotheses.key_varies:
            # Under one key, the plaintext and the S-box output split the traces alike, and so have one SNR.
            variables[f"plaintext or {name}"] = secret
        else:
            for form in target.forms[1:]:
                if form.linear and target.field == "plaintext":
                    variables[f"{form.name} {byte}"] = form.table[secret]
            variables[name] = secret
        if data.masks is not None:
            masked |= {f"{name} ^ mask {column}": mask ^ secret for column, mask in enumerate(data.masks.T)}
    if masked:
        progress("Picking the masked values", 0)
        leaks = _leak(data.traces, np.array(list(masked.values())))
        variables |= {name: values for (name, values), leak in zip(masked.items(), leaks, strict=True) if leak}
    if data.masks is not None:
        variables |= {f"mask {index}": mask for index, mask in enumerate(data.masks.T)}
    return variables


def _leak(traces: Rows, labels: ByteArray) -> list[bool]:
    """For each of the (values, traces). Showing one too many does no harm."""
    rows = evenly_spaced(len(traces), max(SCANNED_VALUES // traces.shape[1], FEWEST_SCANNED))
    scan = Scan(read_features(select_rows(traces, rows), -(-len(rows) * traces.shape[1] // SCANNED_VALUES)))
    threshold = z_at(0.1 / (len(labels) * scan.count * len(EVERY_MODEL)))
    scores = scan.by_class(labels[:, rows], lambda _, counts, sums: z_scores_of_classes(EVERY_MODEL, counts, sums))
    return [bool(z.max() > threshold) for z in scores]
