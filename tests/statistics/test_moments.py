import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

import evelab
from evelab.statistics import streaming
from evelab.statistics.kernels import class_sums
from evelab.statistics.moments import ClassSums, PowerSums

TYPES = ["int8", "uint8", "int16", "uint16", "float32", "float64"]


def samples(rng, dtype, *shape):
    if np.dtype(dtype).kind == "f":
        return rng.normal(3, 2, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def plain_snr(traces, labels):
    traces = traces.astype(float)
    means = {label: traces[labels == label].mean(axis=0) for label in np.unique(labels)}
    signal = np.array([means[label] for label in labels])
    return signal.var(axis=0) / (traces - signal).var(axis=0)


def skewness_terms(z):
    """Values whose mean is the skewness, and whose variance is that of its influence, widened for leverage."""
    skewness = (z**3).mean(axis=0)
    leverage = (z**6).mean(axis=0) / (z**4).sum(axis=0)
    return skewness + (z**3 - skewness - 3 * z - 1.5 * skewness * (z**2 - 1)) / (1 - leverage) ** 1.5


def plain_t(traces, groups, order):
    parts = [traces[groups == group].astype(float) for group in (0, 1)]
    if order == 2:
        parts = [(part - part.mean(axis=0)) ** 2 for part in parts]
    if order == 3:
        parts = [skewness_terms((part - part.mean(axis=0)) / part.std(axis=0)) for part in parts]
    return (parts[0].mean(axis=0) - parts[1].mean(axis=0)) / np.sqrt(
        sum(part.var(axis=0) / len(part) for part in parts)
    )


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("variables", "width"), [(1, 601), (3, 150), (2, 5)])
def test_snr_equals_numpy(rng, dtype, variables, width):
    traces, labels = samples(rng, dtype, 4500, width + 3)[:, 2:-1], rng.integers(0, 20, (4500, variables))
    expected = [plain_snr(traces, column) for column in labels.T]
    np.testing.assert_allclose(evelab.snr(traces, labels), expected, rtol=1e-5 if dtype == "float32" else 1e-8)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("order", [1, 2, 3])
def test_ttest_equals_numpy(rng, dtype, order):
    traces, groups = samples(rng, dtype, 1003, 77), rng.random(1003) < 0.3
    np.testing.assert_allclose(evelab.ttest(traces, groups, order), plain_t(traces, groups, order), atol=1e-8)


@pytest.mark.parametrize(
    "shape", [np.asarray, np.tanh, lambda noise: np.rint(0.4 * noise), lambda noise: np.exp(noise / 4)]
)
@pytest.mark.parametrize("share", [0.5, 0.15])
def test_the_t_of_order_3_has_a_variance_of_1(rng, shape, share):
    traces = shape(rng.standard_normal((4000, 1000), np.float32))
    assert evelab.ttest(traces, rng.random(4000) < share, 3).std() == pytest.approx(1, abs=0.15)


@given(st.integers(0, 999), st.sampled_from(["int8", "uint16", "float32"]), st.integers(1, 90), st.integers(0, 300))
def test_any_split_into_batches_and_merges_gives_the_same_sums(seed, dtype, width, cut):
    rng = np.random.default_rng(seed)
    traces, labels = samples(rng, dtype, 300, width), rng.integers(0, 256, (300, 2))
    sums = ClassSums().update(traces[:cut], labels[:cut]).merge(ClassSums().update(traces[cut:], labels[cut:]))
    expected = np.zeros((2, 256, width))
    for variable in range(2):
        np.add.at(expected[variable], labels[:, variable], traces)
    np.testing.assert_allclose(sums.sums, expected, rtol=0, atol=1e-5 if dtype == "float32" else 0)
    np.testing.assert_allclose(sums.total.central()[2], traces.astype(float).var(axis=0), rtol=1e-10)


@pytest.mark.parametrize(("dtype", "value"), [("int8", -128), ("uint8", 255), ("int16", -32768), ("uint16", 65535)])
def test_integer_sums_of_extreme_values_do_not_overflow(dtype, value):
    traces = np.full((140_000, 512), value, dtype)
    for variables in (1, 2):
        assert (ClassSums(2).update(traces, np.ones((140_000, variables), int)).sums[:, 1] == 140_000 * value).all()
    traces[::2] = 0
    np.testing.assert_allclose(PowerSums(4).update(traces).central()[[2, 4], 0], [(value / 2) ** 2, (value / 2) ** 4])


@given(st.integers(0, 999), st.sampled_from(TYPES), st.sampled_from([1, 2, 5]), st.sampled_from([2, 9, 256, 5000]))
@settings(max_examples=40)
def test_class_sums_equal_numpy_for_skewed_labels_and_traces_in_no_class(seed, dtype, variables, classes):
    rng = np.random.default_rng(seed)
    traces = samples(rng, dtype, rng.integers(1, 10_000), 515 if variables == 1 else rng.integers(1, 140))
    traces[:, 0] = traces.max()
    labels = (rng.random((len(traces), variables)) ** 4 * (classes + 1)).astype(int)
    labels[rng.random(labels.shape) < rng.choice([0, 0.5, 1])] = classes
    members = [csr_array((np.ones(len(own)), (own, np.arange(len(own)))), (classes + 1, len(own))) for own in labels.T]
    sums = ClassSums(classes, partial=True).update(traces, labels)
    errors = np.abs(sums.sums - [(own @ traces.astype(float))[:-1] for own in members])
    assert (errors <= sums.counts[:, :, None] * {"float32": 2e-6, "float64": 1e-12}.get(dtype, 0)).all()
    np.testing.assert_allclose(sums.total.central()[2], traces.astype(float).var(axis=0), rtol=1e-10, atol=1e-20)
    np.testing.assert_allclose(sums.total.mean(), traces.mean(axis=0, dtype=float), atol=1e-9)


