"""A simulated AES device with the nuisances of a real one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import chain

import numpy as np

from evelab.algorithms import aes
from evelab.algorithms.masking import PRODUCTS
from evelab.core.arguments import with_python_numbers
from evelab.core.arrays import CHUNK_VALUES, Array, ByteArray, FloatArray, LazyRows, Rows, spans
from evelab.core.batches import thread_stream
from evelab.core.bits import SIGNS
from evelab.core.errors import InputError, require_at_least
from evelab.core.progress import Progress, silent
from evelab.core.simd import kernel
from evelab.traces.dataset import SIMULATED, Dataset, TraceSet

LEAKS = ("secret", "plaintext", "nothing")
KEYS = ("fixed", "variable", "varying")
INPUT_MASK = 16
OUTPUT_MASK = 17
MULTIPLIER = 18
"""The columns of ASCAD's r_in and r_out, which mask every byte, and of ASCAD v2's multiplier."""
MULTIPLIER_LEAKS = 6
CLOCK_PERIOD = 12.5
CLOCK_HEIGHT = 45.0
MOST_HELD_BYTES = 256 << 20
MOST_TRACES = 20_000_000
MOST_SAMPLES = 1_000_000


@with_python_numbers
@dataclass(frozen=True)
class Device:
    """What to simulate. One seed gives one device, whatever the number of traces and the jitter."""

    profiling: int = 50_000
    attack: int = 10_000
    samples: int = 700
    shares: int = 2
    """From 1, which is no masking, to 4."""
    pairs: int = 1
    """With two shares: 2 adds a second pair, under a mask common to all bytes, as in ASCAD."""
    leaking_bytes: tuple[int, ...] = (2,)
    leak: str = "secret"
    """`secret` leaks the shares and the plaintext, `plaintext` only that, `nothing` neither."""
    keys: str = "fixed"
    """`fixed`: one key; `variable`: random profiling keys, one attack key; `varying`: all random."""
    noise: float = 1.0
    """The deviation of the noise over that of a share's signal at its peak."""
    unequal_bits: float = 0.25
    """The relative spread of the bits' weights."""
    bit_skew: float = 0.5
    """The spread of the bits' timing, in samples."""
    nuisance: float = 1.0
    """The strength of other bytes handled nearby, relative to a share."""
    overlap: bool = False
    """Whether the shares of a byte leak at nearly the same time."""
    jitter: int = 0
    """Each trace is shifted by 0 to so many samples."""
    drift: float = 0.0
    """The deviation of a slow wander of the level, relative to a share's signal."""
    seed: int = 0
    inputs: bool = False
    """Whether the shares of the S-box's other side leak too: its input or, in the last round, its output."""
    transitions: bool = False
    """Whether a masked value overwrites that of the S-box's other side, so that their distance leaks too."""
    key_leak: bool = False
    """Whether the key byte itself leaks."""
    shuffle: bool = False
    """Whether all 16 bytes are handled in a random order. The leaking bytes are then slots, which leak their index."""
    affine: bool = False
    """Whether each value is multiplied by one more mask before it is split, as in ASCAD v2."""
    last_round: bool = False
    """Whether the last round leaks, and the ciphertext, in place of the first and the plaintext."""

    def __post_init__(self) -> None:
        for name in ("attack", "noise", "unequal_bits", "bit_skew", "nuisance", "jitter", "drift", "seed"):
            require_at_least(name, getattr(self, name), 0)
        require_at_least("profiling", self.profiling, 1)
        require_at_least("samples", self.samples, 20 + self.jitter)
        for name, allowed in (("shares", (1, 2, 3, 4)), ("pairs", (1, 2)), ("leak", LEAKS), ("keys", KEYS)):
            if getattr(self, name) not in allowed:
                raise InputError(f"{name} must be one of {', '.join(map(str, allowed))}, not {getattr(self, name)!r}")
        if not self.leaking_bytes or not set(self.leaking_bytes) <= set(range(16)):
            raise InputError(f"the leaking bytes must be from 0 to 15, not {list(self.leaking_bytes)}")
        if self.profiling + self.attack > MOST_TRACES or self.samples > MOST_SAMPLES:
            raise InputError(f"the simulator makes at most {MOST_TRACES:,} traces of {MOST_SAMPLES:,} samples")

    def random(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])


