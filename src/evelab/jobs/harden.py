"""The defender's job: plan the least noise, let Eve answer, and check the plan on held-out traces."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from evelab.algorithms.targets import TargetLike, as_target
from evelab.attacks.profiled.results import Evaluation, ModelResult
from evelab.core.errors import InputError
from evelab.core.progress import Progress, silent
from evelab.hardening.game import Eve, NoiseGame, weakest_first
from evelab.hardening.leaks import is_covered, weakest_leak
from evelab.hardening.results import Hardening
from evelab.jobs.evaluate import evaluate, require_key
from evelab.preparation.capture import prepare
from evelab.preparation.framing import Framing, Window
from evelab.preparation.lengths import within
from evelab.preparation.splitting import calm_only, split
from evelab.search.question import Bytes
from evelab.traces.dataset import Dataset, TraceSet
from evelab.traces.steps import Steps

LARGEST_FACTOR = 1e6


def harden(
    data: Dataset,
    byte: Bytes = None,
    factor: float = 10,
    *,
    algorithm: str | None = None,
    ignore_masks: bool = False,
    target: TargetLike | None = None,
    window: Window | None = None,
    align: bool | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Hardening:
    """Find the least noise that makes the attack on the weakest key byte `factor` times as long.

    The noise is simulated: Gaussian, and independent between samples and traces. Its power is the sum of its
    variances. The result's `noise` holds the standard deviation for each sample, and is None if no leak was modelled.

    Args:
        byte: one key byte or several, or "all". By default, those that `evaluate` models.
        factor: more than 1, and at most a million.
        algorithm, ignore_masks, target, window, align: as for `evaluate`.

    Returns:
        A `HardeningResult`.

    >>> import evelab
    >>> data = evelab.simulate(evelab.Device(profiling=1000, attack=300, samples=40, shares=1, noise=0.3))
    >>> evelab.harden(data, byte=2, factor=2).noise.shape
    (40,)
    """
    if not 1 < factor <= LARGEST_FACTOR:
        raise InputError(f"factor must be more than 1 and at most {LARGEST_FACTOR:,.0f}, not {factor:g}")
    require_key(data)  # evaluate also takes labels alone, but those give no traces to disclosure
    data = within(window, data)
    if data.attack is not None and data.attack.key is None:
        note = "The attack traces were left out, since traces to disclosure can be counted only with their key."
        data = replace(data, attack=None, notes=(*data.notes, note))
    attack = partial(evaluate, algorithm=algorithm, ignore_masks=ignore_masks, seed=seed, join=False)
    before = attack(data, byte, target=target, window=window, align=align, progress=progress)
    leaking = sorted((result for result in before.results if _is_modelled(result)), key=weakest_first)
    settings = {**before.settings, "factor": factor}
    found = partial(Hardening, data.name, factor, before, unprotected=_unprotected(before, leaking), settings=settings)
    if not leaking:
        return found(None, None, None, axis=Framing.of(data, window).axis, notes=before.notes)
    capture, profiling, framing = _as_modelled(data, algorithm, window, align, aligned=leaking[0].aligned)
    targets = {result.target for result in leaking}
    told = target or (targets.pop() if len(targets) == 1 else None)
    # A user's own target is all that is known of the cipher, but one of a known cipher would hide the others.
    own = None if target is None or isinstance(target, str) or not as_target(target).is_custom else target
    eve = Eve(
        before,
        told=partial(attack, byte=sorted({result.byte for result in leaking}), target=told, align=False),
        untold=partial(attack, byte=byte, target=own, align=False),
    )
    game = NoiseGame(capture, profiling, framing, eve, seed, progress)
    plan = game.played(leaking, factor, before.settings["attack_traces"])
    notes = [*before.notes, *_sample_notes(framing)]
    if (weakest := weakest_leak(before)) is None:
        return found(leaking[0].byte, None, plan, axis=framing.axis, notes=notes)
    return found(weakest.byte, weakest.traces, plan, axis=framing.axis, notes=notes)


def _is_modelled(result: ModelResult) -> bool:
    return result.leaks and bool(result.shares)


def _as_modelled(
    data: Dataset, algorithm: str | None, window: Window | None, align: bool | None, *, aligned: bool
) -> tuple[Dataset, TraceSet, Framing]:
    """The cleaned and prepared traces as a dataset of their own, and those of them that models are fitted on."""
    capture = prepare(data, algorithm, window, align)
    framing = capture.framings[0 if aligned else -1]
    sets = [
        replace(cleaned, data=captured.take(cleaned.rows).with_traces(framed.traces))
        for captured, cleaned, framed in zip(
            data.sets.values(), capture.sets, capture.framed_sets(framing), strict=True
        )
    ]
    profiling = calm_only(split(sets, len(data.profiling)), Framing(sets[0].data.samples)).profiling.data
    prepared = Dataset(
        sets[0].data, sets[1].data if len(sets) == 2 else None, data.name, steps=Steps(match_devices=False)
    )
    return prepared, profiling, framing


def _sample_notes(framing: Framing) -> list[str]:
    notes = [f"The plan does nothing about {left_out}." for left_out in framing.left_out()]
    if framing.steps.changes_samples:
        notes.append("The noise is for the prepared samples, in their units, and was added after the preparation.")
    if framing.alignment is not None:
        notes.append("The noise is for the aligned traces: it must move with the device's operations.")
    return notes


def _unprotected(before: Evaluation, leaking: Sequence[ModelResult]) -> list[str]:
    covered = {(result.text, result.byte) for result in leaking}
    left = (finding for finding in before.screen if not finding.is_attack and not is_covered(finding, covered))
    return list(dict.fromkeys(finding.test for finding in left))
