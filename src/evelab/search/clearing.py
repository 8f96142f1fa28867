"""Features less what public values predict of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evelab.core.arrays import IndexArray, spans
from evelab.evidence.public_values import PublicValue
from evelab.evidence.text_model import predicted_from
from evelab.search.features import UNIT, Features, requantised

BATCH = 64
MOST_CLEARED = 16 * BATCH


def without_public(
    features: Features, columns: IndexArray, values: Sequence[PublicValue], rows: IndexArray
) -> Features:
    """Those columns are cleared in all traces, by a fit to these rows."""
    if not len(columns):
        return features
    cleared = features.values.copy()
    deviation = features.deviation.copy()
    for batch in spans(min(len(columns), MOST_CLEARED), BATCH):
        block = features.values[:, columns[batch]].astype(np.float32)
        block -= predicted_from(rows, values, block)
        block -= block.mean(axis=0)
        cleared[:, columns[batch]], unit = requantised(len(block), BATCH, block.__getitem__)
        deviation[columns[batch]] *= unit / UNIT
    return replace(features, values=cleared, deviation=deviation)