def simulate(device: Device, *, progress: Progress = silent) -> Dataset:
    """Profiling and attack traces of a simulated device; large sets are computed as they are read.

    >>> data = simulate(Device(profiling=100, attack=20, samples=60))
    >>> data.profiling.traces.shape, data.attack.plaintext.shape
    ((100, 60), (20, 16))
    """
    sets = [
        _capture(device, part, count, progress) for part, count in enumerate((device.profiling, device.attack)) if count
    ]
    return Dataset(
        sets[0],
        sets[1] if device.attack else None,
        name=f"a simulated device (seed {device.seed})",
        notes=(SIMULATED,),
    )


def _capture(device: Device, part: int, count: int, progress: Progress) -> TraceSet:
    rng = device.random(1, part)
    plaintext, masks, other, key = (rng.integers(0, 256, (count, width), np.uint8) for width in (16, 18, 8, 16))
    if device.keys == "fixed" or (device.keys == "variable" and part == 1):
        key = device.random(2).integers(0, 256, (1, 16), np.uint8)
    ciphertext = aes.encrypt(plaintext, key)
    extras = device.random(8, part)
    if device.affine:
        masks = np.column_stack([masks, extras.integers(1, 256, count, np.uint8)])
    order = np.tile(np.arange(16, dtype=np.uint8), (count, 1))
    order = extras.permuted(order, axis=1) if device.shuffle else order
    if device.last_round:  # in the order of the S-boxes, from which ShiftRows has moved the bytes
        round_key = np.moveaxis(aes.round_keys(key)[-1], 0, -1)
        text, subkey = (part[:, aes.INVERSE_SHIFT_ROWS] for part in (ciphertext, round_key))
    else:
        text = plaintext
        subkey = key
    turns = [list(_turn(device, order[:, slot], text, subkey, masks, rng)) for slot in device.leaking_bytes]
    is_labelled = len(device.leaking_bytes) == 1 and not device.last_round
    return TraceSet(
        _Waveforms(device, part, np.column_stack([*chain(*turns), other])).held_if_small(progress),
        plaintext=plaintext,
        key=key,
        ciphertext=ciphertext,
        masks=masks if device.shares > 1 or device.affine else None,
        labels=aes.SBOX[plaintext ^ key][:, device.leaking_bytes[0]] if is_labelled else None,
        permutation=order if device.shuffle else None,
    )


def _turn(
    device: Device, byte: ByteArray, text: ByteArray, key: ByteArray, masks: ByteArray, rng: np.random.Generator
) -> Iterator[ByteArray]:
    """The text of each trace's byte, then its shares. What must not leak is replaced by a random byte."""
    rows = np.arange(len(masks))
    decoys = rng.integers(0, 256, (2, len(masks)), np.uint8)
    public = text[rows, byte]
    subkey = np.broadcast_to(key, text.shape)[rows, byte]
    near = public ^ subkey
    far = (aes.INVERSE_SBOX if device.last_round else aes.SBOX)[near]
    if device.leak != "secret":
        masks, near, far, subkey = rng.integers(0, 256, masks.shape, np.uint8), *decoys[[0, 0, 0]]
    if device.affine:
        near = PRODUCTS[masks[:, MULTIPLIER], near]
        far = PRODUCTS[masks[:, MULTIPLIER], far]
    yield decoys[1] if device.leak == "nothing" else public
    r_in = masks[:, INPUT_MASK]
    r_out = masks[:, OUTPUT_MASK]
    parts = [masks[rows, byte], r_out, r_in][: device.shares - 1]
    mask = reduce(np.bitwise_xor, parts, np.zeros_like(far))
    has_second_pair = device.shares == device.pairs == 2
    yield from (*parts, far ^ mask)
    if has_second_pair:
        yield from (r_out, far ^ r_out)
    if device.inputs:
        yield near ^ mask
        if has_second_pair:
            yield from (r_in, near ^ r_in)
    if device.transitions:
        yield near ^ far ^ (r_in ^ r_out if has_second_pair else 0)
    if device.key_leak:
        yield subkey
    if device.shuffle:
        yield from (byte, byte)
    if device.affine:  # a table of its multiples is made first
        yield from (PRODUCTS[masks[:, MULTIPLIER], 1 << power] for power in range(MULTIPLIER_LEAKS))


@kernel
def _low_passed(noise: FloatArray) -> FloatArray:
    """In place. SciPy's `lfilter` gives the same, but takes a second to import."""
    for row in noise:
        state = np.float32(0)
        for sample in range(len(row)):
            state = np.float32(0.8) * state + np.float32(0.6) * row[sample]
            row[sample] = state
    return noise


