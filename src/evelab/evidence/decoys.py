"""The test of whether a leak is the key's or only the text's.

Public data leaks too, and correlates with what a key predicts. But if only public data leaks, the true key is one
more decoy, whatever the shape of that leak, the drift or the repeats. So its score is compared with the decoys'.

| Regime | Function | Because |
|---|---|---|
| many unlike guesses | `chance_among_many` | the decoys' scores show how large chance is |
| few or alike guesses | `chance_among_few` | a true leak lifts the decoys too, but leaves them nothing to explain |
| linear in the text | `chance_of_ranks` | only the key's rank among all guesses is left, over several parts |
| no prediction at all | `chance_of_agreeing` | only the true key makes several parts leak alike |

Scores are standard normal where nothing leaks. A decoy's likeness is the correlation of its prediction with the key's.
"""

import numpy as np
from scipy import special

from evelab.core.arrays import Array, FloatArray
from evelab.core.whitening import whitener
from evelab.evidence.nuisances import span, without
from evelab.evidence.tails import sum_tail

DECOYS = 100
SAME = 0.999
"""Predictions that correlate so strongly, with either sign, cannot be told apart."""
MANY = 40
"""Decoys that span so many directions are many."""
UNLIKE_SHARE = 0.75
"""Decoys that often repeat the key's prediction repeat each other's as often, and so are few."""
SMALLEST_SHAPE = 0.02
"""Of one guess's variance; what all guesses together hold less of is left out."""


def are_many(likeness: FloatArray, traces: int) -> bool:
    """Whether decoys are unlike enough, beyond the likeness that so few traces give any two. Some may be the key."""
    unlike = likeness[np.abs(likeness) < SAME]
    return len(unlike) > UNLIKE_SHARE * len(likeness) and 1 / _directions(unlike) - 1 / traces <= 1 / MANY


def chance_among_many(
    score: float, decoys: FloatArray, likeness: FloatArray | None = None, noise: float = 1, dimensions: int = 1
) -> float:
    """Student's t of the key's score over the decoys', from which their share of a true leak is taken first.

    Args:
        noise: the part of the decoys' variance that is known, so that only the rest is an estimate (Satterthwaite).
            It is 0 for scores of unknown scale.
        dimensions: of the shapes from which the key's prediction was fitted. With several, the law is Fisher's F.
    """
    likeness = np.zeros(len(decoys)) if likeness is None else likeness
    unlike = np.abs(likeness) < SAME
    variance = float(np.mean(np.square(_left_to_decoys(score, decoys[unlike], likeness[unlike]))))
    if variance <= noise:
        return float(special.chdtrc(dimensions, score**2 / noise)) if noise else 1.0
    freedom = _directions(likeness[unlike]) * (variance / (variance - noise)) ** 2
    return float(special.fdtrc(dimensions, freedom, score**2 / variance / dimensions))


def chance_among_few(score: float, decoys: FloatArray, likeness: FloatArray, gram: FloatArray) -> float:
    """Of a public leak fitting the key so well, if all shapes that the guesses span are equally likely.

    It is Student's t of the key's score over what it leaves to the decoys, and 1 if a decoy does better.

    Args:
        gram: the correlations of the decoys' predictions with each other.
    """
    unlike = (np.abs(likeness) < SAME) & (np.diag(gram) > 0.5)
    if not unlike.any() or np.abs(decoys[unlike]).max() >= abs(score):
        return 1.0
    likeness = likeness[unlike]
    left = _left_to_decoys(score, decoys[unlike], likeness)
    rest = np.sqrt(1 - np.square(likeness))
    gram = (gram[np.ix_(unlike, unlike)] - np.outer(likeness, likeness)) / np.outer(rest, rest)
    independent = whitener(gram.astype(float), SMALLEST_SHAPE).T @ left
    return _student(score / _root_mean_square(independent), len(independent))


def chance_of_bits(true_bits: FloatArray, decoy_bits: FloatArray, observed: FloatArray) -> float:
    """The same for bits with any weights: Fisher's F of the key's (bits, traces) against the decoys'."""
    inside = span(true_bits)
    outside = span(without(inside, decoy_bits))
    if not len(inside) or not len(outside):
        return 1.0
    ratio = _root_mean_square(inside @ observed) / _root_mean_square(outside @ observed)
    return float(special.fdtrc(len(inside), len(outside), ratio**2))


def surprise_of_ranks(scores: FloatArray) -> FloatArray:
    """(guesses,): −log of the share of the guesses that score about as high as each."""
    as_good = len(scores) - np.searchsorted(np.sort(scores), scores * SAME)
    return np.asarray(-np.log(as_good / len(scores)))


def chance_of_ranks(surprise: FloatArray, truth: Array) -> float:
    """Of a random key collecting as much of (parts, guesses) surprise as the (parts,) right guesses do.

    Parts with equal subkeys would repeat the same luck under a leak that is alike in all, so they count as one.
    """
    subkeys, group = np.unique(truth, return_inverse=True)
    grouped = np.array([surprise[group == index].sum(axis=0) for index in range(len(subkeys))])
    uniform = np.full(surprise.shape[1], 1 / surprise.shape[1])
    observed = float(surprise[np.arange(len(truth)), truth].sum()) - 1e-3
    return max(sum_tail(terms.astype(np.float32), uniform, observed) for terms in (surprise, grouped))


def chance_of_agreeing(scores: FloatArray) -> float:
    """Of the right guesses scoring so well, where each part is scored against those before it.

    With the earlier subkeys given, a random one is any of its guesses. So its likelihood ratio over their mean has
    the expectation 1, and so has the product over the parts, whatever the scores are. Markov's inequality bounds it.

    Args:
        scores: (models, parts, guesses) log-likelihoods, with the right guess first. The models are averaged.
    """
    ratios = scores[..., 0] - special.logsumexp(scores, axis=-1, b=1 / scores.shape[-1])
    return float(np.exp(-max(special.logsumexp(ratios.sum(axis=1), b=1 / len(scores)), 0)))


def unit_rows(rows: FloatArray) -> FloatArray:
    norms = np.linalg.norm(rows, axis=-1, keepdims=True)
    return np.asarray(np.divide(rows, norms, out=np.zeros_like(rows), where=norms > 1e-3))


def _left_to_decoys(score: float, decoys: FloatArray, likeness: FloatArray) -> FloatArray:
    return np.asarray((decoys - likeness * score) / np.sqrt(1 - np.square(likeness)))


def _directions(likeness: FloatArray) -> float:
    """How many independent decoys these are worth. They are as like each other as they are like the key."""
    return float(1 / (1 / len(likeness) + np.mean(np.square(likeness))))


def _root_mean_square(values: FloatArray) -> float:
    return max(float(np.sqrt(np.mean(np.square(values)))), 1e-12)


def _student(t: float, freedom: float) -> float:
    return float(2 * special.stdtr(freedom, -abs(t)))
