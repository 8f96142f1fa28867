import h5py
import numpy as np
import pytest

from evelab import Dataset, InputError, open_dataset
from evelab.traces.writing import write_ascad

RNG = np.random.default_rng(0)
TRACES = RNG.normal(size=(40, 30))
PLAINTEXT = RNG.integers(0, 256, (40, 16), np.uint8)
ORDER = RNG.permuted(np.tile(np.arange(16), (40, 1)), axis=1)


@pytest.mark.parametrize("name", ["perm", "perm_index", "Permutation", "permIndex"])
def test_the_order_is_found_by_its_name_and_survives_writing(tmp_path, name):
    np.savez(tmp_path / "set.npz", traces=TRACES, plaintext=PLAINTEXT, **{name: ORDER})
    write_ascad(tmp_path / "set.h5", Dataset(open_dataset(tmp_path / "set.npz").profiling), None)
    np.testing.assert_array_equal(open_dataset(tmp_path / "set.h5").profiling.permutation, ORDER)


def test_ascad_v2_keeps_the_order_among_its_labels(tmp_path):
    labels = np.zeros(40, [("alpha_mask", "u1", 1), ("sbox_masked", "u1", 16), ("perm_index", "u1", 16)])
    labels["perm_index"] = ORDER
    with h5py.File(tmp_path / "v2.h5", "w") as file:
        for group in ("Profiling_traces", "Attack_traces"):
            file[f"{group}/traces"], file[f"{group}/labels"], file[f"{group}/plaintext"] = TRACES, labels, PLAINTEXT
    data = open_dataset(tmp_path / "v2.h5")
    np.testing.assert_array_equal(data.profiling.permutation, ORDER)
    assert data.profiling.masks is None


@pytest.mark.parametrize("other", [RNG.permutation(40), np.arange(7), PLAINTEXT, ORDER // 2])
def test_another_array_of_that_name_is_passed_over_unless_it_was_given(tmp_path, other):
    np.savez(tmp_path / "set.npz", traces=TRACES, plaintext=PLAINTEXT, perm=other)
    assert open_dataset(tmp_path / "set.npz").profiling.permutation is None
    with pytest.raises(InputError, match="permutation"):
        open_dataset(tmp_path / "set.npz", permutation=other)
