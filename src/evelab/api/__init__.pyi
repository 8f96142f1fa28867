# The public names. Type checkers read this file, and `__init__.py` imports each name from it on first use.

from .attacking import AttackResult as AttackResult
from .attacking import attack as attack
from .cipher import CipherResult as CipherResult
from .cipher import cipher_report as cipher_report
from .cpa import CpaResult as CpaResult
from .cpa import run_cpa as run_cpa
from .evaluation import EvaluationResult as EvaluationResult
from .evaluation import evaluate as evaluate
from .evaluation import score as score
from .firmware import FirmwareResult as FirmwareResult
from .firmware import run_firmware as run_firmware
from .hardening import HardeningResult as HardeningResult
from .hardening import harden as harden
from .leakage import LeakageResult as LeakageResult
from .leakage import run_leakage as run_leakage
from .opening import open_dataset as open_dataset
from .overview import OverviewResult as OverviewResult
from .overview import plot as plot
