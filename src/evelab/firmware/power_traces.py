"""Emulated traces: a sample for each instruction, which is the sum of all the weights that it leaks, and noise."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from evelab.core.arrays import Array, LazyRows
from evelab.core.errors import InputError
from evelab.core.parallel import thread_map
from evelab.firmware.emulator import Emulator
from evelab.firmware.inputs import Batches, BatchMaker, draw_inputs, random_bytes
from evelab.firmware.kernel.formats import ANYTHING, LANES
from evelab.firmware.tables import NOTHING_PUBLIC
from evelab.firmware.weights import Weigher, census
from evelab.traces.dataset import EMULATED, Dataset, TraceSet
from evelab.traces.source_lines import SourceLines

MOST_SAMPLES = 500_000
MOST_BYTES = 32 << 30
ATTACK_SHARE = 5
"""One trace in so many has the one key of the attack set. The others have random keys."""


def require_savable(traces: int, steps: int) -> None:
    if steps > MOST_SAMPLES or 4 * traces * steps > MOST_BYTES:
        raise InputError(
            f"--save-traces takes up to {MOST_SAMPLES:,} instructions and {MOST_BYTES >> 30} GB, and these are "
            f"{steps:,} instructions and {4 * traces * steps / 2**30:,.1f} GB; call less, or give fewer --traces"
        )


def power_traces(emulator: Emulator, traces: int, noise: float, seed: Sequence[int]) -> Dataset:
    """Computed where they are read. A run that skips an instruction has only noise there, so all stay aligned."""
    key = random_bytes(np.random.default_rng([*seed, 1]), 1, emulator.size_of("key"))[0]
    counts = (traces - traces // ATTACK_SHARE, traces // ATTACK_SHARE)
    sets = [
        Batches(partial(draw_inputs, emulator.buffers, key=fixed), [*seed, 2, part], range(-(-count // LANES)))
        for part, (count, fixed) in enumerate(zip(counts, (None, key), strict=True))
    ]
    rows = census(emulator, [*sets[0], *sets[1]], ANYTHING, NOTHING_PUBLIC)
    visits = rows["key"] - emulator.program.code.operations["c"][rows["operation"]].astype(np.uint64)
    _, firsts, visit_of_row = np.unique(visits, return_index=True, return_inverse=True)
    require_savable(traces, len(firsts))
    weigh = Weigher(emulator, rows["key"], np.argsort(np.argsort(firsts))[visit_of_row], ANYTHING, NOTHING_PUBLIC)
    addresses = rows["address"][np.sort(firsts)].tolist()
    lines = {address: str(emulator.locator.locate(address)) for address in set(addresses)}
    profiling, attack = (
        TraceSet(
            _Traces((count, len(firsts)), weigh, batches, noise, [*seed, 3, part]), **_fields(emulator, batches, count)
        )
        for part, (count, batches) in enumerate(zip(counts, sets, strict=True))
    )
    return Dataset(
        profiling,
        attack,
        notes=(EMULATED,),
        sources=(emulator.firmware.path,),
        source=SourceLines.of([lines[address] for address in addresses], profiling.traces),
    )


def _fields(emulator: Emulator, batches: Batches, count: int) -> dict[str, Array]:
    def of_batch(batch: BatchMaker) -> dict[str, Array]:
        inputs = batch()
        fields = {name: inputs.values[name] for name in ("plaintext", "key") if name in inputs.values}
        return fields | ({"ciphertext": emulator.outputs(inputs)} if emulator.output else {})

    parts = thread_map(of_batch, batches)
    return {name: np.vstack([part[name] for part in parts])[:count] for name in parts[0]}


class _Traces(LazyRows):
    def __init__(
        self, shape: tuple[int, int], weigh: Weigher, batches: Batches, noise: float, seed: Sequence[int]
    ) -> None:
        super().__init__(shape, np.float32)
        self._weigh = weigh
        self._batches = batches
        self._noise = noise
        self._seed = seed
        self._last: dict[int, Array] = {}

    def read(self, rows: slice, columns: slice) -> Array:
        numbers = range(rows.start // LANES, -(-rows.stop // LANES))
        # Long traces are read in fewer rows than a batch has.
        blocks = thread_map(lambda number: self._last[number] if number in self._last else self._block(number), numbers)
        self._last = {numbers[-1]: blocks[-1]}
        starts = (number * LANES for number in numbers)
        return np.vstack(
            [
                block[max(rows.start - start, 0) : rows.stop - start, columns]
                for start, block in zip(starts, blocks, strict=True)
            ]
        )

    def _block(self, number: int) -> Array:
        block = np.random.default_rng([*self._seed, number]).standard_normal((LANES, self.shape[1]), np.float32)
        block *= self._noise
        block += self._weigh(self._batches[number])
        return block
