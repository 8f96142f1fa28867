"""What a cipher's variables are computed from, under the true keys or under decoys."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from evelab.core.arrays import Array, ByteArray

Kept = TypeVar("Kept")


class States:
    """A cipher adds its inner states, each of which is computed when it is first asked for. Rounds count from 1.

    The first half of the rounds follows from the input, and the second from the output. Under decoy round keys,
    a state is then as closely tied to the nearer public text as under the true ones.

    Args:
        inputs, outputs: (bytes, 1, traces) texts that went in and came out.
        round_key: gives a (parts, key sets, 1 or traces) round key; 0 is the first.
        masks: (columns, 1, traces), if they were recorded.
    """

    def __init__(self, inputs: ByteArray, outputs: ByteArray, round_key: Callable[[int], Array], masks: ByteArray):
        self.inputs, self.outputs, self.round_key, self.masks = inputs, outputs, round_key, masks
        self._known: dict[Hashable, Any] = {}

    def once(self, name: Hashable, compute: Callable[[], Kept]) -> Kept:
        if name not in self._known:
            self._known[name] = compute()
        kept: Kept = self._known[name]
        return kept
