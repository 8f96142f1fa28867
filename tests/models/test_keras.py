import json
import os

import h5py
import numpy as np
import pytest

import evelab

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def keras():
    os.environ["KERAS_BACKEND"] = "torch"
    return pytest.importorskip("keras")


def predicted(model, inputs):
    return model(inputs.astype(np.float32), training=False).detach().numpy()


def old_sequential(path, *layers):
    """A file as Keras 2.0 wrote it, with a bare list for its configuration."""
    with h5py.File(path, "w") as file:
        config = []
        for index, (kind, options, weights) in enumerate(layers):
            config.append({"class_name": kind, "config": {"name": f"layer{index}", **options}})
            group = file.create_group(f"model_weights/layer{index}")
            group.attrs["weight_names"] = [f"layer{index}/w{place}:0".encode() for place in range(len(weights))]
            for place, weight in enumerate(weights):
                group[f"layer{index}/w{place}:0"] = weight
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": config})
    return path


@pytest.mark.parametrize("name", ["ASCAD_desync0", "ASCAD_desync50"])
def test_zaids_networks_give_what_keras_gives(keras, measured, name):
    path, traces = measured / "zaid-models" / name, np.load(measured / "ascad-ten-traces/ASCAD.npz")["traces"]
    with h5py.File(path) as file:
        layers = []
        for entry in json.loads(file.attrs["model_config"])["config"]["layers"][1:]:
            options = {key: value for key, value in entry["config"].items() if not key.endswith("_initializer")}
            layers.append(getattr(keras.layers, entry["class_name"])(**options))
        reference = keras.Sequential([keras.Input((700, 1)), *layers])
        for layer in layers:
            group = file["model_weights"][layer.name]
            layer.set_weights([group[weight][()] for weight in group.attrs["weight_names"]])
    scaled = (traces - traces.min(axis=0)) / np.maximum(np.ptp(traces, axis=0), 1)
    model = evelab.load_model(path).scale_input("min-max", traces)
    assert model.parameters == reference.count_params()
    np.testing.assert_allclose(
        np.exp(model.log_proba(traces)), predicted(reference, scaled[:, :, None]), rtol=2e-3, atol=1e-7
    )


@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
def test_every_supported_layer_gives_what_keras_gives(keras, rng, tmp_path, name):
    layers = keras.layers
    reference = keras.Sequential(
        [
            keras.Input((61,)),
            layers.BatchNormalization(scale=False),
            layers.Reshape((61, 1)),
            layers.Conv1D(3, 4, strides=2, padding="same", activation="elu"),
            layers.MaxPooling1D(3, 2, "same"),
            layers.Dropout(0.5),
            layers.Conv1D(4, 3, use_bias=False),
            layers.ReLU(),
            layers.AveragePooling1D(3),
            layers.BatchNormalization(axis=1),
            layers.GlobalAveragePooling1D(),
            layers.Dense(5, activation="tanh"),
            layers.Dense(256),
            layers.Activation("softmax"),
        ]
    )
    reference.set_weights([rng.uniform(-1 if old.ndim > 1 else 0.1, 1, old.shape) for old in reference.get_weights()])
    reference.save(tmp_path / name)
    traces = rng.normal(size=(7, 61))
    np.testing.assert_allclose(
        np.exp(evelab.load_model(tmp_path / name).log_proba(traces)), predicted(reference, traces), rtol=1e-4
    )


def test_an_archive_with_named_layers_and_nine_outputs_gives_hamming_weights(keras, rng, tmp_path):
    values = inputs = keras.Input((6,))
    for name in ("dense_2", "dense", "zeta"):  # names that would mislead a reader which went by them
        values = keras.layers.Dense(6, activation="tanh", name=name)(values)
    reference = keras.Model(inputs, keras.layers.Dense(9, activation="softmax")(values))
    reference.save(tmp_path / "weights.keras")
    traces, model = rng.normal(size=(5, 6)), evelab.load_model(tmp_path / "weights.keras")
    assert model.parameters == reference.count_params()
    by_weight = np.exp(model.log_proba(traces)) @ (np.bitwise_count(np.arange(256))[:, None] == np.arange(9))
    np.testing.assert_allclose(by_weight, predicted(reference, traces), rtol=1e-4)


