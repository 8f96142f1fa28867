"""Whether numbers look uniformly random."""

import numpy as np
from scipy import special

from evelab.core.arrays import Array


def is_uniform(counts: Array) -> bool:
    """From how often each number occurs: in the numbers themselves, and in each of their bits."""
    deviations = counts - counts.mean()
    bits = (len(counts) - 1).bit_length()
    signs = 2.0 * (np.arange(len(counts))[:, None] >> np.arange(bits) & 1) - 1
    by_value = special.chdtrc(len(counts) - 1, np.square(deviations).sum() / counts.mean())
    by_bit = special.chdtrc(bits, np.square(deviations @ signs).sum() / counts.sum())
    return bool(min(by_value, by_bit) > 1e-4)
