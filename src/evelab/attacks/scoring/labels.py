"""What predictions say about labels whose key is unknown, so that no guess can be ranked."""

import numpy as np

from evelab.attacks.scoring.prior import likelihoods, posteriors
from evelab.attacks.scoring.score import Score
from evelab.attacks.scoring.significance import bounded
from evelab.core.arrays import ByteArray, FloatArray
from evelab.core.bits import VALUES
from evelab.core.information import perceived_information
from evelab.evidence.checks import ENOUGH_TRACES
from evelab.evidence.tails import sum_tail
from evelab.statistics.trends import follows_time
from evelab.statistics.uniformity import is_uniform


def label_prior(labels: ByteArray) -> FloatArray:
    """(256,): uniform over all numbers of their width if the labels look so, and otherwise their frequencies."""
    count = 1 << int(labels.max()).bit_length()
    if count > 1 and is_uniform(np.bincount(labels, minlength=count)):
        return np.asarray((count > VALUES) / count)
    return np.bincount(labels, minlength=len(VALUES)) / len(labels)


def score_labels(log_proba: FloatArray, labels: ByteArray, prior: FloatArray, tests: float) -> Score:
    """The perceived information, and the chance that labels which are independent of the traces score so well."""
    log_proba = likelihoods(log_proba, prior, is_lopsided=bool(np.ptp(prior[prior > 0])))
    information = perceived_information(posteriors(log_proba, prior), labels, prior)
    untestable = None
    if len(labels) < ENOUGH_TRACES:
        untestable = f"there are only {len(labels)} traces to test on"
    elif follows_time(labels):
        untestable = "the labels come in order, so a drift would look like a leak"
    terms = bounded(log_proba, prior > 0)
    terms -= terms.mean(axis=0)
    observed = float(terms[np.arange(len(labels)), labels].sum(dtype=float))
    chance = 1.0 if untestable else sum_tail(terms, np.bincount(labels, minlength=len(VALUES)) / len(labels), observed)
    return Score(min(chance * tests, 1.0), 0, 0.0, False, len(labels), untestable, information=information)