def test_class_sums_span_several_plans(rng, monkeypatch):
    monkeypatch.setattr(class_sums, "MOST_LABELS", 8000)
    traces, labels = samples(rng, "int16", 9000, 70), rng.integers(0, 3, (9000, 2))
    expected = [[traces[column == label].sum(axis=0) for label in range(3)] for column in labels.T]
    np.testing.assert_array_equal(ClassSums(3).update(traces, labels).sums, expected)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("width", [1, 33, 64, 65, 1100])
def test_class_sums_add_to_a_window_and_leave_out_other_labels(rng, dtype, width):
    traces = samples(rng, dtype, 4100, width + 5)[:, 2:-3]
    labels = rng.integers(-1, 6, (7, 4100))
    sums = np.ones((7, 4, width), np.int32)
    class_sums.add_class_sums(traces, labels.T, sums)
    expected = (labels[:, None] == np.arange(4)[:, None]) @ traces.astype(float)
    np.testing.assert_array_equal(sums, expected + 1)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e4, 1), (-1e38, 1e37), (0, 1e-30)])
def test_class_means_of_float32_are_accurate_on_any_offset_and_scale(rng, offset, unit):
    traces = (offset + unit * rng.normal(size=(9000, 40))).astype(np.float32)
    labels = rng.integers(0, 3, (9000, 2))
    sums = ClassSums(3).update(traces, labels)
    expected = [[traces[own == label].mean(axis=0, dtype=float) for label in range(3)] for own in labels.T]
    np.testing.assert_allclose(sums.sums / sums.counts[:, :, None], expected, rtol=0, atol=1e-6 * unit)


@given(st.integers(0, 999), st.sampled_from(TYPES[:4]), st.integers(1, 200), st.booleans())
@settings(max_examples=40)
def test_sums_of_whole_squares_are_exact(seed, dtype, width, extreme):
    rng = np.random.default_rng(seed)
    traces = samples(rng, dtype, 900, width + 1)[:, 1:]
    if extreme:
        traces[:] = rng.choice([np.iinfo(dtype).min, np.iinfo(dtype).max], width)
    rows = rng.permutation(900)[: rng.integers(1, 900)]
    sums = PowerSums().update(traces, rows)
    distances = traces[rows] - sums.pivot
    np.testing.assert_array_equal(sums.sums, [distances.sum(axis=0), np.square(distances).sum(axis=0)])


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_whole_sums_outgrow_32_bits(dtype):
    top = np.iinfo(dtype).max
    sums = ClassSums().update(np.full((4096, 2), top, dtype), np.zeros(4096, int))
    for doublings in range(1, 13):
        sums.merge(ClassSums().merge(sums))
        assert (sums.sums[0, 0] == 4096 * top << doublings).all()


@pytest.mark.parametrize(("value", "message"), [(1e200, "overflow"), (-np.inf, "trace 3 holds")])
def test_a_batch_whose_squares_are_not_finite_changes_no_snr(rng, value, message):
    traces, labels = rng.normal(size=(50, 9)), rng.integers(0, 4, (50, 2))
    accumulator = evelab.SnrAccumulator(4).update(traces, labels)
    before = accumulator.snr()
    traces[3, 4] = value
    for refusing in (accumulator.update, evelab.snr):
        with pytest.raises(evelab.InputError, match=message):
            refusing(traces, labels)
    np.testing.assert_array_equal(accumulator.snr(), before)


@pytest.mark.parametrize(("dtype", "offset"), [("int16", 20_000), ("float32", 1e5), ("float64", 1e9), ("int8", 100)])
@pytest.mark.parametrize("order", [1, 2, 3])
def test_an_offset_keeps_the_t_value(rng, dtype, offset, order):
    traces, groups = rng.integers(-3, 4, (5000, 20)), rng.integers(0, 2, 5000)
    moved = (traces + offset).astype(dtype)
    np.testing.assert_allclose(evelab.ttest(moved, groups, order), plain_t(traces, groups, order), atol=1e-5)


def test_a_class_first_seen_in_a_late_batch_counts_and_unequal_classes_are_weighted(rng, monkeypatch):
    monkeypatch.setattr(streaming, "BATCH_BYTES", 8000)
    monkeypatch.setattr(streaming, "STATE_BYTES", 10_000)
    labels = np.repeat([0, 1, 200], [900, 90, 10])
    traces = np.asfortranarray(rng.normal(size=(1000, 12)) + (labels == 200)[:, None] * 5)
    np.testing.assert_allclose(evelab.snr(traces, labels), plain_snr(traces, labels))


@pytest.mark.parametrize("value", [np.int8(-7), np.float32(0.1), 1e5 / 3])
def test_a_constant_column_is_no_information(rng, value):
    traces, labels = np.full((500, 3), value), rng.integers(0, 2, 500)
    assert not evelab.snr(traces, labels).any()
    assert not any(evelab.ttest(traces, labels, order).any() for order in (1, 2, 3))


@pytest.mark.parametrize("statistic", [evelab.snr, evelab.ttest])
def test_a_nan_sample_is_an_error_that_names_it(rng, statistic):
    traces = rng.normal(size=(100, 40))
    traces[57, 31] = np.nan
    with pytest.raises(evelab.InputError, match=r"trace 57 .* sample 31"):
        statistic(traces, np.arange(100) % 2)


def test_an_empty_group_and_a_label_out_of_range_are_named():
    with pytest.raises(evelab.InputError, match="group 1 is empty"):
        evelab.ttest(np.ones((4, 2)), [0, 0, 0, 0])
    with pytest.raises(evelab.InputError, match=r"row 2.* 256"):
        evelab.snr(np.ones((3, 2)), [0, 1, 256])
