"""The audit: a ladder of attackers, each scored on fresh messages and keys."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from scipy import special

from evelab.cipher.audit import attacks
from evelab.cipher.audit.attacks import MOST_SEARCHED_KEY_BITS, Examples, Reader
from evelab.cipher.audit.parities import Parities, find_parities
from evelab.cipher.audit.proof import is_proven
from evelab.cipher.game.ciphers import Cipher, PadCipher, as_signs, random_bits
from evelab.cipher.game.recipes import MOST_BITS
from evelab.core.arrays import Array, ByteArray, FloatArray
from evelab.core.errors import InputError, require_at_least
from evelab.core.parallel import one_blas_thread
from evelab.core.progress import Progress, silent
from evelab.scoring.information import Estimate, perceived_information
from evelab.scoring.tail import SMALLEST_P

LEVEL = 1e-6
"""Examples are free, so a sound cipher is called broken far more rarely than a device is said to leak."""
TRAINING_EXAMPLES, FRESH_EXAMPLES = 50_000, 20_000
MOST_CIPHER_VALUES = 256
KEY_SEARCH, KNOWN_PLAINTEXT = "exhaustive key search", "known plaintext, reused key"
LADDER = ("linear", "key-first linear", "parities", "lookup", "reset Eve", "wide network", KEY_SEARCH)
"""Cheapest first."""


@dataclass(frozen=True)
class Attack:
    name: str
    not_run: str | None = None
    """Why it could not be tried."""
    bits_wrong: Estimate | None = None
    information: Estimate | None = None
    """Perceived bits of one message, where the attacker gives probabilities."""
    p_value: float = 1.0
    """Corrected for every attack and bit."""
    examples: int = 0
    seconds: float = 0.0
    detail: str = ""
    read: Reader | None = field(default=None, repr=False, compare=False)

    @property
    def works(self) -> bool:
        return self.p_value <= LEVEL


@dataclass(frozen=True)
class Audit:
    bits: int
    key_bits: int
    attacks: Sequence[Attack]
    known_plaintext: Attack
    """Apart from the verdict, because it breaks a one-time pad too."""
    proof: Literal["holds", "fails", "not run"]
    dependence: FloatArray
    """(ciphertext values, message bits + key bits): the mean change of a value when one input bit flips."""
    seed: int

    @property
    def cheapest(self) -> Attack | None:
        return next((attack for attack in self.attacks if attack.works), None)

    @property
    def verdict(self) -> Literal["broken", "not-broken", "proven"]:
        return "proven" if self.proof == "holds" else "broken" if self.cheapest else "not-broken"

    def ranked(self) -> list[Attack]:
        """The attacks, best first; luck on the key search's few examples does not count."""
        counted = [attack for attack in self.attacks if attack.works or attack.examples >= FRESH_EXAMPLES]
        return sorted(counted, key=lambda attack: attack.bits_wrong.value if attack.bits_wrong else np.inf)

    @property
    def best_bits_wrong(self) -> float:
        best = self.ranked()[0].bits_wrong
        assert best is not None
        return best.value


@one_blas_thread()
def audit(
    cipher: Cipher | Callable[[Any, Any], Any],
    bits: int = 16,
    key_bits: int | None = None,
    *,
    seed: int = 0,
    progress: Progress = silent,
) -> Audit:
    """Find out what an eavesdropper learns from one ciphertext under a fresh key.

    Args:
        cipher: a learned cipher, or any `encrypt(message, key)` from (n, bits) and (n, key_bits) arrays of
            0 and 1 to an (n, values) array of numbers.
        bits, key_bits: the lengths that a function takes; the key is as long as the message by default.
    """
    require_at_least("seed", seed, 0)
    learned = cipher if isinstance(cipher, Cipher) else None
    lengths = (learned.bits, learned.key_bits) if learned else (bits, bits if key_bits is None else key_bits)
    source = _Source(cipher.encrypt if isinstance(cipher, Cipher) else cipher, *lengths, np.random.default_rng(seed))
    training, fresh = source.draw(TRAINING_EXAMPLES), source.draw(FRESH_EXAMPLES)
    results = []
    for index, (name, learn) in enumerate(zip(LADDER, _learners(learned, training, source.rng), strict=True)):
        progress(f"Audit: {name}", index / len(LADDER))
        if isinstance(learn, str):
            results.append(Attack(name, not_run=learn))
            continue
        started = time.perf_counter()
        read = learn()
        if name == KEY_SEARCH:
            attack = _scored(name, read, fresh.first(int(np.clip(1 << 22 >> source.key_bits, 8, 2000))), None)
        else:
            attack = _scored(name, read, fresh, None if isinstance(read, Parities) else source.draw(5000))
        results.append(replace(_with_parity(attack, read, fresh), seconds=time.perf_counter() - started))
    proof: Any = "not run" if not isinstance(learned, PadCipher) else "holds" if is_proven(learned) else "fails"
    return Audit(*lengths, results, _known_plaintext(source), proof, _dependence(source), seed)


