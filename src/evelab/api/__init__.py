"""The jobs as users call them, with results that can save and show themselves. Each is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evelab.api.cipher import CipherResult, cipher_report
    from evelab.api.cpa import CpaResult, run_cpa
    from evelab.api.evaluation import EvaluationResult, evaluate, score
    from evelab.api.hardening import HardeningResult, harden
    from evelab.api.leakage import LeakageResult, run_leakage
    from evelab.api.overview import OverviewResult, plot

__all__ = [
    "CipherResult",
    "CpaResult",
    "EvaluationResult",
    "HardeningResult",
    "LeakageResult",
    "OverviewResult",
    "cipher_report",
    "evaluate",
    "harden",
    "plot",
    "run_cpa",
    "run_leakage",
    "score",
]

_HOMES = {
    "cipher": ("CipherResult", "cipher_report"),
    "cpa": ("CpaResult", "run_cpa"),
    "evaluation": ("EvaluationResult", "evaluate", "score"),
    "hardening": ("HardeningResult", "harden"),
    "leakage": ("LeakageResult", "run_leakage"),
    "overview": ("OverviewResult", "plot"),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"evelab.api.{module}"), name)
    raise AttributeError(f"module 'evelab.api' has no attribute {name!r}")
