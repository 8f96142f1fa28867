"""What a batch of runs is given."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from evelab.core.arrays import Array, ByteArray
from evelab.firmware.calls import Buffer
from evelab.firmware.kernel.formats import KEY, LANES, RANDOM, VARIES, WIDTH

GROUPS = np.arange(LANES) // (WIDTH // 2) % 2
"""Of each lane, where groups are compared: 0 has the fixed key, and 1 a random one."""


@dataclass(frozen=True)
class Inputs:
    values: dict[str, ByteArray]
    """(LANES, bytes) for each buffer that is filled, before it is shared."""
    contents: dict[str, ByteArray]
    """As they lie in memory."""
    taints: dict[str, Array | int]
    """Of all bytes, or of each."""
    seeds: Array
    """Of the words that `--random` yields."""

    def first_texts(self) -> dict[str, Any]:
        """The key and the plaintext of the first lane, as `draw_inputs` takes them."""
        return {name: self.values[name][0] for name in ("key", "plaintext") if name in self.values}


BatchMaker: TypeAlias = Callable[[], Inputs]
"""Draws the same inputs each time."""


@dataclass(frozen=True)
class Batches:
    """Each is drawn from the seed and its number, so that many take no more memory than few."""

    draw: Callable[[Sequence[int]], Inputs]
    seed: Sequence[int]
    numbers: range

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, place: int) -> BatchMaker:
        return partial(self.draw, [*self.seed, self.numbers[place]])

    def __iter__(self) -> Iterator[BatchMaker]:
        return map(self.__getitem__, range(len(self)))

    def part(self, places: slice) -> "Batches":
        return replace(self, numbers=self.numbers[places])


def random_bytes(generator: np.random.Generator, rows: int, size: int) -> ByteArray:
    words = generator.bit_generator.random_raw((rows, -(-size // 8)))
    return np.asarray(words).view(np.uint8)[:, :size]


def draw_inputs(
    buffers: Sequence[Buffer],
    seed: Sequence[int],
    *,
    key: ByteArray | None = None,
    plaintext: ByteArray | None = None,
    key_lanes: Array | slice = slice(None),
    masks: Sequence[int] | None = None,
    coins: Sequence[int] | None = None,
) -> Inputs:
    """What is not given is random, and differs from lane to lane.

    Args:
        key_lanes: those that get the key.
        masks: a seed for shares that are the same in all lanes.
        coins: likewise for `random` and for the words of `--random`.
    """
    generator = np.random.default_rng(seed)
    shared_masks = None if masks is None else np.random.default_rng(masks)
    shared_coins = None if coins is None else np.random.default_rng(coins)

    def drawn(size: int, shared: np.random.Generator | None) -> ByteArray:
        if shared is not None:
            return np.repeat(random_bytes(shared, 1, size), LANES, axis=0)
        return random_bytes(generator, LANES, size)

    inputs = Inputs({}, {}, {}, drawn(8, shared_coins).view(np.uint64)[:, 0])
    for buffer in buffers:
        if buffer.role == "zeros":
            continue
        value = drawn(buffer.size, shared_coins if buffer.role == "random" else None)
        taint = {"key": KEY | VARIES, "random": RANDOM | VARIES, "plaintext": VARIES}[buffer.role]
        if buffer.role == "key" and key is not None:
            value[key_lanes] = key
        if buffer.role == "plaintext" and plaintext is not None:
            value[:] = plaintext
            taint = 0
        shares = [drawn(buffer.size, shared_masks) for _ in range(buffer.shares - 1)]
        inputs.values[buffer.name] = value
        inputs.contents[buffer.name] = np.concatenate([*shares, reduce(np.bitwise_xor, shares, value)], axis=1)
        inputs.taints[buffer.name] = taint | RANDOM | VARIES if shares else taint
    return inputs