class _Waveforms(LazyRows):
    def __init__(self, device: Device, part: int, handled: ByteArray) -> None:
        super().__init__((len(handled), device.samples), np.int8)
        self._device = device
        self._part = part
        self._handled = handled
        self._step = max(CHUNK_VALUES // device.samples, 1)
        self._unit = 14 / max(np.hypot(device.noise, device.drift), device.nuisance, 2)

    def held_if_small(self, progress: Progress) -> Rows:
        if len(self) * self.shape[1] > MOST_HELD_BYTES:
            return self
        whole = np.empty(self.shape, self.dtype)
        parts = list(spans(len(self), self._step))
        for rows, block in zip(parts, thread_stream(self.__getitem__, parts, "Simulating", progress), strict=True):
            whole[rows] = block
        return whole

    def read(self, rows: slice, columns: slice) -> Array:
        first = rows.start // self._step
        last = (rows.stop - 1) // self._step
        block = np.concatenate([self._chunk(index)[:, columns] for index in range(first, last + 1)])
        return block[rows.start - first * self._step : rows.stop - first * self._step]

    def _chunk(self, index: int) -> Array:
        device = self._device
        rows = slice(index * self._step, (index + 1) * self._step)
        handled = self._handled[rows]
        rng = device.random(3, self._part, index)
        white, coloured = rng.standard_normal((2, len(handled), device.samples + device.jitter), np.float32)
        coloured[:, 0] /= 0.6  # so that the filter starts in its steady state
        wave = _low_passed(coloured)
        wave += white
        wave *= np.float32(device.noise * 0.5**0.5)
        for values, (start, shape) in zip(handled.T, self._pulses, strict=True):
            wave[:, start : start + shape.shape[1]] += shape[values]
        wave += self._level[rows, None]
        wave *= np.float32(self._unit)
        wave += self._clock
        if device.jitter:
            shifts = device.random(4, self._part, index).integers(0, device.jitter + 1, len(wave))
            wave = np.lib.stride_tricks.sliding_window_view(wave, device.samples, axis=1)[np.arange(len(wave)), shifts]
        return np.asarray(np.clip(np.rint(wave), -128, 127), np.int8)

    @cached_property
    def _clock(self) -> FloatArray:
        """A pulse a cycle, whose height depends on the instruction, and so is the same in every trace."""
        device = self._device
        cycle, phase = np.divmod((np.arange(device.samples + device.jitter) - device.jitter // 2) / CLOCK_PERIOD, 1)
        heights = device.random(5).uniform(0.4, 1.6, 4096)[cycle.astype(int) % 4096]
        return np.asarray(CLOCK_HEIGHT * (heights * np.exp(-0.5 * ((phase - 0.4) / 0.14) ** 2) - 0.6), np.float32)

    @cached_property
    def _level(self) -> FloatArray:
        rng = self._device.random(6, self._part)
        time = np.linspace(0, np.pi, len(self))
        waves = [np.cos(speed * time + rng.uniform(0, 2 * np.pi)) for speed in rng.uniform(0.5, 5, 4)]
        return np.asarray(self._device.drift * np.sum(waves, axis=0) / 2**0.5, np.float32)

    @cached_property
    def _pulses(self) -> list[tuple[int, FloatArray]]:
        """For each handled value: its first sample, and (256, width) what each value adds from there on."""
        device = self._device
        rng = self._device.random(7)
        events = self._handled.shape[1] - 8
        times = (0.15 + 0.7 * (np.arange(events) + rng.uniform(0.25, 0.75, events)) / events) * device.samples
        by_byte = times.reshape(len(device.leaking_bytes), -1)
        if device.overlap:
            by_byte[:, 2::2] = by_byte[:, 1:-1:2] + rng.uniform(0, 2)
        nearby = rng.choice(by_byte[:, 1:].ravel(), 8) + rng.choice([-1, 1], 8) * rng.uniform(4, 20, 8)
        pulses = []
        for event, time in enumerate(np.concatenate([times, nearby]) + device.jitter // 2):
            time = np.clip(time, 0, device.samples - 1)
            start = max(int(time) - 24, 0)
            samples = np.arange(start, min(start + 49, device.samples + device.jitter))
            weights = 1 + device.unequal_bits * rng.standard_normal((8, 1))
            centres = time + device.bit_skew * rng.standard_normal((8, 1))
            bits = weights * np.exp(-0.5 * ((samples - centres) / rng.uniform(1.2, 2.5)) ** 2)
            strength = 1 if event < events else device.nuisance
            pulses.append((start, (SIGNS @ bits * strength / np.linalg.norm(weights)).astype(np.float32)))
        return pulses
