"""Many small templates as two matrix products, since on a few traces each one's own overhead would rule."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

import numpy as np

from evelab.core.arrays import FloatArray
from evelab.core.parallel import one_blas_thread
from evelab.models.templates.samples import Samples
from evelab.models.templates.template import Template

FEW_TRACES = 8


class TemplateBank:
    """
    Args:
        templates: of one value each.
    """

    def __init__(self, templates: Sequence[Template]) -> None:
        self._columns = np.unique(np.concatenate([template.columns for template in templates]))
        places = [np.searchsorted(self._columns, template.columns) for template in templates]
        self._centre = np.zeros(len(self._columns))
        for template, own in zip(templates, places, strict=True):
            self._centre[own] = template.centre
        widths = [template.component.tables.shape[2] for template in templates]
        starts = np.cumsum([0, *widths])
        # The last sample and the last dimension are always 1, and carry the offsets and the energies.
        self._projection = np.zeros((len(self._columns) + 1, starts[-1] + 1), np.float32)
        self._projection[-1, -1] = 1
        self._dimensions = np.full((len(templates), max(widths) + 1), starts[-1])
        self._weights = np.zeros((*self._dimensions.shape, 256), np.float32)
        for index, (template, own) in enumerate(zip(templates, places, strict=True)):
            offset, (weights,) = template.component.linear_form
            projection = template.component.projection
            dimensions = np.arange(starts[index], starts[index + 1])
            self._projection[np.ix_(own, dimensions)] = projection
            self._projection[-1, dimensions] = (self._centre[own] - template.centre) @ projection - offset
            self._dimensions[index, : len(dimensions)] = dimensions
            self._weights[index, : len(weights)] = weights

    def log_likelihoods(self, samples: Samples) -> FloatArray:
        """(templates, traces, 256), up to a constant in each row."""
        block = np.ones((len(samples), len(self._projection)), np.float32)
        block[:, :-1] = samples.at(self._columns) - self._centre
        points = (block @ self._projection)[:, self._dimensions]
        return np.asarray(points.swapaxes(0, 1) @ self._weights)


def likelihoods_of(templates: Iterable[Template], samples: Samples) -> Callable[[Template], FloatArray]:
    """What gives each one's (traces, 256) log-likelihoods, each row less its largest."""
    known: dict[Template, FloatArray] = {}
    if (
        len(samples) <= FEW_TRACES
        and len(plain := tuple(one for one in templates if len(one.component.tables) == 1)) > 1
    ):
        with one_blas_thread():
            logs = _bank_of(plain).log_likelihoods(samples)
        known = dict(zip(plain, logs - logs.max(axis=2, keepdims=True), strict=True))
    return lambda template: known[template] if template in known else template.log_likelihood(samples)


_bank_of = lru_cache(maxsize=1)(TemplateBank)
