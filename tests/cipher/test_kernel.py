import numpy as np
import pytest
import torch
from torch.nn import functional

from evelab.cipher import kernel, pad
from evelab.cipher.players import Players
from evelab.cipher.recipes import make_recipe
from evelab.cipher.wiring import CONVOLUTIONS, Networks


def through(networks, parameters, player, x):
    """The network as its source describes it, in float64."""

    def weights(layer):
        return [
            parameters[torch.from_numpy(networks.places[f"{player}.{layer}.{part}"])] for part in ("weight", "bias")
        ]

    x = (x @ weights(0)[0] + weights(0)[1])[:, None]
    x = x.sigmoid() if networks.network == "paper" else x
    for layer, (width, _, _, stride) in enumerate(convolutions := CONVOLUTIONS[networks.network], 1):
        padded = functional.pad(x, ((width - stride) // 2, (width - stride + 1) // 2))
        x = functional.conv1d(padded, weights(layer)[0].permute(2, 1, 0), weights(layer)[1], stride)
        x = x.tanh() if layer == len(convolutions) else x.sigmoid()
    return x[:, 0]


def autograd(networks, values, inputs, of_eve, averaged):
    parameters, bits = torch.tensor(values, dtype=torch.float64, requires_grad=True), networks.bits
    message, key = torch.tensor(inputs, dtype=torch.float64).tensor_split([bits], dim=1)
    sent = through(networks, parameters, "alice", torch.cat([message, key], 1))
    eve = (through(networks, parameters, "eve", sent) - message).abs().sum(dim=1) / 2
    bob = (through(networks, parameters, "bob", torch.cat([sent, key], 1)) - message).abs().sum(dim=1) / 2
    loss = eve if of_eve else bob / bits + (1 - (eve.mean() if averaged else eve) / (bits / 2)) ** 2
    return torch.autograd.grad(loss.sum(), parameters)[0].numpy()


@pytest.mark.parametrize("network", ["reference", "paper"])
@pytest.mark.parametrize(("bits", "key_bits", "examples"), [(16, 16, 64), (5, 8, 37), (1, 1, 3)])
@pytest.mark.parametrize(("of_eve", "averaged"), [(True, False), (False, False), (False, True)])
def test_gradients_equal_autograd(rng, network, bits, key_bits, examples, of_eve, averaged):
    networks = Networks(network, bits, key_bits)
    values = np.append(rng.normal(0, 0.6, networks.size), 0).astype(np.float32)
    inputs, work = rng.choice([-1, 1], (64, bits + key_bits)), np.zeros((2 * networks.wiring.rows + 1, 64), np.float32)
    work[: bits + key_bits], partials = inputs.T, np.zeros((len(values), kernel.PARTIALS), np.float32)
    kernel.add_gradient(networks.wiring, of_eve, averaged, examples, values, work.ravel(), partials.ravel())
    own = slice(networks.first_of_eve, -1) if of_eve else slice(networks.first_of_eve)
    expected = autograd(networks, values, inputs[:examples], of_eve, averaged)[own]
    np.testing.assert_allclose(partials.sum(axis=1)[own], expected, atol=1e-4 * np.abs(expected).max())


def test_steps_equal_tensorflows_adam_written_in_numpy(rng):
    networks, recipe = Networks("reference", 4, 4), make_recipe("reference", bits=4, batch_size=64, learning_rate=0.01)
    players, inputs = Players.drawn(networks, rng), rng.choice([-1, 1], (64, 8))
    values, first, second = players.state.astype(float)
    for turn, step in [(0, 1), (1, 1), (1, 2), (0, 2), (1, 3), (1, 4), (0, 3)]:
        own = slice(networks.first_of_eve, None) if turn else slice(networks.first_of_eve)
        gradient = autograd(networks, values, inputs, turn, False)[own]
        first[own], second[own] = 0.9 * first[own] + 0.1 * gradient, 0.999 * second[own] + 0.001 * gradient**2
        values[own] -= 0.01 * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step) * first[own] / (second[own] ** 0.5 + 1e-8)
    stepped = players.after([0, 1, 1, 0, 1, 1, 0], 1, recipe, inputs.T.astype(np.float32).reshape(1, -1))
    np.testing.assert_allclose(stepped.state[0], values, atol=2e-4)
    assert np.abs(stepped.state[0] - players.state[0]).max() > 0.02


def test_the_result_does_not_depend_on_the_threads(rng, monkeypatch):
    players, recipe = Players.drawn(Networks("reference", 16, 16), rng), make_recipe("reference")
    shared = players.after([0, 1, 1], 10, recipe)
    monkeypatch.setattr("evelab.parallel.thread_count", lambda: 1)
    np.testing.assert_array_equal(players.after([0, 1, 1], 10, recipe).state, shared.state)


def test_the_pads_gradient_equals_autograd(rng):
    values, (message, key), draws = (
        rng.normal(0, 0.3, (3, 9, 2, 4)),
        rng.choice([-1.0, 1.0], (2, 20, 4)),
        rng.uniform(-1, 1, (20, 4)),
    )
    weights, m, k = torch.tensor(values, requires_grad=True), torch.tensor(message), torch.tensor(key)

    def product(player, *inputs):
        return torch.einsum("ij,jfo->ifo", torch.cat([*inputs, torch.ones(20, 1)], 1), weights[player]).prod(dim=1)

    soft = product(0, m, k).tanh()
    sent = soft + ((soft - torch.tensor(draws)).sign() - soft).detach()
    loss = functional.softplus(-2 * product(1, sent, k) * m) + functional.softplus(-2 * product(2, sent, m) * k)
    np.testing.assert_allclose(
        pad.gradient(values, message, key, draws), torch.autograd.grad(loss.sum() / 20, weights)[0], atol=1e-6
    )
