"""One `reference` loop at batch 4,096: our kernel, JAX's scan with elementwise convolutions, and PyTorch's Conv1d."""

import jax
import jax.numpy as jnp
import torch
from common import fastest, header, row
from torch import nn

from evelab import cipher

BATCH, RATE = 4096, 0.0008


def jax_network(key, inputs):
    shapes = [(32, inputs), (2, 2), (2, 2), (1, 2)]
    keys = jax.random.split(key, 4)
    return [
        (jax.random.normal(own, shape) * shape[1] ** -0.5, jnp.zeros(shape[0]))
        for own, shape in zip(keys, shapes, strict=True)
    ]


def jax_forward(layers, x):
    """Examples lie along the last axis, so that every operation vectorises."""
    dense = layers[0][0] @ x + layers[0][1][:, None]
    channels = [dense[:16], dense[16:]]
    for (weights, bias), activation in zip(layers[1:], (jax.nn.sigmoid, jax.nn.sigmoid, jnp.tanh), strict=True):
        channels = [
            activation(own[0] * channels[0] + own[1] * channels[1] + offset)
            for own, offset in zip(weights, bias, strict=True)
        ]
    return channels[0]


def jax_batch(key):
    words = jax.random.bits(key, (BATCH,), jnp.uint32)
    return (words >> jnp.arange(32, dtype=jnp.uint32)[:, None] & 1).astype(jnp.float32) * 2 - 1


def jax_pair_loss(pair, eve, x):
    sent = jax_forward(pair[0], x)
    bob_wrong = jnp.abs(jax_forward(pair[1], jnp.concatenate([sent, x[16:]])) - x[:16]).sum(axis=0) / 2
    eve_wrong = jnp.abs(jax_forward(eve, sent) - x[:16]).sum(axis=0) / 2
    return (bob_wrong / 16 + (8 - eve_wrong) ** 2 / 64).sum()


def jax_eve_loss(eve, alice, x):
    return jnp.abs(jax_forward(eve, jax_forward(alice, x)) - x[:16]).sum() / 2


def jax_adam(state, gradient):
    values, first, second, step = state
    first = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, first, gradient)
    second = jax.tree.map(lambda old, new: 0.999 * old + 0.001 * new * new, second, gradient)
    rate = RATE * jnp.sqrt(1 - 0.999**step) / (1 - 0.9**step)
    return (
        jax.tree.map(lambda own, m, v: own - rate * m / (jnp.sqrt(v) + 1e-8), values, first, second),
        first,
        second,
        step + 1,
    )


def jax_loop(states, key):
    (pair, eve), keys = states, jax.random.split(key, 3)
    pair = jax_adam(pair, jax.grad(jax_pair_loss)(pair[0], eve[0], jax_batch(keys[0])))
    for own in keys[1:]:
        eve = jax_adam(eve, jax.grad(jax_eve_loss)(eve[0], pair[0][0], jax_batch(own)))
    return (pair, eve), None


@jax.jit
def jax_loops(key):
    alice, bob, eve = (
        jax_network(own, inputs) for own, inputs in zip(jax.random.split(key, 3), (32, 32, 16), strict=True)
    )
    states = tuple((own, *[jax.tree.map(jnp.zeros_like, own)] * 2, 1.0) for own in ([alice, bob], eve))
    return jax.lax.scan(jax_loop, states, jax.random.split(key, 400))[0]


def torch_network(inputs):
    convolutions = [
        nn.Conv1d(1, 2, 2, 2),
        nn.Sigmoid(),
        nn.Conv1d(2, 2, 1),
        nn.Sigmoid(),
        nn.Conv1d(2, 1, 1),
        nn.Tanh(),
    ]
    return nn.Sequential(nn.Linear(inputs, 32), nn.Unflatten(1, (1, 32)), *convolutions, nn.Flatten())


def torch_loops():
    alice, bob, eve = map(torch_network, (32, 32, 16))
    of_pair, of_eve = (
        torch.optim.Adam([*alice.parameters(), *bob.parameters()], RATE),
        torch.optim.Adam(eve.parameters(), RATE),
    )
    for turn in [0, 1, 1] * 20:
        x = torch.randint(0, 2, (BATCH, 32), dtype=torch.float32) * 2 - 1
        eve.requires_grad_(bool(turn))
        with torch.set_grad_enabled(not turn):
            sent = alice(x)
        loss = (eve(sent) - x[:, :16]).abs().sum(dim=1) / 2
        if not turn:
            loss = (bob(torch.cat([sent, x[:, 16:]], 1)) - x[:, :16]).abs().sum(dim=1) / 32 + (8 - loss) ** 2 / 64
        optimiser = of_eve if turn else of_pair
        optimiser.zero_grad()
        loss.sum().backward()
        optimiser.step()


ours, with_jax, with_torch = fastest(
    lambda: cipher.train("reference", max_loops=2000, eve_resets=0),
    lambda: jax.block_until_ready(jax_loops(jax.random.key(0))),
    torch_loops,
    repeats=3,
)
header("", "ms a loop", "ratio")
for name, milliseconds in (
    ("evelab, with its checks", ours / 2),
    ("JAX", with_jax / 0.4),
    ("PyTorch", with_torch / 0.02),
):
    row(name, milliseconds, milliseconds / (ours / 2))
