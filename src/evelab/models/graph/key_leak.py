"""The factor of the key's own leak. Under the attack's one key, its errors do not average out."""

import numpy as np

from evelab.core.bits import BYTE_BITS, SIGNS
from evelab.models.graph.factors import Factor
from evelab.models.graph.fitted import FittedTemplate, GraphFit
from evelab.models.graph.label_fits import LabelFits

DRIFT = 0.1
"""By so many deviations of the noise, the level of the attack traces may differ unnoticed."""
MOST_HARM = 0.1
"""Of the other factors' information, a steady error may take so much."""


def add_key_leak(graph_fit: GraphFit, byte: int, key: FittedTemplate, fits: LabelFits) -> None:
    profiling = fits.labelled.profiling
    rest = graph_fit.evidence.information * np.log(2)
    weight = min(MOST_HARM * rest / (_squared_error(byte, key, fits) / 2), 1) if graph_fit.gains and rest > 0 else 1
    form = next(form.table for form in profiling.forms if form.linear)
    factor = Factor((key.template,), (form,), keyed=True, weight=float(weight))
    public = profiling.hypotheses[byte].public[fits.rows[fits.held_out]]
    gain = graph_fit.evidence.gain(np.float32(weight) * factor.log_likelihood(factor.likelihoods(fits.reading), public))
    if gain.beats(errors=3):
        graph_fit.add(factor, gain.mean)


def _squared_error(byte: int, key: FittedTemplate, fits: LabelFits) -> float:
    """In units of the noise: from the other key bytes' leaks, from the fit itself, and from a drift."""
    rows = fits.rows[fits.held_out]
    hypotheses = fits.labelled.profiling.hypotheses
    noise = key.held_out - key.trained.tables[0, hypotheses[byte].offset[rows]]
    others = [SIGNS[of_byte.offset[rows]] for other, of_byte in hypotheses.items() if other != byte]
    bits = np.hstack([np.empty((len(rows), 0)), *others])
    dimensions = noise.shape[1]
    explained = np.square((bits - bits.mean(axis=0)).T @ noise / len(rows)).sum()
    by_chance = bits.shape[1] * dimensions / len(rows)
    return float(max(explained - by_chance, 0) + BYTE_BITS * dimensions / len(fits.rows) + DRIFT**2)
