"""The CPA that `evaluate` runs beside its models, so that it never passes a file that `cpa` breaks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from evelab.algorithms.targets import FIRST_ROUND, LAST_ROUND
from evelab.core.arrays import ByteArray
from evelab.core.progress import Progress
from evelab.jobs.cpa import under_one_key
from evelab.jobs.preparation import framed
from evelab.jobs.verdict import KNOWN_KEY_LEVEL
from evelab.preparation.framing import Framing
from evelab.scoring.key_rank import key_rank
from evelab.scoring.significance import is_uniform
from evelab.search.cpa import Cpa, attack
from evelab.traces.dataset import TraceSet


@dataclass(frozen=True)
class Screening:
    test: str
    traces: int
    leaking_bytes: tuple[int, ...]
    key: str | None = None
    """The whole cipher key as hex, if it came out."""
    obstacle: str | None = None

    @property
    def leaks(self) -> bool:
        return bool(self.leaking_bytes)


def screen(
    sets: Sequence[TraceSet], framings: Sequence[Framing], key_bytes: list[int] | None, progress: Progress
) -> list[Screening]:
    """
    Args:
        key_bytes: None for every byte.
    """
    found: list[Screening] = []
    for framing in framings:
        suffix = ", aligned" if framing.alignment else ""
        if (data := under_one_key(sets)) is not None and len(data) >= 3:
            found += _fixed_key(framed(data, framing), key_bytes, suffix, progress)
        varying = [part for part in sets if part.key is not None and part.fixed_key is None and len(part) >= 24]
        if varying and varying[0].plaintext is not None:
            found.append(_varying_keys(framed(varying[0], framing), key_bytes, suffix, progress))
    return found


def _fixed_key(data: TraceSet, key_bytes: list[int] | None, suffix: str, progress: Progress) -> Iterator[Screening]:
    key = data.fixed_key
    for target in (FIRST_ROUND, LAST_ROUND):
        if target.field not in data.fields or (target.overwritten and data.public(target).shape[1] != 16):
            continue
        result = attack(data, target, key_bytes, progress=progress)
        leaking = tuple(byte.byte for byte in result.bytes if byte.found)
        obstacle = None
        if (
            key is not None
            and (len(key) == 16 or not target.overwritten)
            and len(key) > result.bytes[-1].byte
            and not result.confirmed
        ):
            truth = target.round_key(key)
            wrong = [byte for byte in result.bytes if byte.found and byte.best_guess != truth[byte.byte]]
            leaking = tuple(byte for byte in leaking if byte not in [other.byte for other in wrong]) or _ranks_high(
                result, truth
            )
            if wrong:
                obstacle = (
                    f"CPA finds 0x{wrong[0].best_guess:02x} for byte {wrong[0].byte}, not the stated key; check the key"
                )
        whole = None if result.key is None else result.key.tobytes().hex()
        yield Screening(f"{target.name} CPA{suffix}", len(data), leaking, whole, obstacle)


def _ranks_high(result: Cpa, truth: ByteArray) -> tuple[int, ...]:
    """The bytes, if together they rank so high that a random key would hardly ever do so."""
    chosen = [byte.byte for byte in result.bytes]
    # Only a key of unrelated bytes may be taken as random; a repeated byte repeats the same luck.
    distinct = np.unique(truth[chosen], return_index=True)[1]
    scores = np.array([result.bytes[index].history[-1].partial ** 2 for index in distinct])
    chance = (key_rank(scores, truth[chosen][distinct]).upper * 2 + 1) / 256.0 ** len(distinct)
    return tuple(chosen) if chance <= KNOWN_KEY_LEVEL else ()


def _varying_keys(data: TraceSet, key_bytes: list[int] | None, suffix: str, progress: Progress) -> Screening:
    """Under random keys, plaintext ^ key is independent of the plaintext, so any trace of it is a leak."""
    assert data.plaintext is not None and data.key is not None
    width = data.byte_count(FIRST_ROUND)
    result = attack(
        TraceSet(data.traces, data.plaintext[:, :width] ^ data.key[:, :width]),
        FIRST_ROUND,
        key_bytes,
        progress=progress,
    )
    leaking = []
    for byte in result.bytes:
        peaks = byte.history[-1]
        rest = len(data) - 1 - peaks.public_freedom
        of_input = special.betainc(rest / 2, max(peaks.public_freedom, 1) / 2, max(1 - peaks.public_share, 0))
        of_output = special.betainc(len(data) / 2 - 1, 0.5, 1 - peaks.plain[0] ** 2)
        if is_uniform(data.key[:, byte.byte]) and min(of_input, of_output) * 2 * 16 * data.samples <= KNOWN_KEY_LEVEL:
            leaking.append(byte.byte)
    return Screening(f"S-box input and output under varying keys{suffix}", len(data), tuple(leaking))