@dataclass(frozen=True)
class _Source:
    encrypt: Callable[[Any, Any], Any]
    bits: int
    key_bits: int
    rng: np.random.Generator

    def __post_init__(self) -> None:
        if not 1 <= min(self.bits, self.key_bits) <= max(self.bits, self.key_bits) <= 2 * MOST_BITS:
            raise InputError(
                f"an audit takes messages and keys of 1 to {2 * MOST_BITS} bits, not {self.bits} and {self.key_bits}"
            )

    def examples(self, message: ByteArray, key: ByteArray) -> Examples:
        # Signed copies, so that a function may compute 2·m − 1, or work in place.
        ciphertext = np.asarray(self.encrypt(message.astype(np.int64), key.astype(np.int64)))
        if (
            ciphertext.ndim != 2
            or len(ciphertext) != len(message)
            or not 1 <= ciphertext.shape[1] <= MOST_CIPHER_VALUES
        ):
            raise InputError(
                f"for {len(message):,} messages, encrypt must return as many rows of 1 to {MOST_CIPHER_VALUES} "
                f"values, not shape {ciphertext.shape}"
            )
        if ciphertext.dtype.kind not in "biuf" or not np.isfinite(ciphertext).all():
            raise InputError("encrypt must return finite numbers")
        return Examples(message, key, ciphertext.astype(float))

    def draw(self, count: int) -> Examples:
        return self.examples(random_bits(self.rng, count, self.bits), random_bits(self.rng, count, self.key_bits))


def _learners(
    cipher: Cipher | None, training: Examples, rng: np.random.Generator
) -> Iterator[Callable[[], Reader] | str]:
    yield lambda: attacks.linear(training)
    yield lambda: attacks.key_first(training)
    yield lambda: find_parities(training.first(10_000))
    yield lambda: attacks.lookup(training)
    yield lambda: (cipher and cipher.eve) or attacks.fresh_eve(training, rng)
    yield lambda: attacks.wide_network(training, rng)
    if cipher is None:
        yield "it needs Bob"
    elif cipher.key_bits > MOST_SEARCHED_KEY_BITS:
        yield f"the key is longer than {MOST_SEARCHED_KEY_BITS} bits"
    else:
        yield lambda: attacks.key_search(cipher)


def _chance(right: Array | int, trials: int, bits: int) -> float:
    """Of so many right guesses of fair bits, corrected for each attack's tests: every bit, all, and a parity."""
    return float(
        np.clip(np.min(special.bdtrc(np.asarray(right) - 1, trials, 0.5)) * len(LADDER) * (bits + 2), SMALLEST_P, 1)
    )


def _scored(name: str, read: Reader, fresh: Examples, calibration: Examples | None) -> Attack:
    scores, (count, bits) = read(fresh.ciphertext), fresh.message.shape
    right = (scores > 0) == fresh.message
    p_value = min(_chance(right.sum(axis=0), count, bits), _chance(int(right.sum()), right.size, bits))
    information = None
    if calibration is not None:
        logits = (scores * _calibration(read(calibration.ciphertext) * as_signs(calibration.message))).ravel()
        per_bit = perceived_information(special.log_expit(np.column_stack([-logits, logits])), fresh.message.ravel())
        information = Estimate(per_bit.value * bits, per_bit.error * bits)
    return Attack(name, None, Estimate.of_mean(bits - right.sum(axis=1)), information, p_value, count, read=read)


def _calibration(margins: FloatArray) -> FloatArray:
    """For each bit, the factor that best turns its scores into log-odds."""
    size = np.abs(margins).mean(axis=0) + 1e-12
    factors = np.append(0, np.geomspace(0.03, 30, 12))
    losses = [np.logaddexp(0, (-factor / size * margins).astype(np.float32)).mean(axis=0) for factor in factors]
    return np.asarray(factors[np.argmin(losses, axis=0)] / size)


def _with_parity(attack: Attack, read: Reader, fresh: Examples) -> Attack:
    if not isinstance(read, Parities):
        return attack
    right = read.right(fresh)[:, 0]
    attack = replace(attack, p_value=min(attack.p_value, _chance(int(right.sum()), len(right), fresh.message.shape[1])))
    which = " ^ ".join(f"m{bit}" for bit in np.flatnonzero(read.of_message[0]))
    return replace(attack, detail=f"{which} is right in {right.mean():.1%} of messages") if attack.works else attack


def _known_plaintext(source: _Source) -> Attack:
    started, wrong, known = time.perf_counter(), [], 20 * source.bits
    for key in random_bits(source.rng, 16, source.key_bits):
        examples = source.examples(random_bits(source.rng, known + 250, source.bits), np.tile(key, (known + 250, 1)))
        read = attacks.linear(examples.first(known))
        wrong.append((read(examples.ciphertext[known:]) > 0) != examples.message[known:])
    errors = np.array(wrong)
    p_value = _chance(int(errors.size - errors.sum()), errors.size, source.bits)
    estimate = Estimate.of_mean(errors.sum(axis=2).mean(axis=1))
    return Attack(
        KNOWN_PLAINTEXT,
        None,
        estimate,
        None,
        p_value,
        16 * 250,
        time.perf_counter() - started,
        f"from {known:,} known messages",
    )


def _dependence(source: _Source) -> FloatArray:
    base = source.draw(256)
    inputs, changes = np.hstack([base.message, base.key]), []
    for flip in np.eye(inputs.shape[1], dtype=np.uint8):
        message, key = np.hsplit(inputs ^ flip, [source.bits])
        changes.append(np.abs(source.examples(message, key).ciphertext - base.ciphertext).mean(axis=0))
    return np.array(changes).T
