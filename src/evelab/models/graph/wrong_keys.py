"""Under one key, telling a masked value from an echo of the text."""

import numpy as np

from evelab.core.arrays import centred
from evelab.evidence.decoys import DECOYS, are_many, chance_among_many, unit_rows
from evelab.models.graph.discovery import Discovery
from evelab.models.graph.labels import Label, LabelledTraces

CERTAIN = 1e-10
"""Small enough for all the labels and features that a screen tries."""


def tells_key(discovery: Discovery, share: Label) -> bool:
    """Whether a share's weight shows far more clearly than under decoy keys. An echo would show alike under all."""
    screen = discovery.screen
    labelled = discovery.labelled
    hypotheses = labelled.profiling.hypotheses
    bursts = screen.bursts(discovery.leaks[share])
    assert share.place is not None
    # An order that was worked out with the right key would favour it.
    if not bursts.size or not hypotheses or (share.place.is_slot and labelled.is_drawn):
        return False
    parts = list(hypotheses) if share.place.is_slot else [share.place.number]
    rng = np.random.default_rng(0)

    def under_decoy_key() -> LabelledTraces:
        guesses = rng.integers(hypotheses[parts[0]].guesses, size=len(parts)).tolist()
        return labelled.with_secrets(
            {part: hypotheses[part].secret(guess) for part, guess in zip(parts, guesses, strict=True)}
        )

    values = [labelled.values(share), *(under_decoy_key().values(share) for _ in range(DECOYS))]
    predicted = unit_rows(centred(np.bitwise_count(values)))
    scores = predicted @ screen.scan.standardised(slice(None), bursts[:1])[:, 0]
    likeness = predicted[1:] @ predicted[0]
    return are_many(likeness, screen.traces) and chance_among_many(float(scores[0]), scores[1:], likeness) <= CERTAIN
