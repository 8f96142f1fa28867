"""The search's sums against plain NumPy."""

import itertools

import numpy as np
import pytest
from devices import Rig, weight
from hypothesis import given
from hypothesis import strategies as st
from support import executions_of

from evelab.algorithms.aes.algorithm import Aes
from evelab.search import scan
from evelab.search.confirming import against_decoys
from evelab.search.features import UNIT, read_features
from evelab.search.first_order import first_order_hits
from evelab.search.hits import Hit
from evelab.search.hypotheses import Hypothesis
from evelab.search.product_hits import product_hits
from evelab.search.products import Resolutions
from evelab.statistics.kernels.transposing import padded, transposed
from evelab.statistics.product_sums import chosen_product_sums, multiplied, product_sums
from evelab.statistics.weights import Weights


def prepared(rig):
    return read_features(rig.traces, 1, [slice(0, rig.count)]), executions_of(Aes(), rig.plaintext, rig.key)


@pytest.mark.parametrize(("dtype", "level"), [("int8", 120), ("uint16", 64_000), ("float64", 1e9)])
@pytest.mark.parametrize("width", [3, 256, 4000])
def test_sums_of_samples_keep_faint_noise_on_a_high_level(dtype, level, width):
    noise = np.random.default_rng(width).normal(0, 0.5, (200, 2 * width)).round()
    features = read_features((noise + level).astype(dtype), width)
    assert np.corrcoef(features.values[:, 1], noise[:, width:].sum(axis=1))[0, 1] > 0.999


def variable(name, round):
    return next(found for found in Aes().own_candidates() if (found.name, found.round) == (name, round))


@given(st.integers(1, 3000), st.integers(1, 9), st.sampled_from([2, 3]))
def test_product_sums_equal_numpy(count, columns, order):
    rng = np.random.default_rng(count)
    values, rows = rng.integers(-64, 65, (3000, columns), np.int8), rng.choice(3000, count, replace=False)
    weights, chosen = rng.normal(size=count), values[rows].astype(float)
    expected = np.einsum("i,ia,ib->ab", weights, chosen, chosen)
    if order == 3:
        expected = np.einsum("i,ia,ib,ic->abc", weights, chosen, chosen, chosen)[np.triu_indices(columns)]
    np.testing.assert_allclose(product_sums(values, rows, weights, order), expected, atol=1e-5 * 64**order * count**0.5)


@given(st.integers(1, 3000), st.sampled_from([2, 3]))
def test_chosen_product_sums_equal_numpy(count, order):
    rng = np.random.default_rng(count)
    values = rng.choice(np.int8([-64, 64, 3, -20, 0]), (count, 23))
    choices = [rng.integers(0, 23, (size, order)) for size in (20, 0, 3)]
    weights = [rng.standard_normal(count, np.float32), np.ones(count), np.zeros(count)]
    for sums, columns, by_trace in zip(chosen_product_sums(values, choices, weights), choices, weights, strict=True):
        rounding = 4 / (32767 if order == 2 else 511)
        expected = values.T[columns].prod(axis=1, dtype=float) @ by_trace
        np.testing.assert_allclose(sums, expected, atol=rounding * 64**order * count**0.5)


@given(st.integers(1, 300), st.sampled_from([2, 3]))
def test_narrowed_products_equal_numpy(count, order):
    rng = np.random.default_rng(count)
    by_column = np.clip(rng.normal(0, 30, (5, count + 7)), -64, 64).astype(np.int8)
    choices = rng.integers(0, 5, (9, order))
    factors = by_column[choices, 7:].astype(float)
    expected = np.clip(np.floor(factors[:, 0] * factors[:, 1] / 32 + 0.5), -127, 127)
    if order == 3:
        expected = np.clip(np.floor(expected * factors[:, 2] / 16 + 0.5), -127, 127)
    np.testing.assert_array_equal(multiplied(by_column, choices, 7, count + 7), expected)


@given(st.integers(1, 200), st.integers(1, 70))
def test_a_transposed_block_equals_numpy_and_is_padded_with_zeros(rows, columns):
    block = np.random.default_rng(rows).integers(-128, 128, (rows, columns + 3), np.int8)[:, 2:-1]
    np.testing.assert_array_equal(transposed(block), np.pad(block.T, ((0, 0), (0, padded(rows) - rows))))


