"""Guesses that stand out although the texts refute them, as those of a dummy round do."""

from collections.abc import Callable
from dataclasses import replace

from evelab.attacks.cpa.round_key import Cpa
from evelab.core.arrays import Array
from evelab.preparation.byte_orders import ByteOrder
from evelab.preparation.conventions import Convention
from evelab.traces.dataset import TraceSet


def fitting_byte_order(result: Cpa, data: TraceSet, attacked: Callable[[TraceSet], Cpa]) -> Cpa | None:
    """Where every part stood out in vain: the attack on the texts in another byte order, if they confirm that one."""
    if result.confirmed is not False or not all(result.found):
        return None
    for order in ByteOrder:
        if order is ByteOrder.USUAL:
            continue
        other = attacked(Convention(text_order=order).applied(data, result.algorithm))
        if other.confirmed:
            return replace(other, convention=replace(other.convention, text_order=order))
    return None


def without_refuted(result: Cpa, truth: Array | None = None) -> Cpa:
    """
    Args:
        truth: the attacked round key, if the texts confirm a stated key.
    """
    found = [part for part in result.bytes if part.found]
    if truth is None:
        wrong = {part.byte for part in found} if _is_refuted(result) else set()
    else:
        wrong = {part.byte for part in found if truth[part.byte] not in (part.best_guess, *part.ties)}
    if 2 * len(wrong) > len(found):
        later = [_without(link, set(range(link.target.parts))) for link in result.later_rounds]
        return replace(_without(result, {part.byte for part in found}), later_rounds=later, key=None, refuted=True)
    return _without(result, wrong)


def _without(result: Cpa, parts: set[int]) -> Cpa:
    return replace(result, bytes=[replace(part, found=False) if part.byte in parts else part for part in result.bytes])


def _is_refuted(result: Cpa) -> bool:
    """Not where later rounds show a longer key, of which the traces give only a part."""
    if result.confirmed is not False or not all(result.found):
        return False
    if not any(any(link.found) for link in result.later_rounds):
        return True
    chain = [result, *result.later_rounds]
    needed = result.algorithm.needed_parts(result.target)
    is_whole = len(chain) >= len(needed) and all(
        all(found for found, is_needed in zip(link.found, parts, strict=True) if is_needed)
        for link, parts in zip(chain, needed, strict=False)
    )
    # The first stage of triple DES is a whole DES.
    return is_whole and not result.length_assumed and result.target.has_many_guesses
