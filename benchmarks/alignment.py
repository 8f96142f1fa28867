"""Traces to disclosure of one simulated masked device, with random shifts and no option."""

from common import header, row

import evelab

header("shifts up to", "with masks", "without masks")
for jitter in (0, 50, 100):
    data = evelab.simulate(evelab.Device(jitter=jitter, noise=0.7, seed=100))
    row(
        jitter,
        *(result.traces_to_disclosure for result in evelab.evaluate(data, models=["share", "share-blind"]).results),
    )
