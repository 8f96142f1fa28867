"""NumPy's numbers give the results that Python's do. The narrowest type is tried, since that overflows first."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import evelab
from evelab import cipher

DEVICE = {"profiling": 1000, "attack": 200, "samples": 60, "shares": 1, "noise": 0.25, "leaking_bytes": (2,)}
DATA = evelab.simulate(evelab.Device(**DEVICE))
TRACES = np.asarray(DATA.profiling.traces)
TEXTS = DATA.profiling.plaintext
SECRET = DATA.profiling.labels[:, 0]
STORED = Path(__file__).parent / "stored/version-2"


def as_numpy(value):
    if isinstance(value, dict):
        return {name: as_numpy(part) for name, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map(as_numpy, value))
    if isinstance(value, list):
        return np.array(value, np.uint8)
    return np.float32(value) if isinstance(value, float) else np.min_scalar_type(value).type(value)


def saved(thing):
    thing.save("saved", force=True)
    with safe_open("saved", "numpy") as file:
        return file.metadata(), {name: file.get_tensor(name).round(3).tolist() for name in file.keys()}  # noqa: SIM118


def reported(result):
    def without_times(entries):
        return {name: value for name, value in entries.items() if not name.endswith("seconds")}

    return json.loads(
        json.dumps(result.to_dict()), object_hook=without_times, parse_float=lambda text: f"{float(text):.3g}"
    )


def simulated(**options):
    device = evelab.Device(**options)
    return json.dumps(asdict(device)), np.asarray(evelab.simulate(device).profiling.traces).tolist()


def opened(max_shift, resample, band_pass, **options):
    steps = evelab.Steps(band_pass, resample=resample, max_shift=max_shift)
    return reported(evelab.plot(evelab.open_dataset(STORED / "traces.h5", steps=steps, **options)))


def opened_raw(**options):
    TRACES.astype(np.int16).tofile("traces.bin")
    return reported(evelab.plot(evelab.open_dataset("traces.bin", dtype="int16", **options)))


def t_tests(order, pairs, level):
    sums = evelab.TTestAccumulator(order, pairs=pairs).update(TRACES[:, :4], SECRET % 2)
    return saved(sums), sums.t(order).tolist(), sums.threshold(order, level=level)


def network(seed, **options):
    return saved(evelab.Network("mlp-small", evelab.Training(**options), seed).fit(TRACES[:300], SECRET[:300]))


def game(runs, **options):
    (played,) = cipher.train_many(runs, **options)
    return saved(played), json.dumps([played.seed, played.loops])


def audited(**options):
    return reported(evelab.cipher_report(cipher.audit(lambda message, key: message, **options)))


SCORING = {"byte": 2, "runs": 200, "traces": 200, "seed": 255}
CALLS = [
    (simulated, DEVICE | {"samples": 200, "jitter": 100, "seed": 255, "overlap": True}),
    (lambda **options: reported(evelab.evaluate(DATA, **options)), SCORING | {"window": (0, 60), "align": False}),
    (lambda **options: reported(evelab.score(np.eye(256)[DATA.attack.labels[:, 0]], DATA, **options)), SCORING),
    (lambda **options: reported(evelab.run_cpa(DATA, **options)), {"byte": [2, 3], "order": 1, "window": [5, 60]}),
    (
        lambda **options: reported(evelab.run_leakage(DATA, **options)),
        {"byte": 2, "bit": 7, "order": [1, 2], "threshold": 4.5, "pairs": False, "seed": 255},
    ),
    (lambda **options: reported(evelab.plot(DATA, **options)), {"show": [0, 255], "window": (0, 60)}),
    (lambda **options: repr(evelab.cpa(TRACES, TEXTS, **options)), {"order": 1, "curves": True}),
    (opened, {"first": 20, "clock": 1e6, "max_shift": 3, "resample": 0.5, "band_pass": (0.0625, 0.125)}),
    (opened_raw, {"samples": 200, "first": 250, "sampling_rate": 1e8, "samples_per_cycle": 4}),
    (lambda **options: repr(evelab.Timing(**options)), {"sampling_rate": 1e8, "samples_per_cycle": 4}),
    (lambda **options: evelab.plan(**options).key.tolist(), {"traces": 60000, "key_bytes": 32, "seed": 255}),
    (lambda **options: evelab.snr(TRACES, SECRET % 200, **options).tolist(), {"classes": 200}),
    (lambda **options: evelab.ttest(TRACES, SECRET % 2, **options).tolist(), {"order": 3}),
    (lambda **options: saved(evelab.SnrAccumulator(**options).update(TRACES, SECRET % 200)), {"classes": 200}),
    (t_tests, {"order": 2, "pairs": True, "level": 0.125}),
    (lambda **options: repr(evelab.key_rank(TRACES[:4, :16], np.arange(4), **options)), {"bins": 200}),
    (lambda **options: saved(evelab.TemplateModel(**options).fit(TRACES, SECRET)), {"dimensions": 4, "seed": 255}),
    (network, {"seed": 255, "epochs": 1, "batch_size": 100, "learning_rate": 0.0625}),
    (game, {"runs": 1, "seed": 255, "bits": 4, "max_loops": 2, "eve_extra_steps": 1, "learning_rate": 0.0625}),
    (audited, {"bits": 2, "key_bits": 2, "seed": 255}),
]


@pytest.mark.parametrize(("call", "options"), CALLS)
def test_numpys_numbers_give_the_same_result(cli, call, options):
    assert call(**as_numpy(options)) == call(**options)
