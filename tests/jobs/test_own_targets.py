"""A user's target: its module is an input, its errors are the user's, and its models are of no other target."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from support import KEY, leaking, random_bytes

import evelab
from evelab.algorithms.aes import encrypt
from evelab.algorithms.catalogue import named_algorithm
from evelab.jobs.train import train
from evelab.models.origin import Origin

MODULE = """import numpy as np
import evelab

TABLE = np.uint8([pow(3, power, 257) - 1 for power in range(256)])


def target(name, table):
    value = lambda texts, part, guess: table[texts[:, part] ^ guess]
    return evelab.Target(name, 1, 256, value, lambda keys, part: keys[:, part])


toy = target("toy", TABLE)
renamed = target("first-round", TABLE)
namesake = target("toy", TABLE[::-1])
"""
OWN = ["--algorithm", "own_cipher:toy"]
STORED = Path(__file__).parents[1] / "stored/version-2/own-target.safetensors"


@pytest.fixture
def own(cli, rng):
    Path("own_cipher.py").write_text(MODULE)
    names = runpy.run_path("own_cipher.py")
    plaintext = random_bytes(rng, 1000, 16)
    traces = leaking(rng, names["TABLE"][plaintext[:, 0] ^ KEY[0]], noise=0.5, samples=6)
    np.savez("capture.npz", traces=traces, plaintext=plaintext, key=KEY, ciphertext=encrypt(plaintext, KEY))
    yield names
    for name in ("own_cipher", "own_tables"):
        sys.modules.pop(name, None)


def test_not_even_force_replaces_the_module_or_what_it_imports(cli, own):
    Path("own_tables.py").write_text("TABLE = []")
    Path("own_cipher.py").write_text(f"import own_tables\n{MODULE}")
    for name in ("own_cipher.py", "own_tables.py"):
        assert "is an input" in cli.error("train", "not even opened.npz", *OWN, "--out", name, "--force")


def test_a_model_and_its_predictions_are_scored_only_on_their_own_target(cli, own):
    cli("train", "capture.npz", *OWN, "--byte", 0, "--model", "template", "--out", "model.safetensors")
    cli("predict", "model.safetensors", "capture.npz", "--out", "predicted.npy")
    for command in (["evaluate", "--model", "model.safetensors"], ["score", "predicted.npy", "--byte", 0]):
        assert "own target 'toy'" in cli.error(*command, "capture.npz")
        assert "values are not those" in cli.error(*command, "capture.npz", "--algorithm", "own_cipher:namesake")
    data = evelab.open_dataset("capture.npz")
    model = evelab.load_model("model.safetensors")
    with pytest.raises(evelab.InputError, match="target="):
        evelab.evaluate(data, models=[model])
    assert evelab.evaluate(data, models=[model], target=own["renamed"], runs=5).results[0].recovered
    scored = evelab.score(np.load("predicted.npy"), data, 0, target=own["toy"], origin=model.origin, runs=5)
    assert scored.results[0].recovered


def test_a_target_with_the_name_of_a_built_in_one_is_not_taken_for_it(own):
    data = evelab.open_dataset("capture.npz")
    model, _ = train(data, evelab.TemplateModel(), 0, target=own["renamed"])
    with pytest.raises(evelab.InputError, match="own target"):
        evelab.evaluate(data, models=[model])
    with pytest.raises(evelab.InputError, match="cannot name its target"):
        model.save("model.bin")


def test_a_stored_model_keeps_knowing_its_target(own):
    data = evelab.open_dataset("capture.npz").profiling
    origin = evelab.load_model(STORED).origin
    origin.require_target("it", named_algorithm(None), own["renamed"], data)
    with pytest.raises(evelab.InputError, match="values are not those"):
        origin.require_target("it", named_algorithm(None), own["namesake"], data)


@pytest.mark.parametrize(
    ("fitted_on", "algorithm", "cure"),
    [
        ("des-first-round", None, "--algorithm des "),
        ("first-round-decrypt", None, "--algorithm aes-decrypt "),
        ("first-round", "aes-decrypt", "--algorithm aes "),
        ("first-round", "own_cipher:toy", "--algorithm aes "),
        ("toy", None, "--algorithm MODULE:NAME"),  # as version 0.2.0 stored it, without a digest
        ("another", "own_cipher:toy", "--algorithm MODULE:NAME"),
    ],
)
def test_a_model_of_another_algorithm_is_refused(own, fitted_on, algorithm, cure):
    model = evelab.load_model(STORED)
    model.origin = Origin(byte=0, target=fitted_on)
    with pytest.raises(evelab.InputError, match=cure):
        evelab.evaluate(evelab.open_dataset("capture.npz"), models=[model], algorithm=algorithm)


def test_predict_refuses_another_cipher_and_score_another_round(cli, own):
    model = evelab.load_model(STORED)
    model.fingerprints = model.fingerprints[:0]
    for target in ("des-first-round", "last-round-value"):
        model.origin = Origin(byte=0, target=target)
        model.save(target)
    assert "show AES-128" in cli.error("predict", "des-first-round", "capture.npz", "--out", "predicted.npy")
    cli("predict", "last-round-value", "capture.npz", "--out", "predicted.npy")
    assert "--target last-round-value" in cli.error("score", "predicted.npy", "capture.npz", "--byte", 0)


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ("np.load('absent.npy')", "FileNotFoundError"),
        ("raise SystemExit(1)", "SystemExit"),
        ("def broken(:", "SyntaxError"),
        ("toy.value = lambda texts, part, guess: {}[part]", "KeyError"),
        ("toy.value = lambda texts, part, guess: texts[:, 0] + 0 // (guess - 77) * 0", "ZeroDivisionError"),
        ("toy.subkey = lambda keys, part: keys.colum(part)", "AttributeError"),
    ],
)
def test_an_error_in_the_module_is_the_users_and_names_its_line(cli, own, fault, named):
    Path("own_cipher.py").write_text(MODULE + fault)
    message = cli.error("cpa", "capture.npz", *OWN)
    assert named in message
    assert f"own_cipher.py, line {len(MODULE.splitlines()) + 1}:" in message


def test_an_error_in_a_function_as_the_target_is_the_users(rng):
    with pytest.raises(evelab.InputError, match=r"KeyError.*test_own_targets.py, line"):
        evelab.cpa(rng.normal(size=(50, 4)), random_bytes(rng, 50, 16), target=lambda text, guess: {}[0])
