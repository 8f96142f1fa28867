import numpy as np
import pytest
from scipy import special
from support import random_bytes

from evelab.algorithms.aes import SBOX
from evelab.algorithms.aes.algorithm import Aes
from evelab.algorithms.values import Values
from evelab.algorithms.wiring import KEY_NODES, MOST_TERMS, OuterRounds, View, Wiring
from evelab.attacks.joint.beliefs import Beliefs, Observations
from evelab.models.inner.values import InnerValue, InnerValues, seen_through
from evelab.models.templates.bank import TemplateBank
from evelab.models.templates.component import Component
from evelab.models.templates.samples import Samples
from evelab.models.templates.template import Template

BYTES = np.arange(256)


@pytest.mark.parametrize("target", ["first-round", "last-round"])
@pytest.mark.parametrize(
    "algorithm", [Aes(16), Aes(24), Aes(32), Aes(16, True), Aes(32, True)], ids=lambda one: one.name
)
def test_the_wiring_computes_what_the_cipher_does(rng, algorithm, target):
    rounds = OuterRounds(algorithm, algorithm.target(target))
    fields = {"plaintext": random_bytes(rng, 20, 16), "key": random_bytes(rng, 20, algorithm.key_length)}
    fields["ciphertext"] = algorithm.run(fields["plaintext"], fields["key"])
    values = Values(fields)
    variables = [candidate.variable for candidate in rounds.candidates]
    wiring = rounds.wiring(variables)
    nodes = list(values.of(rounds.subkeys))

    def value_of(view):
        return seen_through(view, fields[rounds.target.field])[np.arange(20), nodes[view.node]]

    for _, *terms in wiring.relations:
        nodes.append(np.bitwise_xor.reduce(list(map(value_of, terms))))
    assert len(variables) > 100
    assert max(map(len, wiring.relations)) <= MOST_TERMS
    np.testing.assert_array_equal(list(map(value_of, wiring.views)), values.of(variables))
    assert not any(np.bitwise_xor.reduce(list(map(value_of, relation))).any() for relation in wiring.schedule)
    assert wiring.schedule or algorithm.key_length == 32


def distance_of_two_sboxes(**facts):
    terms = (View(0, SBOX.tobytes(), before=1), View(1, SBOX.tobytes(), before=2))
    value = InnerValue("distance", "distance", None, [], 1.0, 1.0, **facts)
    return InnerValues([value], Wiring([View(KEY_NODES)], [(View(KEY_NODES), *terms)], []))


@pytest.mark.parametrize(("traces", "is_tabled"), [(1, False), (1, True), (5, True), (70, True)])
def test_beliefs_are_exact_where_the_graph_has_no_loop(rng, traces, is_tabled):
    texts = random_bytes(rng, traces, 16)
    prior = rng.normal(0, 1.5, (16, 256))
    logs = rng.normal(0, 2 / traces**0.5, (traces, 256)).astype(np.float32)
    joint = prior[0][:, None] + prior[1]
    for text, of_trace in zip(texts, logs, strict=True):
        joint = joint + of_trace[SBOX[BYTES ^ text[0]][:, None] ^ SBOX[BYTES ^ text[1]]]
    beliefs = Beliefs(distance_of_two_sboxes(is_tabled=is_tabled))
    beliefs.add_scores(prior)
    beliefs.add(Observations(logs[None], texts))
    expected = [special.logsumexp(joint, axis=1), special.logsumexp(joint, axis=0), *prior[2:]]
    np.testing.assert_allclose(
        *(special.log_softmax(one, axis=1) for one in (beliefs.scores[:16], expected)), atol=0.01
    )


def test_known_keys_move_the_right_guess_to_zero(rng):
    texts = random_bytes(rng, 3, 16)
    key = random_bytes(rng, KEY_NODES)
    logs = rng.normal(0, 2, (1, 3, 256)).astype(np.float32)
    plain, shifted = (Beliefs(distance_of_two_sboxes(is_tabled=True)) for _ in range(2))
    plain.add(Observations(logs, texts))
    shifted.add(Observations(logs, texts, np.tile(key, (3, 1))))
    np.testing.assert_allclose(shifted.scores[1], plain.scores[1, BYTES ^ key[1]], atol=0.01)


def test_a_bank_of_templates_equals_each_of_them(rng):
    templates = []
    for columns, dimensions in (([1, 4, 5], 2), ([0, 4], 1), ([2, 3, 5, 7], 3)):
        component = Component(rng.normal(size=(len(columns), dimensions)), rng.normal(size=(1, 256, dimensions)))
        templates.append(Template(np.array(columns), rng.normal(1000, 1, len(columns)), component))
    samples = Samples(np.arange(8), rng.normal(1000, 1, (6, 8)))
    logs = TemplateBank(templates).log_likelihoods(samples)
    expected = [template.log_likelihood(samples) for template in templates]
    np.testing.assert_allclose(logs - logs.max(axis=2, keepdims=True), expected, atol=0.01)
