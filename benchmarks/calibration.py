"""How often the verdict's test fires, on simulated devices. Each run has a fresh key and fresh traces."""

import numpy as np
from common import header, row

import evelab
from evelab.algorithms.aes import SBOX
from evelab.algorithms.targets import FIRST_ROUND
from evelab.attacks.scoring.significance import KeyTest
from evelab.core.bits import HAMMING_WEIGHT
from evelab.core.information import perceived_information
from evelab.core.parallel import thread_map
from evelab.models.templates.component import normalised
from evelab.preparation.design import Design
from evelab.search.stages import Stage

RUNS = 1000


def tested(log_proba, hypotheses):
    repeats = Design.of_rows(len(hypotheses), hypotheses.inputs, hypotheses.offset[:, None]).repeats
    return KeyTest(log_proba, hypotheses, repeats).evidence(hypotheses.truth).p_value


def without_a_leak(leak, seed):
    """The hardest case: class means fitted under the attack's own key, with the plaintext's leak not hidden."""
    data = evelab.simulate(evelab.Device(profiling=4000, attack=1000, samples=60, noise=0.5, leak=leak, seed=seed))
    traces, secret = data.profiling.traces.astype(np.float32), data.profiling.labels[:, 0]
    centre, members = traces.mean(axis=0), np.eye(256, dtype=np.float32)[secret]
    means = members.T @ (traces - centre) / np.maximum(members.sum(axis=0), 1)[:, None]
    filters = np.linalg.solve(np.cov((traces - means[secret]).T), means.T)
    log_proba = normalised((data.attack.traces - centre) @ filters - 0.5 * np.vecdot(means, filters.T))
    return tested(log_proba, data.attack.hypotheses(FIRST_ROUND, 2))


def faint_leak(seed):
    rng, variance = np.random.default_rng(seed), 2 / (2**0.01 - 1)
    plaintext, key = rng.integers(0, 256, (10_000, 16), np.uint8), rng.integers(0, 256, (1, 16), np.uint8)
    secret = SBOX[plaintext[:, 0] ^ key[0, 0]]
    observed = HAMMING_WEIGHT[secret, None] + rng.normal(0, variance**0.5, (10_000, 1))
    log_proba = normalised(-0.5 * (observed.astype(np.float32) - HAMMING_WEIGHT) ** 2 / variance)
    return tested(log_proba, FIRST_ROUND.hypotheses(plaintext, key, 0)), perceived_information(log_proba, secret).value


header("device", "runs", "fires at 5%", "at 1%", "at 0.1%")
for leak in ("nothing", "plaintext"):
    chances = np.array(thread_map(lambda seed, leak=leak: without_a_leak(leak, seed), range(RUNS)))
    row(f"leaks {leak}", RUNS, *(f"{np.mean(chances <= level):.1%}" for level in (0.05, 0.01, 0.001)))
chances, bits = np.array(thread_map(faint_leak, range(200))).T
row(
    f"leaks {bits.mean():.4f} bits a trace",
    200,
    *(f"{np.mean(chances / Stage.MODELS.share <= level):.1%}" for level in (0.05, 0.01, 0.001)),
)
