import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evelab.core.arrays import evenly_spaced, take_columns
from evelab.core.parallel import of_columns
from evelab.core.views import select_columns, select_rows, stack_rows, transposed


@given(st.integers(0, 99), st.slices(30), st.slices(9))
def test_nested_lazy_views_slice_like_an_array(seed, rows, columns):
    rng = np.random.default_rng(seed)
    matrix, chosen, kept = rng.normal(size=(40, 12)), rng.integers(0, 40, 30), np.sort(rng.permutation(12)[:9])
    stacked = stack_rows([matrix[:7], matrix[7:8], matrix[8:]])
    view = select_columns(select_rows(stacked, chosen), kept)
    np.testing.assert_array_equal(view[rows, columns], matrix[chosen][:, kept][rows, columns])
    np.testing.assert_array_equal(transposed(view)[columns, rows], matrix[chosen][:, kept].T[columns, rows])


@pytest.mark.parametrize(("total", "most"), [(0, 5), (7, 0), (7, 9), (300, 200), (4096, 256), (12_000, 1000)])
def test_evenly_spaced_rows_are_distinct_and_cover_every_turn_of_a_period(total, most):
    rows = evenly_spaced(total, most)
    assert len(rows) == min(total, most)
    assert (np.diff(rows, prepend=-1, append=total) > 0).all()
    for period in (2, 3, 4) if len(rows) > 100 else ():
        assert np.bincount(rows % period, minlength=period).min() > 0.5 * len(rows) / period


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 40)), max_size=5))
def test_columns_are_taken_alike_in_long_runs_and_in_short_ones(runs):
    matrix = np.arange(300).reshape(3, 100)
    columns = np.array([start + step for start, length in runs for step in range(length)], np.intp)
    np.testing.assert_array_equal(take_columns(matrix, columns), matrix[:, columns], strict=True)


@pytest.mark.parametrize("shape", [(1, 1), (100, 9000), (5000, 130)])
def test_work_on_a_few_columns_at_a_time_gives_that_on_all(shape):
    matrix = np.random.default_rng(0).integers(0, 1000, shape)
    extremes = of_columns(lambda block: (block.min(axis=0), block.max(axis=0)), matrix)
    np.testing.assert_array_equal(extremes, [matrix.min(axis=0), matrix.max(axis=0)], strict=True)
