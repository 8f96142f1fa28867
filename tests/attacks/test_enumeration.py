from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import random_bytes

import evelab
from evelab.algorithms.aes.algorithm import Aes
from evelab.algorithms.des.algorithm import Des
from evelab.algorithms.enumeration import KeyOrder, KeySpace, sums_by_cost
from evelab.attacks.key_search import search_keys, worthwhile_keys


def small_space(scores):
    """Each key is the number whose bytes are its guesses."""
    terms = [
        np.arange(len(row), dtype=np.uint8)[:, None] * place
        for row, place in zip(scores, np.eye(8, dtype=np.uint8), strict=False)
    ]
    return KeySpace(list(scores), terms, None)


def listed(space, count):
    keys = [
        prefix ^ runs.suffixes[0, first : first + length]
        for runs in KeyOrder(space, count).batches()
        for (prefix,), first, length in zip(runs.prefixes, runs.firsts, runs.lengths, strict=True)
    ]
    return np.concatenate(keys).view(np.uint8).reshape(-1, 8)[:, : len(space.scores)]


@given(st.integers(0, 1000), st.integers(1, 4), st.integers(1, 300_000), st.sampled_from([0, 0.01, 1, 100]))
def test_keys_come_once_each_and_nearly_in_order(seed, parts, count, spread):
    scores = np.random.default_rng(seed).normal(0, spread, (parts, 24))
    keys = listed(small_space(scores), count)
    assert len(keys) == len(np.unique(keys, axis=0)) == min(count, 24**parts)
    everything = np.sort(reduce(np.add.outer, scores).ravel())[::-1]
    totals = scores[np.arange(parts), keys].sum(axis=1)
    ranks = np.searchsorted(-everything, -totals - 1e-9)
    assert (np.arange(len(keys)) <= 1.5 * ranks + 6000).all() or not spread
    assert ranks.max() <= 1.05 * len(keys) + 5


def test_the_counts_by_cost_equal_brute_force(rng):
    costs = rng.integers(0, 30, (3, 20))
    expected = np.bincount(reduce(np.add.outer, costs).ravel(), minlength=25)[:25]
    np.testing.assert_array_equal(sums_by_cost(list(costs), 25), expected)


def scores_around(rng, truths, guesses, open_parts):
    """The right guess leads, but for a few parts in which it is any."""
    scores = rng.normal(0, 1, (len(truths), guesses))
    known = rng.permutation(len(truths))[open_parts:]
    scores[known, truths[known]] += 40
    return scores


@pytest.mark.parametrize("target", ["first-round", "last-round"])
@pytest.mark.parametrize("decrypts", [False, True])
@pytest.mark.parametrize("algorithm", [Aes(16), Aes(24), Aes(32), Des(8)], ids=lambda one: one.name)
def test_the_vector_ciphers_find_the_key_that_the_plain_ones_use(rng, algorithm, decrypts, target):
    algorithm = algorithm.reversed if decrypts else algorithm
    key = random_bytes(rng, algorithm.key_length)
    block = random_bytes(rng, algorithm.block_bytes)
    chosen = algorithm.target(target)
    needed = algorithm.needed_parts(chosen)[: 1 if isinstance(algorithm, Des) else 2]
    subkeys = algorithm.subkeys_of(chosen, key)
    truths = np.concatenate([subkey[parts] for subkey, parts in zip(subkeys, needed, strict=False)])
    scores = scores_around(rng, truths, algorithm.guesses, 2)
    name = ("des" if isinstance(algorithm, Des) else "aes") + ("-decrypt" if decrypts else "")
    found = evelab.enumerate_keys(scores, block, algorithm.run(block, key), 21, algorithm=name, target=target)
    assert algorithm.same_key(np.frombuffer(found, np.uint8), key)


def test_a_search_tries_exactly_as_many_keys_as_it_may(rng):
    algorithm = Aes()
    key, block = random_bytes(rng, 2, 16)
    scores = 30.0 * np.eye(256)[key]
    scores[:2] = 0
    scores[0, key[0]] = scores[1, key[1]] = -1
    space = algorithm.key_space(algorithm.target("first-round"), [scores])
    pair = (block, algorithm.run(block, key))
    assert search_keys(algorithm, space, *pair, 2**16 - 1) == (None, 2**16 - 1)
    np.testing.assert_array_equal(search_keys(algorithm, space, *pair, 2**16).key, key)


def test_an_interrupt_ends_a_search_that_would_take_years(rng):
    def interrupt(task, fraction):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evelab.enumerate_keys(rng.normal(size=(16, 256)), bytes(16), bytes(16), 56, progress=interrupt)


def test_unasked_only_keys_with_a_fair_chance_are_tried():
    scores = np.zeros((8, 256))
    assert worthwhile_keys(small_space(scores), 2**30) == 0
    scores[2:, 0] = 100
    assert worthwhile_keys(small_space(scores), 2**30) == 2**16


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": np.zeros((15, 256))}, "of no key of AES"),
        ({"scores": np.full((16, 256), np.nan)}, "NaN"),
        ({"scores": np.zeros(256)}, "must be numbers of shape"),
        ({"plaintext": bytes(15)}, "blocks of 16 bytes"),
        ({"plaintext": np.zeros((2, 16), np.uint8)}, "one block"),
        ({"search_bits": 57}, "from 0 to 56"),
        ({"search_bits": 2.5}, "whole number"),
    ],
)
def test_bad_arguments_are_named(change, message):
    sound = {"scores": np.zeros((16, 256)), "plaintext": bytes(16), "ciphertext": bytes(16), "search_bits": 1}
    with pytest.raises(evelab.InputError, match=message):
        evelab.enumerate_keys(**sound | change)
