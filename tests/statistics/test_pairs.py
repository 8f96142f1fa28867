import numpy as np
import pytest
from scipy import stats

import evelab


def skewed(rng, dtype, scale=1.0, offset=0.0):
    traces = (scale * (3 * rng.gamma(2, size=(700, 9)) + 3 * rng.normal(size=(700, 1))) + offset).astype(dtype)
    return traces, (rng.random(700) < 0.3).astype(int)


def expected_pairs(traces, groups):
    means, variances = [], []
    for group in (0, 1):
        centred = traces[groups == group].astype(float) - traces[groups == group].mean(axis=0, dtype=float)
        products = centred[:, :, None] * centred[:, None]
        means.append(products.mean(axis=0))
        variances.append(products.var(axis=0) / len(products))
    return (means[0] - means[1]) / np.sqrt(sum(variances))


@pytest.mark.parametrize("kind", [(np.int8,), (float, 1e-12), (float, 1, 1e9), (">i4", 100)])
def test_pairs_equal_the_products_welch_test(rng, monkeypatch, kind):
    monkeypatch.setattr("evelab.statistics.pairs.BLOCK_TRACES", 100)
    traces, groups = skewed(rng, *kind)
    t = evelab.ttest_pairs(traces, groups)
    np.testing.assert_allclose(t, expected_pairs(traces, groups), atol=1e-4)
    np.testing.assert_allclose(t.diagonal(), evelab.ttest(traces, groups, 2), atol=1e-4)


def test_a_constant_sample_pairs_to_zero_and_bad_input_is_refused(rng):
    traces, groups = skewed(rng, float)
    traces[:, 3] = 0.1
    assert not evelab.ttest_pairs(traces, groups)[3].any()
    traces[5, 2] = np.nan
    with pytest.raises(evelab.InputError, match="trace 5 holds nan at sample 2"):
        evelab.ttest_pairs(traces, groups)
    with pytest.raises(evelab.InputError, match="at most 5,000"):
        evelab.ttest_pairs(np.zeros((4, 5001)), [0, 0, 1, 1])


@pytest.mark.parametrize("kind", [(np.int8,), (float, 1e-12), (float, 1, 1e6)])
def test_t_tests_in_batches_through_a_file_equal_those_at_once(rng, tmp_path, kind):
    traces, groups = skewed(rng, *kind)
    first, second = (evelab.TTestAccumulator(3, pairs=True) for _ in range(2))
    first.update(traces[:1], groups[0]).save(tmp_path / "state")
    first = evelab.TTestAccumulator.load(tmp_path / "state").update(traces[1:4], groups[1:4])
    second.update(traces[4:300], groups[4:300]).update(traces[300:], groups[300:]).save(tmp_path / "state")
    first.merge(evelab.TTestAccumulator.load(tmp_path / "state"))
    assert first.counts == tuple(np.bincount(groups))
    np.testing.assert_allclose(first.t_pairs(), expected_pairs(traces, groups), atol=1e-4)
    for order in (1, 2, 3):
        np.testing.assert_allclose(first.t(order), evelab.ttest(traces, groups, order), atol=1e-6)
    assert 2 * stats.t.sf(first.threshold(), groups.sum() - 1) == pytest.approx(0.001 / 9)


def test_the_snr_in_batches_through_a_file_equals_that_at_once(rng, tmp_path):
    traces, labels = skewed(rng, np.int8)[0], rng.integers(0, 16, (700, 2))
    evelab.SnrAccumulator(16).update(traces[:100], labels[:100]).save(tmp_path / "state")
    total = evelab.SnrAccumulator.load(tmp_path / "state").update(traces[100:200], labels[100:200])
    total.merge(evelab.SnrAccumulator(16).update(traces[200:], labels[200:]))
    np.testing.assert_allclose(total.snr(), evelab.snr(traces, labels, classes=16))


@pytest.mark.parametrize(
    ("make", "read"), [(evelab.TTestAccumulator, "t"), (lambda: evelab.SnrAccumulator(2), "snr")], ids=["t", "snr"]
)
def test_a_refused_batch_changes_nothing_and_no_other_file_is_replaced(rng, tmp_path, make, read):
    traces, groups = skewed(rng, float)
    total = make().update(traces, groups)
    before, spoiled = getattr(total, read)(), traces.copy()
    spoiled[np.flatnonzero(groups)[-1], 0] = np.inf
    for batch in (spoiled, traces[:, :5], traces.astype(np.int8), traces[:-1]):
        with pytest.raises(evelab.InputError):
            total.update(batch, groups)
    np.testing.assert_array_equal(getattr(total, read)(), before)
    (tmp_path / "notes").write_text("mine")
    for refused in (total.save, type(total).load):
        with pytest.raises(evelab.InputError, match="notes"):
            refused(tmp_path / "notes")