@given(st.integers(1, 5000), st.integers(1, 7), st.integers(1, 11), st.sampled_from([1, 8, 33, 128]))
def test_products_with_weights_are_exact_even_at_the_limits(traces, variables, count, largest):
    rng = np.random.default_rng(traces)
    rows = np.where(rng.random((variables, traces)) < 0.98, largest, 0).astype(np.uint8)
    rows[:, 0] = 0
    values = rng.integers(-128, 128, (traces, count), np.int8)
    values[:, 0] = -128
    values[:, -1] = 127
    products = Weights(rows).products([(0, transposed(values))], count)
    np.testing.assert_array_equal(products, rows.astype(float) @ values)


def test_the_scan_by_weight_equals_correlations_for_narrow_wide_and_constant_values(rng):
    features = read_features(rng.normal(size=(4100, 300)))
    weights = np.vstack([rng.binomial(bits, 0.5, (50, 4100)) for bits in (1, 8, 128)]).astype(np.uint8)
    weights[7] = np.clip(128 + features.values[:, 299].astype(int) * 2, 0, 255)
    expected = np.corrcoef(weights, features.values.T)[:150, 150:] * 4100**0.5
    weights[9] = 4
    expected[9] = 0
    np.testing.assert_allclose(scan.Scan(features).by_weight(weights), expected, atol=0.02)


def test_features_are_the_standardised_traces_without_their_drift(rng):
    traces = rng.normal(size=(2000, 7)) * np.arange(1, 8)
    drifting = traces + np.repeat([1e5, 1e5 + 9], 1000)[:, None]
    features = read_features(drifting, 1, [slice(0, 1000), slice(1000, 2000)]).numbered(
        30 + np.arange(drifting.shape[1])
    )
    np.testing.assert_allclose(features.values / UNIT * features.deviation, traces, atol=0.7)
    pooled = features.pooled(3)
    assert (pooled.starts.tolist(), pooled.stops.tolist()) == ([30, 33, 36], [33, 36, 37])
    assert np.corrcoef(pooled.values[:, 1], traces[:, 3:6].sum(axis=1))[0, 1] > 0.998


def test_the_first_order_sweep_equals_plain_correlations(monkeypatch):
    monkeypatch.setattr(scan, "TILE_SUMS", 256 * 16)
    rig = Rig(0, 1500)
    rig.add(33, 0.2 * weight(rig.after(7)[:, 3]))
    features, executions = prepared(rig)
    variables = [variable("S-box output 3", 7), variable("register transition 4 to 7", 2)]
    for hit in first_order_hits(scan.Scan(features), executions, variables, np.inf):
        if not hit.hypothesis.leakage.is_fitted:
            predicted = hit.hypothesis.predict(executions.values)
            z = np.abs(np.corrcoef(predicted, features.values.T)[0, 1:]) * 1500**0.5
            assert (hit.columns, hit.z) == ((z.argmax(),), pytest.approx(z.max(), rel=1e-3))


@pytest.mark.parametrize("order", [2, 3])
def test_the_sweep_of_products_finds_the_best_of_all(order):
    rig = Rig(0, 8000, samples=8, noise=0.3)
    masks = rig.bytes(order - 1)
    rig.leak(2, np.column_stack([masks, np.bitwise_xor.reduce(masks, axis=1) ^ rig.after(1)[:, 0]]))
    features, executions = prepared(rig)
    (products,) = Resolutions(features).products(order, 64)
    hits = product_hits(products, executions, executions.design.repeats, [Hypothesis(variable("S-box output 0", 1))])
    traces = rig.traces - rig.traces.mean(axis=0)
    z = {
        columns: abs(np.corrcoef(traces[:, columns].prod(axis=1), weight(rig.after(1)[:, 0]))[0, 1]) * 8000**0.5
        for columns in itertools.combinations_with_replacement(range(8), order)
    }
    assert (hits[0].columns, hits[0].z) == (max(z, key=z.get), pytest.approx(max(z.values()), rel=0.02))


def test_decoys_give_a_table_of_the_plaintext_honest_chances_where_plain_z_scores_do_not():
    rig = Rig(0, 20_000, samples=200, noise=0.1)
    rig.add(0, rig.rng.normal(size=(256, 200))[rig.plaintext[:, 0]])
    features, executions = prepared(rig)
    z = np.abs(np.corrcoef(weight(rig.after(1)[:, 0]), rig.traces.T)[0, 1:]) * 20_000**0.5
    hypothesis = Hypothesis(variable("S-box output 0", 1))
    hits = [Hit(hypothesis, features, (column,), z[column]) for column in range(200)]
    chances = np.array([entry.chance for entry in against_decoys(hits, executions, 0)])
    assert np.mean(z > 6) > 0.3
    assert 0.01 < np.mean(chances < 0.1) < 0.17
    assert chances.min() > 1e-4
