"""The traces that scikit-learn's LDA needs inside `evaluate`, and through `score`, on simulated devices."""

import numpy as np
from common import header, row
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import evelab
from evelab.algorithms.aes import SBOX
from evelab.core.bits import BITS

rng = np.random.default_rng(0)
LEAK = BITS @ rng.normal(1, 0.3, 8)


def capture(count, key_byte, leaks):
    plaintext, key = rng.integers(0, 256, (2, count, 16), np.uint8)
    if key_byte is not None:
        key[:] = key_byte
    mixed = plaintext[:, 2] ^ key[:, 2]
    values = {"plaintext": plaintext[:, 2], "input": mixed, "output": SBOX[mixed]}
    traces = rng.normal(0, 1.5, (count, 40)) + rng.normal(0, 3, (count, 1))
    for place, name in enumerate(leaks):
        traces[:, 5 + 10 * place : 8 + 10 * place] += LEAK[values[name]][:, None] * [0.5, 1, 0.5]
    return evelab.TraceSet(traces, plaintext, key), values["output"]


header("what leaks", "keys", "through score", "inside evaluate", "plaintext hidden")
for leaks in (["output"], ["input", "output"], ["plaintext", "output"], ["plaintext", "input", "output"]):
    for keys, profiling_key in {"random in profiling": None, "two different": 0x63, "the same": 0x07}.items():
        (profiling, secret), (attack, _) = capture(10_000, profiling_key, leaks), capture(2000, 0x07, leaks)
        data, alone = evelab.Dataset(profiling, attack), LinearDiscriminantAnalysis().fit(profiling.traces, secret)
        scored = evelab.score(alone.predict_proba(attack.traces), data, 2).results[0]
        evaluated = evelab.evaluate(data, 2, [LinearDiscriminantAnalysis()]).results[0]
        hidden = "yes" if evaluated.public_hidden else "no"
        row(", ".join(leaks), keys, scored.traces_to_disclosure, evaluated.traces_to_disclosure, hidden)
