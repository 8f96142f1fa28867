"""Tables of a byte's bits."""

import numpy as np

BYTE_BITS = 8
VALUES = np.arange(256, dtype=np.uint8)
BITS = (VALUES[:, None] >> np.arange(8, dtype=np.uint8)) & 1
"""(256, 8): the bits of each value, lowest first."""
SIGNS = 2.0 * BITS - 1
BIT_PAIRS = np.column_stack([SIGNS[:, low] * SIGNS[:, high] for high in range(8) for low in range(high)])
HAMMING_WEIGHT = BITS.sum(axis=1, dtype=np.uint8)
WEIGHT_CLASSES = HAMMING_WEIGHT[:, None] == np.arange(9)
"""(256, 9): whether a value has each weight. These span every function of the weight, such as the parity."""
XOR = VALUES[:, None] ^ VALUES
HADAMARD = 1.0 - 2 * (HAMMING_WEIGHT[VALUES[:, None] & VALUES] & 1)
"""[mask, value]: the parity of the value's bits under the mask, as a sign."""
