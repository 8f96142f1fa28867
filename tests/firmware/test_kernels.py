"""The kernels of the emulator, each beside a few lines of NumPy or SciPy."""

from functools import partial

import numpy as np
import pytest
import scipy.stats
from emulation import BUILT, emulator_of
from hypothesis import given
from hypothesis import strategies as st

from evelab.firmware.comparisons import sizes
from evelab.firmware.inputs import GROUPS, draw_inputs
from evelab.firmware.kernel.comparing import CERTAIN, WEIGHT, strongest_rows
from evelab.firmware.kernel.formats import ANYTHING, KEY, LANES, RANDOM, LeakCause
from evelab.firmware.kernel.recording import COUNTED_BITS, merge
from evelab.firmware.parities import failing_bits, parity_checks
from evelab.firmware.tables import NOTHING_PUBLIC, RowTable
from evelab.firmware.weights import Weigher
from evelab.statistics.ttest import ttest


def recorded(emulator, batches, columns=0, wanted=ANYTHING):
    (table,) = emulator.stretches(batches, RowTable(60_000, wanted, columns=columns))
    return table


def counts(table):
    """(rows, group, bit)"""
    return table.arrays.ones.reshape(-1, 2, 32)[: len(table.rows)][:, :, np.argsort(COUNTED_BITS)]


@pytest.fixture(scope="module")
def branching():
    emulator = emulator_of(BUILT / "c-m4-O2.elf", "branching(out[64], key[64])")
    return emulator, [partial(draw_inputs, emulator.buffers, [seed]) for seed in range(3)]


def test_the_counts_are_those_of_the_words_also_where_lanes_branch_apart(branching):
    emulator, batches = branching
    table = recorded(emulator, batches)
    words = recorded(emulator, batches, 3 * LANES).words
    for group in (0, 1):
        ours = words[:, np.tile(GROUPS, 3) == group]
        assert np.array_equal(counts(table)[:, group], (ours[:, :, None] >> np.arange(32) & 1).sum(axis=1))
        assert np.array_equal(table.rows["squares"][:, group], (np.bitwise_count(ours).astype(int) ** 2).sum(axis=1))
    assert table.rows["runs"].min() == 0
    assert table.rows["runs"].max() == 360


def test_merged_tables_equal_one_of_all_batches(branching):
    emulator, batches = branching
    whole = recorded(emulator, batches)
    merged = recorded(emulator, batches[:1])
    merge(merged.arrays, recorded(emulator, batches[1:]).arrays)
    assert np.array_equal(counts(merged), counts(whole))
    assert all(np.array_equal(merged.rows[name], whole.rows[name]) for name in ("key", "runs", "squares", "taint"))


