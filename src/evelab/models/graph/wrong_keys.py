"""Under one key, telling a masked value from an echo of the text."""

import numpy as np

from evelab.models.graph.discovery import Discovery
from evelab.models.graph.labels import Known, Label

DECOYS, CLEAR_LEAD = 48, 7


def tells_key(discovery: Discovery, share: Label) -> bool:
    """Whether a share's weight shows far more clearly than under wrong keys. An echo would show alike under all."""
    scan, known, rng = discovery.scan, discovery.known, np.random.default_rng(0)
    profiling, in_slot = known.profiling, share.place is not None and share.place.is_slot
    bursts = scan.bursts(discovery.leaks[share])
    # An order that was worked out with the right key would favour it.
    if not bursts.size or len(profiling.forms) == 1 or (in_slot and known.is_drawn):
        return False
    sample = scan.standardised(slice(None), bursts[:1])[:, 0]

    def covariance(labels: Known) -> float:
        return float(np.bitwise_count(labels.values(share)) @ sample)

    def under_wrong_key() -> Known:
        places = profiling.hypotheses if in_slot else profiling.wanted
        return known.with_secrets({byte: profiling.hypotheses[byte].secret(int(rng.integers(256))) for byte in places})

    decoys = np.array([covariance(under_wrong_key()) for _ in range(DECOYS)])
    # A key drawn at random may be the right one.
    return bool(abs(covariance(known)) > CLEAR_LEAD * np.sqrt(np.sort(decoys**2)[:-2].mean()))
