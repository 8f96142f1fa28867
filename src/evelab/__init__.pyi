# The public names. Type checkers read this file, and `__init__.py` imports each name from it on first use.

from . import cipher as cipher
from .algorithms.target import Target as Target
from .api import attack as attack
from .api import cipher_report as cipher_report
from .api import evaluate as evaluate
from .api import harden as harden
from .api import open_dataset as open_dataset
from .api import plot as plot
from .api import run_cpa as run_cpa
from .api import run_firmware as run_firmware
from .api import run_leakage as run_leakage
from .api import score as score
from .attacks.cpa.whole_key import cpa as cpa
from .attacks.key_rank import key_rank as key_rank
from .attacks.key_search import enumerate_keys as enumerate_keys
from .core.errors import InputError as InputError
from .jobs.plan import plan as plan
from .models.files.loading import load_model as load_model
from .models.networks.network import Network as Network
from .models.networks.schedule import Training as Training
from .models.share import ShareModel as ShareModel
from .models.share import TemplateModel as TemplateModel
from .statistics.accumulators import SnrAccumulator as SnrAccumulator
from .statistics.accumulators import TTestAccumulator as TTestAccumulator
from .statistics.pairs import ttest_pairs as ttest_pairs
from .statistics.snr import snr as snr
from .statistics.ttest import ttest as ttest
from .traces.dataset import Dataset as Dataset
from .traces.dataset import TraceSet as TraceSet
from .traces.simulator import Device as Device
from .traces.simulator import simulate as simulate
from .traces.steps import Steps as Steps
from .traces.timing import Timing as Timing

__version__: str
