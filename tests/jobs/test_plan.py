import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import KEY

import evelab
from evelab.algorithms.catalogue import named_algorithm
from evelab.tvla.groups import comes_in_blocks

HEX = KEY.tobytes().hex()


def repeated_rows(inputs):
    """The texts and keys that repeat, and for each trace whether it has one of them."""
    rows, which, counts = np.unique(
        np.hstack([inputs.plaintext, inputs.key]), axis=0, return_inverse=True, return_counts=True
    )
    return *np.hsplit(rows[counts > 1], [inputs.plaintext.shape[1]]), counts[which] > 1


def sizes(table):
    return sorted(np.unique(table, axis=0, return_counts=True)[1].tolist())


def test_under_one_key_half_of_the_rows_repeat_16_texts_in_random_order():
    inputs = evelab.plan(2001, HEX, seed=0)
    texts, _, repeats = repeated_rows(inputs)
    assert (len(texts), repeats.sum(), len(repeats)) == (16, 1000, 2001)
    assert (inputs.key == KEY).all()
    assert not comes_in_blocks(repeats)
    assert "43" not in repr(inputs)


@pytest.mark.parametrize(("name", "length"), [("aes", None), ("aes-decrypt", 32), ("des", None), ("des-decrypt", 24)])
def test_varying_keys_share_a_plaintext_or_a_ciphertext(name, length):
    inputs = evelab.plan(1200, algorithm=name, key_bytes=length, seed=1)
    texts, keys, _ = repeated_rows(inputs)
    cipher = named_algorithm(name)
    assert inputs.key.shape[1] == (length or cipher.key_length)
    assert sizes(texts) == sizes(cipher.run(texts, keys)) == [1] * 16 + [16]
    assert len(sizes(inputs.key)) == 632
    assert (np.bitwise_count(inputs.key) % 2).all() == name.startswith("des")


def test_another_cipher_gets_32_keys_for_one_plaintext_and_no_text_twice():
    inputs = evelab.plan(600_000, block_bytes=4, key_bytes=10, seed=0)
    assert sorted(np.unique(inputs.plaintext.view(np.uint32), return_counts=True)[1])[-2:] == [1, 300_000]
    assert len(repeated_rows(evelab.plan(1200, block_bytes=4, key_bytes=10, seed=0))[1]) == 32


def test_only_a_seed_repeats_a_plan():
    first, again, fresh, other = (evelab.plan(1200, seed=seed).key for seed in (3, 3, None, None))
    assert np.array_equal(first, again)
    assert not np.array_equal(fresh, other)


@pytest.mark.parametrize("name", ["inputs.npz", "inputs.csv"])
@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (["--key", HEX], {"key": HEX}),
        (["--algorithm", "des"], {"algorithm": "des"}),
        (["--block-bytes", 4, "--key-bytes", 8], {"block_bytes": 4, "key_bytes": 8}),
        (["--block-bytes", 200], {"block_bytes": 200}),
    ],
)
def test_the_files_open_as_they_are_and_the_key_is_not_shown(cli, rng, name, arguments, options):
    shown = cli.run("plan", name, "--traces", 1200, "--seed", 5, *arguments).output
    assert f"--plaintext {name} --key {name}" in shown
    assert HEX not in shown + str(cli("plan", name, "--traces", 1200, "--seed", 5, *arguments))
    np.save("traces.npy", rng.normal(size=(1200, 20)))
    data = evelab.open_dataset("traces.npy", plaintext=name, key=name).profiling
    inputs = evelab.plan(1200, seed=5, **options)
    assert np.array_equal(data.plaintext, inputs.plaintext)
    assert np.array_equal(data.key, inputs.key)


def test_only_the_same_plan_is_replaced(cli):
    np.savez("mine.npz", plaintext=[1], key=[2])
    Path("mine.csv").write_text("plaintext,key\n00,01\n")
    for name in ("mine.npz", "mine.csv"):
        before = Path(name).read_bytes()
        assert "--force" in cli.error("plan", name, "--traces", 1200)
        assert Path(name).read_bytes() == before
        cli("plan", name, "--traces", 1200, "--seed", 1, "--force")
        cli("plan", name, "--traces", 1200, "--seed", 1)
        before = Path(name).read_bytes()
        assert "--force" in cli.error("plan", name, "--traces", 1200)
        assert Path(name).read_bytes() == before
    with zipfile.ZipFile("mine.npz") as archive:
        assert archive.comment == b"evelab plan, format 1"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["a.npz", "--traces", 1199], "1,200 to"),
        (["a.npz", "--traces", 10**12], "1,200 to"),
        (["a.h5", "--traces", 1200], ".npz or .csv"),
        (["a.npz", "--traces", 1200, "--key", HEX[:20]], "16 or 24 or 32 bytes, not 10"),
        (["a.npz", "--traces", 1200, "--key", HEX, "--key-bytes", 32], "has 16 bytes"),
        (["a.npz", "--traces", 1200, "--key", HEX[:-1] + "g"], "no hex digit"),
        (["a.npz", "--traces", 1200, "--block-bytes", 1], "a block must have"),
        (["a.npz", "--traces", 1200, "--block-bytes", 16, "--algorithm", "des"], "has 8 bytes"),
        (["a.npz", "--traces", 1200, "--seed", -1], "seed"),
    ],
)
def test_bad_requests_are_refused(cli, arguments, words):
    message = cli.error("plan", *arguments)
    assert words in message
    assert HEX[:16] not in message
    assert not Path(arguments[0]).exists()
