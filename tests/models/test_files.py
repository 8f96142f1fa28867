import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy import special
from support import small_device

import evelab
from evelab.core.bits import XOR


@pytest.fixture(scope="module")
def data():
    return small_device(keys="variable")


@pytest.fixture(scope="module")
def model(data):
    return evelab.ShareModel(dimensions=10).fit(data.profiling.traces, data.profiling.labels, data.profiling.masks)


def test_a_saved_model_predicts_the_same(model, data, tmp_path):
    model.save(tmp_path / "model.safetensors")
    loaded = evelab.load_model(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(loaded.log_proba(data.attack.traces), model.log_proba(data.attack.traces))
    assert (loaded.masks_used, loaded.origin.traces) == (True, 6000)
    assert [share.peak for share in loaded.shares] == [share.peak for share in model.shares]


def test_the_published_layout_means_what_its_formula_says(model, data, tmp_path):
    model.save(tmp_path / "simple_model.bin")
    projection, first, second = np.split(np.fromfile(tmp_path / "simple_model.bin", "<f4").reshape(-1, 10), [100, 356])
    traces = data.attack.traces[:20]
    energies = np.square((traces @ projection.astype(float))[:, None, None] - first - second[XOR]).sum(axis=3)
    expected = special.log_softmax(special.logsumexp(-0.5 * energies, axis=2), axis=1)
    likely = expected > -20  # separate shares have a floor under their likelihoods
    np.testing.assert_allclose(model.log_proba(traces)[likely], expected[likely], atol=1e-3)
    np.testing.assert_allclose(evelab.load_model(tmp_path / "simple_model.bin").log_proba(traces), expected, atol=1e-3)


@pytest.mark.parametrize("name", ["model.safetensors", "model.bin"])
def test_a_truncated_model_is_one_clear_error(model, tmp_path, name):
    model.save(tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-7])
    with pytest.raises(evelab.InputError, match="truncated"):
        evelab.load_model(tmp_path / name)


@pytest.mark.parametrize(
    ("metadata", "reason"),
    [
        (None, "evelab did not write it"),
        ({"format": "evelab", "kind": "cipher"}, "holds a cipher"),
        ({"format": "evelab", "kind": "model", "format_version": "99"}, "upgrade evelab"),
    ],
)
def test_foreign_and_newer_files_are_named(tmp_path, metadata, reason):
    save_file({"weights": np.ones(3)}, tmp_path / "other.safetensors", metadata)
    with pytest.raises(evelab.InputError, match=reason):
        evelab.load_model(tmp_path / "other.safetensors")


@pytest.mark.parametrize(
    ("name", "advice"),
    [("a.keras", "without a Keras model"), ("a.onnx", "evelab score"), ("a.pt", "pickle"), ("a.bin", "PyTorch")],
)
def test_a_sound_file_of_another_framework_is_not_called_damaged(tmp_path, name, advice):
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        archive.writestr("config.json", "{}")
    with pytest.raises(evelab.InputError, match=advice) as refusal:
        evelab.load_model(tmp_path / name)
    assert "damaged" not in str(refusal.value).replace(str(tmp_path), "")