def test_an_old_sequential_file_with_a_leading_normalisation_loads(rng, tmp_path):
    (scale, offset, mean, variance), kernel, traces = (
        rng.uniform(1, 2, (4, 9)),
        rng.normal(size=(9, 256)),
        rng.normal(size=(4, 9)),
    )
    path = old_sequential(
        tmp_path / "old",
        (
            "BatchNormalization",
            {"batch_input_shape": [None, 9], "axis": -1, "epsilon": 0.01},
            [scale, offset, mean, variance],
        ),
        ("Dense", {"activation": "softmax"}, [kernel, np.zeros(256)]),
    )
    odds = np.exp(((traces - mean) / np.sqrt(variance + 0.01) * scale + offset) @ kernel)
    np.testing.assert_allclose(
        evelab.load_model(path).log_proba(traces), np.log(odds / odds.sum(axis=1, keepdims=True)), atol=1e-4
    )


@pytest.mark.parametrize(
    ("layer", "reason"),
    [(("Lambda", {"function": "code"}, []), "layer0 .* is a Lambda"), (("Dense", {}, [np.ones((9, 10))]), "needs 256")],
)
def test_what_is_unsupported_is_named(tmp_path, layer, reason):
    kind, options, weights = layer
    with pytest.raises(evelab.InputError, match=reason):
        evelab.load_model(
            old_sequential(tmp_path / "odd.h5", (kind, options | {"batch_input_shape": [None, 9]}, weights))
        )


@pytest.mark.parametrize(
    ("head", "tail"),
    [
        ("softmax", [("Flatten", {}, [])]),
        ("softmax", [("Activation", {"activation": "linear"}, []), ("Dropout", {}, [])]),
        ("linear", [("Softmax", {"axis": -1}, []), ("Reshape", {"target_shape": [256]}, [])]),
        ("sigmoid", []),
        ("linear", [("Activation", {"activation": "sigmoid"}, []), ("Flatten", {}, [])]),
    ],
)
def test_outputs_that_are_probabilities_are_not_read_as_logits(rng, tmp_path, head, tail):
    kernel, traces = rng.normal(size=(9, 256)), rng.normal(size=(4, 9))
    dense = ("Dense", {"batch_input_shape": [None, 9], "activation": head}, [kernel, np.zeros(256)])
    scores = 1 / (1 + np.exp(-traces @ kernel)) if "sigmoid" in repr([head, tail]) else np.exp(traces @ kernel)
    predicted = evelab.load_model(old_sequential(tmp_path / "model.h5", dense, *tail)).log_proba(traces)
    np.testing.assert_allclose(predicted, np.log(scores / scores.sum(axis=1, keepdims=True)), atol=1e-4)


@pytest.mark.parametrize(
    ("tail", "reason"),
    [
        ([("ReLU", {}, [])], "neither probabilities nor logits"),
        ([("Reshape", {"target_shape": [16, 16]}, []), ("Softmax", {}, []), ("Flatten", {}, [])], "over 16 of its 256"),
        ([("Softmax", {}, []), ("Reshape", {"target_shape": [1, 256]}, []), ("GlobalMaxPooling1D", {}, [])], "pools"),
    ],
)
def test_outputs_of_unknown_meaning_are_refused(tmp_path, tail, reason):
    dense = ("Dense", {"batch_input_shape": [None, 9]}, [np.ones((9, 256))])
    with pytest.raises(evelab.InputError, match=reason):
        evelab.load_model(old_sequential(tmp_path / "model.h5", dense, *tail))