def test_weights_are_added_up_by_place(branching):
    emulator, batches = branching
    table = recorded(emulator, batches[:1], LANES)
    weigh = Weigher(emulator, table.rows["key"][:600], np.arange(600) // 3, ANYTHING, NOTHING_PUBLIC)
    assert np.array_equal(weigh(batches[0]).T, np.bitwise_count(table.words[:600]).reshape(200, 3, LANES).sum(axis=1))


def test_the_words_are_the_transitions_of_the_model():
    emulator = emulator_of(BUILT / "gadgets-m4.elf", "same_byte(out[16], key[4]*2, random[16])")
    inputs = draw_inputs(emulator.buffers, [0])
    first, second = inputs.contents["key"].view("<u4").T
    random = inputs.contents["random"].copy().view("<u4")[:, 3]
    pushed_link = 0xFFFFFFFF
    table = recorded(emulator, [lambda: inputs], LANES, KEY)
    causes = emulator.program.code.operations["out"][table.rows["operation"]]
    assert np.array_equal(table.words[causes == LeakCause.MEMORY], [first & 255, (first ^ second) & 255])
    assert np.array_equal(table.words[causes == LeakCause.VALUE], [first, second])
    assert np.array_equal(
        table.words[causes == LeakCause.BUS][:4],
        [first ^ pushed_link, first ^ random, second ^ random, second ^ random],
    )


def table_of(words, groups, taint=KEY | RANDOM):
    table = RowTable(1, KEY)
    table.head["count"] = 1
    table.rows["taint"] = taint
    for group in (0, 1):
        ours = words[groups == group]
        table.rows["runs"][0, group] = len(ours)
        table.rows["squares"][0, group] = (np.bitwise_count(ours).astype(int) ** 2).sum()
        table.arrays.ones[32 * group :][:32] = (ours[:, None] >> np.array(COUNTED_BITS) & 1).sum(axis=0)
    return table


def strongest(table):
    best = np.full((1, 3), -1.0)
    assert strongest_rows(table.arrays, np.ones(1, bool), 0.0, best) == 1
    return best[0, 0], int(best[0, 2])


@given(st.integers(0, 31), st.integers(0, 1000))
def test_the_statistic_of_a_bit_is_its_g(bit, seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(0, 2, 3000)
    words = rng.integers(0, 1 << 32, 3000) | (groups & rng.integers(0, 2, 3000)) << bit
    statistic, test = strongest(table_of(words, groups))
    crossed = scipy.stats.contingency.crosstab(groups, words >> bit & 1).count
    assert COUNTED_BITS[test] == bit
    assert statistic == pytest.approx(scipy.stats.chi2_contingency(crossed, False, "log-likelihood").statistic)


def test_the_statistic_of_the_weight_is_the_square_of_its_t(rng):
    groups = np.arange(20_000) % 2
    words = (rng.random((20_000, 32)) < 0.5 + 0.01 * groups[:, None]) @ (1 << np.arange(32))
    statistic, test = strongest(table_of(words, groups))
    assert test == WEIGHT
    assert statistic == pytest.approx(ttest(np.bitwise_count(words)[:, None], groups)[0] ** 2, rel=0.01)


def statistics_of(ones, squares, runs):
    """Of many rows at once, from (rows, group, bits)."""
    table = RowTable(len(ones), KEY)
    table.head["count"] = len(ones)
    table.rows["operation"] = np.arange(len(ones))
    table.rows["taint"] = KEY | RANDOM
    table.rows["runs"] = runs
    table.rows["squares"] = squares
    table.arrays.ones.reshape(-1, 2, 32)[: len(ones), :, : ones.shape[2]] = ones
    best = np.full((len(ones), 3), -1.0)
    strongest_rows(table.arrays, np.ones(len(ones), bool), 0.0, best)
    return best[:, 0]


@pytest.mark.parametrize("runs", [(120, 120), (15, 40), (30, 60), (1, 2000), (300, 300)], ids=str)
@pytest.mark.parametrize("bits", [1, 32])
def test_the_bound_on_a_statistics_chance_holds_exactly_also_for_rare_values_and_lopsided_groups(runs, bits):
    counted = np.indices(np.add(runs, 1)).reshape(2, -1).T
    found = statistics_of(np.repeat(counted[:, :, None], bits, axis=2), counted * bits**2, runs)
    for chance in (0.5, 0.1, 0.004, 0.0005):
        chances = scipy.stats.binom.pmf(counted, runs, chance).prod(axis=1)
        # The kernel takes the larger of two tests, of the bit and of the weight.
        assert all(chances[found >= level].sum() <= 2 * 2 * np.exp(-level / 2) for level in range(22, 70, 2))


def test_one_change_is_proof_where_nothing_is_random():
    words = np.zeros(240, int)
    words[100] = 4
    assert strongest(table_of(words, np.arange(240) % 2, KEY))[0] == CERTAIN
    assert strongest(table_of(words, np.arange(240) % 2))[0] < 2


@given(st.integers(0, 1000))
def test_parity_checks_tell_xors_of_the_texts_from_all_else(seed):
    rng = np.random.default_rng(seed)
    texts = rng.integers(0, 256, (240, 8), np.uint8)
    a, b = texts.view("<u4").T
    once = a.copy()
    once[seed % 240] ^= 64
    words = np.array([~a, a ^ b >> 3, a & 0xFF00 | (a & b) & 0xFF, a + b, once, a & 0])
    assert failing_bits(words, parity_checks(texts)).tolist() == [0, 0, 0xFF, 0xFFFFFFFE, 64, 0]


@given(st.integers(5, 100_000))
def test_the_comparisons_take_all_batches(batches):
    chosen = sizes(batches)
    assert sum(chosen) == batches
    assert min(chosen) >= 1


def test_a_long_function_holds_only_so_many_machines_and_still_counts_every_batch(monkeypatch):
    emulator = emulator_of(BUILT / "c-m4-O2.elf", "permute(key[48]*2, random[48], 1)")
    monkeypatch.setattr("evelab.firmware.emulator.HELD_BYTES", 2_000_000)
    batches = [partial(draw_inputs, emulator.buffers, [seed]) for seed in range(40)]
    runs = [table.rows["runs"].sum(axis=1) for table in emulator.stretches(batches, RowTable(200, KEY))]
    assert LANES < np.concatenate(runs).max() < 10 * LANES
    assert np.concatenate(runs).sum() == recorded(emulator, batches, wanted=KEY).rows["runs"].sum()
