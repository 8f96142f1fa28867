"""`harden --factor 10` against `evaluate`: the time, the checked factor, and independent attacks on its plan.

By default on two-share.h5; `--full` adds firmware/boolean.h5 and three seeds.
"""

import sys
import time

import numpy as np
from common import header, measured_data, row

import evelab

FULL = "--full" in sys.argv


def timed(job, *arguments, **options):
    started = time.perf_counter()
    return job(*arguments, **options), time.perf_counter() - started


def weakest(evaluation):
    return min(result.traces_to_disclosure or np.inf for result in evaluation.results)


def under(data, deviations, rng):
    sets = [(part, np.asarray(part.traces)) for part in data.sets.values()]
    noisy = [part.with_traces(np.float32(own + deviations * rng.standard_normal(own.shape))) for part, own in sets]
    return weakest(evelab.evaluate(evelab.Dataset(*noisy)))


header("file", "seed", "traces", "checked factor", "factor again", "even noise, 3 × power", "power", "time ratio")
for name in ["two-share.h5", "firmware/boolean.h5"] if FULL else ["two-share.h5"]:
    data = evelab.open_dataset(measured_data() / name)
    evelab.evaluate(data)
    for seed in range(3 if FULL else 1):
        evaluation, evaluating = timed(evelab.evaluate, data, seed=seed)
        result, hardening = timed(evelab.harden, data, seed=seed)
        before, rng = weakest(evaluation), np.random.default_rng(seed)
        even = np.sqrt(3 * np.square(result.noise).mean())
        factors = [float(under(data, deviations, rng) / before) for deviations in (result.noise, even)]
        power = f"{result.plan.power / result.plan.trace_power:.0%}"
        row(name, seed, before, result.checked_factor, *factors, power, hardening / evaluating)
