"""Which byte each slot of a shuffled loop holds, given that no two hold the same."""

from collections.abc import Sequence

import numpy as np

from evelab.core.arrays import FloatArray

PLACES = 16
ROUNDS = 6


def slot_posteriors(log_likelihoods: Sequence[FloatArray | None], traces: int) -> FloatArray:
    """(slots, traces, 16): the chance that a slot holds a byte, by belief propagation.

    Args:
        log_likelihoods: for each slot, (traces, 16) or None where nothing shows its byte.
    """
    logs = np.array([np.zeros((traces, PLACES)) if of_slot is None else of_slot for of_slot in log_likelihoods], float)
    likelihoods = np.exp(np.maximum(logs - logs.max(axis=2, keepdims=True), -20))
    # The slots that are not seen are all alike, so one stands for them.
    unseen = PLACES - len(likelihoods)
    likelihoods = np.concatenate([likelihoods, np.ones((1, traces, PLACES))])
    copies = np.r_[np.ones(len(logs)), unseen][:, None, None]
    free = np.ones_like(likelihoods)
    for _ in range(ROUNDS):
        beliefs = likelihoods * free
        claims = likelihoods / np.maximum(beliefs.sum(axis=2, keepdims=True) - beliefs, 1e-30)
        free = 1 / np.maximum((copies * claims).sum(axis=0) - claims, 1e-30)
    beliefs = (likelihoods * free)[:-1]
    return np.asarray(beliefs / beliefs.sum(axis=2, keepdims=True), np.float32)
