"""Another tool's predictions, of one byte or of all, as the 256 columns that are scored."""

from typing import Any

import numpy as np

from evelab.algorithms.targets import Hypotheses, Target
from evelab.core.arrays import FloatArray, as_rows, spans
from evelab.core.bits import VALUES
from evelab.core.errors import InputError
from evelab.core.views import select_columns
from evelab.models.predictions import WEIGHT_PRIOR, as_log_proba
from evelab.search.question import Bytes, chosen_bytes, one_byte
from evelab.traces.dataset import TraceSet


class GivenPredictions:
    """
    Args:
        predictions: (traces, columns) or (traces, bytes, columns).
        byte: what the first are of, or which of the second are wanted.
    """

    def __init__(self, predictions: Any, byte: Bytes) -> None:
        self._byte = byte
        self._of_one: FloatArray | None = None
        if np.ndim(predictions) == 3:
            self._whole = np.asanyarray(predictions)
            self.rows, self._bytes, self._columns = self._whole.shape
            chosen_bytes(byte, self._bytes)
        else:
            self.rows, self._columns = as_rows(predictions, "predictions").shape
            self._of_one = self._converted(predictions)

    @property
    def _is_narrow(self) -> bool:
        return bool(1 < self._columns < len(VALUES) and self._columns.bit_count() == 1)

    def _converted(self, matrix: Any) -> FloatArray:
        return _log_proba(_widened(matrix) if self._is_narrow else matrix)

    def key_bytes(self, data: TraceSet, target: Target) -> list[int]:
        if self._of_one is not None:
            if self._byte is not None and len(chosen_bytes(self._byte, data.byte_count(target))) > 1:
                raise InputError("the predictions are of one byte; for several, give (traces, bytes, 256)")
            return [one_byte(data, self._byte, target)]
        if self._bytes != data.byte_count(target) and self._byte is None:
            raise InputError(
                f"the predictions are of {self._bytes} bytes, and {target.name} has {data.byte_count(target)}; "
                "give those of one byte with --byte, or of all"
            )
        return chosen_bytes(self._byte, min(self._bytes, data.byte_count(target)))

    def log_proba(self, byte: int, hypotheses: Hypotheses, target: Target) -> FloatArray:
        columns = self._columns
        if self._is_narrow and columns < (needed := int(np.flatnonzero(hypotheses.prior)[-1]) + 1):
            raise InputError(
                f"the predictions have {columns} columns, and {target.name} needs {needed}, one for each value"
            )
        if columns == len(WEIGHT_PRIOR) and not hypotheses.prior[len(VALUES) // 2 :].any():
            raise InputError(
                f"9 columns are the weights of a byte, and {target.name} is narrower; give one for each value"
            )
        log_proba = self._converted(self._whole[:, byte]) if self._of_one is None else self._of_one
        if log_proba.shape[1] not in (len(VALUES), len(VALUES) * hypotheses.value_bytes):
            raise InputError(
                f"the predictions have {columns:,} columns, and {target.name} needs 256 for each of its bytes"
            )
        return log_proba


def _log_proba(predictions: Any) -> FloatArray:
    """Those of a wide value have 256 columns for each of its bytes."""
    matrix = as_rows(predictions, "predictions")
    if matrix.shape[1] % len(VALUES):
        return as_log_proba(matrix)
    return np.hstack([as_log_proba(select_columns(matrix, block)) for block in spans(matrix.shape[1], len(VALUES))])


def _widened(predictions: Any) -> FloatArray:
    """To 256 columns, the new ones impossible."""
    matrix = np.asarray(as_rows(predictions, "predictions"), np.float32)
    impossible = 0 if matrix.min() >= 0 and matrix.max() > 0 else -np.inf
    return np.pad(matrix, ((0, 0), (0, len(VALUES) - matrix.shape[1])), constant_values=impossible)
