import numpy as np
import pytest
import torch
from support import leaking, random_bytes

import evelab
from evelab.core import extras
from evelab.core.information import perceived_information
from evelab.models.networks.architectures import ARCHITECTURES, Builder
from evelab.models.networks.layers import forward
from evelab.models.networks.torch_layers import TorchNetwork

PUBLISHED = {
    "mlp-small": 58_306,
    "ascad-mlp": 352_456,
    "ascad-cnn": 66_652_544,
    "zaid-cnn": 16_960,
    "zaid-cnn-desync50": 87_279,
}


@pytest.fixture(autouse=True)
def _one_thread():
    torch.set_num_threads(1)


@pytest.fixture
def examples(rng):
    secret = random_bytes(rng, 3000)
    return leaking(rng, secret, noise=0.3, samples=8), secret


@pytest.mark.parametrize(("name", "count"), PUBLISHED.items())
def test_each_network_has_its_published_size_and_numpy_agrees_with_torch(rng, name, count):
    layers, inputs = ARCHITECTURES[name].build(Builder(700, 0, he=True)), rng.normal(size=(2, 700)).astype(np.float32)
    assert sum(weight.size for layer in layers for weight in layer.weights) == count
    expected = TorchNetwork(layers).eval()(torch.from_numpy(inputs)).detach().numpy()
    np.testing.assert_allclose(forward(layers, inputs), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["mlp-small", "zaid-cnn"])
def test_a_network_learns_and_survives_saving(examples, tmp_path, name):
    traces, secret = examples
    evelab.Network(name, evelab.Training(epochs=40)).fit(traces[:2500], secret[:2500]).save(
        tmp_path / "net.safetensors"
    )
    log_proba = evelab.load_model(tmp_path / "net.safetensors").log_proba(traces[2500:])
    assert perceived_information(log_proba, secret[2500:]).value > 0.1


def test_the_best_epoch_is_kept_unless_the_last_is_asked_for(rng):
    traces, secret = rng.normal(size=(800, 50)), random_bytes(rng, 800)
    networks = (evelab.Network("mlp-small", evelab.Training(60, last_epoch=last)) for last in (False, True))
    best, last = (
        perceived_information(own.fit(traces[:400], secret[:400]).log_proba(traces[400:]), secret[400:])
        for own in networks
    )
    assert last.value < -1 < -0.1 < best.value


@pytest.mark.parametrize("name", ["zaid-cnn", "ascad-mlp"])
def test_an_interrupted_training_resumes_to_the_same_weights(examples, tmp_path, name):
    training, fractions = evelab.Training(epochs=4, checkpoints=tmp_path), []

    def interrupt(task, fraction):
        if fraction > 0.6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evelab.Network(name, training).fit(*examples, progress=interrupt)
    resumed = evelab.Network(name, training).fit(*examples, progress=lambda _, fraction: fractions.append(fraction))
    assert fractions[0] == 0.5
    assert not list(tmp_path.iterdir())
    np.testing.assert_array_equal(
        resumed.log_proba(examples[0]), evelab.Network(name, training).fit(*examples).log_proba(examples[0])
    )


def test_failures_name_their_cure(examples, monkeypatch):
    with pytest.raises(evelab.InputError, match="--device cpu"):
        evelab.Network("mlp-small", evelab.Training(device="abacus")).fit(*examples)
    with pytest.raises(evelab.InputError, match="diverged"):
        evelab.Network("mlp-small", evelab.Training(1, learning_rate=1e20)).fit(*examples)
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(evelab.InputError, match=r"pip install .*\[torch\]"):
        evelab.Network("mlp-small").fit(*examples)


@pytest.mark.parametrize(("name", "scaled"), [("zaid-cnn", True), ("zaid-cnn-desync50", False)])
def test_zaids_networks_take_their_input_as_published(rng, name, scaled):
    traces = rng.normal(40, 9, (24, 200))
    model = evelab.Network(name, evelab.Training(epochs=1)).fit(traces, rng.integers(0, 256, 24))
    assert np.allclose(model._scaled(traces), traces) != scaled


def test_a_checkpoint_does_not_resume_on_traces_that_differ_in_one_row(rng, tmp_path):
    def interrupt(task, fraction):
        if fraction > 0.6:
            raise KeyboardInterrupt

    traces = rng.normal(size=(500, 10))
    network = evelab.Network("mlp-small", evelab.Training(epochs=2, checkpoints=tmp_path))
    with pytest.raises(KeyboardInterrupt):
        network.fit(traces, np.arange(500) % 256, progress=interrupt)
    traces[1] += 1
    fractions = []
    network.fit(traces, np.arange(500) % 256, progress=lambda _, fraction: fractions.append(fraction))
    assert fractions[0] == 0
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(("name", "threads"), [("mlp-small", 1), ("ascad-mlp", 2)])
def test_only_a_large_network_keeps_the_threads_and_the_setting_is_restored(rng, name, threads):
    torch.set_num_threads(2)
    seen = {}
    network = evelab.Network(name, evelab.Training(epochs=1))
    traces = rng.normal(size=(30, 700))
    network.fit(traces, random_bytes(rng, 30), progress=lambda task, _: seen.update({task: torch.get_num_threads()}))
    assert (seen[f"Training {name}"], torch.get_num_threads()) == (threads, 2)
