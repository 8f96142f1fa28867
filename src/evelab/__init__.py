"""What can an eavesdropper learn? Side-channel evaluation of devices, and audits of learned ciphers."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evelab import cipher
    from evelab.algorithms.target import Target
    from evelab.api import cipher_report, evaluate, harden, plot, run_cpa, run_leakage, score
    from evelab.attacks.cpa.whole_key import cpa
    from evelab.attacks.key_rank import key_rank
    from evelab.core.errors import InputError
    from evelab.models.files.loading import load_model
    from evelab.models.networks.network import Network
    from evelab.models.networks.schedule import Training
    from evelab.models.share import ShareModel, TemplateModel
    from evelab.statistics.accumulators import SnrAccumulator, TTestAccumulator
    from evelab.statistics.pairs import ttest_pairs
    from evelab.statistics.snr import snr
    from evelab.statistics.ttest import ttest
    from evelab.traces.dataset import Dataset, TraceSet
    from evelab.traces.opening import open_dataset
    from evelab.traces.simulator import Device, simulate
    from evelab.traces.steps import Steps
    from evelab.traces.timing import Timing

__all__ = [
    "Dataset",
    "Device",
    "InputError",
    "Network",
    "ShareModel",
    "SnrAccumulator",
    "Steps",
    "TTestAccumulator",
    "Target",
    "TemplateModel",
    "Timing",
    "TraceSet",
    "Training",
    "cipher",
    "cipher_report",
    "cpa",
    "evaluate",
    "harden",
    "key_rank",
    "load_model",
    "open_dataset",
    "plot",
    "run_cpa",
    "run_leakage",
    "score",
    "simulate",
    "snr",
    "ttest",
    "ttest_pairs",
]

# Loaded on first use, since importing numba and scipy takes most of a second.
_HOMES = {
    "algorithms.target": ("Target",),
    "api": ("cipher_report", "evaluate", "harden", "plot", "run_cpa", "run_leakage", "score"),
    "core.errors": ("InputError",),
    "attacks.cpa.whole_key": ("cpa",),
    "statistics.accumulators": ("SnrAccumulator", "TTestAccumulator"),
    "statistics.pairs": ("ttest_pairs",),
    "statistics.snr": ("snr",),
    "statistics.ttest": ("ttest",),
    "models.files.loading": ("load_model",),
    "models.networks.network": ("Network",),
    "models.networks.schedule": ("Training",),
    "models.share": ("ShareModel", "TemplateModel"),
    "attacks.key_rank": ("key_rank",),
    "traces.dataset": ("Dataset", "TraceSet"),
    "traces.opening": ("open_dataset",),
    "traces.simulator": ("Device", "simulate"),
    "traces.steps": ("Steps",),
    "traces.timing": ("Timing",),
}


def __getattr__(name: str) -> object:
    if name == "cipher":
        return import_module("evelab.cipher")
    if name == "__version__":
        return import_module("importlib.metadata").version("evelab")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"evelab.{module}"), name)
    raise AttributeError(f"module 'evelab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
