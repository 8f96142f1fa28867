"""How the recorded texts and key relate to the block cipher's own: the mode and the byte orders."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.core.arrays import Array, ByteArray, IndexArray, distinct_rows
from evelab.preparation.byte_orders import ByteOrder
from evelab.preparation.modes import ECB, MODES, Mode
from evelab.traces.dataset import TraceSet

PROBED_ROWS = 32
PROBED_AMONG = 4096
PROVING_SHARE = 0.25
"""Of the probed rows. In messages of two blocks, half of the rows prove the key."""


@dataclass(frozen=True)
class Convention:
    mode: Mode = ECB
    decrypts: bool = False
    """Whether the field `plaintext` holds the cryptogram."""
    text_order: ByteOrder = ByteOrder.USUAL
    key_order: ByteOrder = ByteOrder.USUAL

    @property
    def is_plain(self) -> bool:
        return self.mode is ECB and self.text_order is self.key_order is ByteOrder.USUAL

    def notes(self, traces: str) -> Iterator[str]:
        if self.mode is not ECB:
            yield (
                f"The texts of the {traces} fit {self.mode.name} mode, so the block cipher's own input and output "
                "were taken for the plaintext and the ciphertext."
            )
        orders = {"texts": self.text_order, "key": self.key_order}
        if unusual := [f"the {name} {order.value}" for name, order in orders.items() if order is not ByteOrder.USUAL]:
            yield f"The {traces} record {' and '.join(unusual)}. Results count bytes in the cipher's own order."

    def applied(self, data: TraceSet, algorithm: Algorithm) -> TraceSet:
        """The set with the cipher's own blocks and key. A block that cannot be derived stays the recorded text."""
        fields = data.fields
        orders = {"plaintext": self.text_order, "ciphertext": self.text_order, "key": self.key_order}
        fields |= {name: order.applied(fields[name]) for name, order in orders.items() if name in fields}
        if self.mode is ECB or not has_pairs(data, algorithm):
            return TraceSet(data.traces, **fields)
        message, cryptogram = self._texts(data)
        enciphered = self.mode.enciphered(message, cryptogram)
        if can_check(data, algorithm):
            clear = _deciphered(algorithm, enciphered, fields["key"])
        else:
            clear = message if self.mode.chained is None else self.mode.chained(message, cryptogram)
        if self.decrypts and not self.mode.is_stream:
            clear, enciphered = enciphered, clear
        return TraceSet(data.traces, **fields | {"plaintext": clear, "ciphertext": enciphered})

    def fitting_rows(self, data: TraceSet, algorithm: Algorithm) -> Array:
        """For each row of a set that can be checked, whether its texts fit its key."""
        key = self.key_order.applied(data.fields["key"])
        if self.mode is ECB:
            return self._proving_rows(data, slice(None), key, algorithm)
        rows, numbers = _first_appearances(data, len(data))
        key = key[rows]
        proves = self._proving_rows(data, rows, key, algorithm)
        # A message may start from any vector, so its first row is vouched for by the second.
        vouched = np.roll(proves & (key == np.roll(key, 1, axis=0)).all(axis=1), -1)
        return np.asarray((proves | vouched)[numbers])

    def _proving_rows(self, data: TraceSet, rows: IndexArray | slice, key: ByteArray, algorithm: Algorithm) -> Array:
        message, cryptogram = self._texts(data, rows)
        clear = _deciphered(algorithm, self.mode.enciphered(message, cryptogram), key)
        return self.mode.proving_rows(clear, message, cryptogram)

    def _texts(self, data: TraceSet, rows: IndexArray | slice = slice(None)) -> tuple[ByteArray, ByteArray]:
        """The message and the cryptogram, in the cipher's byte order."""
        first, second = (self.text_order.applied(data.fields[name][rows]) for name in ("plaintext", "ciphertext"))
        return (second, first) if self.decrypts else (first, second)


def has_pairs(data: TraceSet, algorithm: Algorithm) -> bool:
    """Whether both texts are there, as whole blocks."""
    if data.plaintext is None or data.ciphertext is None:
        return False
    return {data.plaintext.shape[1], data.ciphertext.shape[1]} == {algorithm.block_bytes}


def can_check(data: TraceSet, algorithm: Algorithm) -> bool:
    return has_pairs(data, algorithm) and data.key is not None and data.key.shape[1] in algorithm.key_lengths


def likely_conventions(data: TraceSet, algorithm: Algorithm) -> Iterator[Convention]:
    """Those under which the first rows of a set that can be checked prove its key, the simplest first."""
    rows = _probed_rows(data)
    orders = list(product(ByteOrder, ByteOrder))
    keys = np.array([key_order.applied(data.fields["key"][rows]) for _, key_order in orders])
    for mode, decrypts in product(MODES, (False, True)):
        # One run of the cipher serves all byte orders.
        conventions = [Convention(mode, decrypts, *pair) for pair in orders]
        message, cryptogram = np.stack([convention._texts(data, rows) for convention in conventions], axis=1)
        clear = _deciphered(algorithm, mode.enciphered(message, cryptogram), keys)
        proven = _is_proof(mode.proving_rows(clear, message, cryptogram))
        if proven.any():
            yield conventions[int(proven.argmax())]


def proven_key(data: TraceSet, keys: ByteArray, algorithm: Algorithm) -> tuple[int, Convention] | None:
    """Which of (keys, bytes) the first texts prove under a chaining or a stream mode, and under which."""
    rows = _probed_rows(data)
    clear: dict[bytes, ByteArray] = {}  # all stream modes decipher the same blocks
    for mode, decrypts in product(MODES, (False, True)):
        if mode is not ECB and algorithm.decrypts == (decrypts and not mode.is_stream):
            convention = Convention(mode, decrypts)
            texts = convention._texts(data, rows)
            enciphered = mode.enciphered(*texts)
            if (name := enciphered.tobytes()) not in clear:
                clear[name] = _deciphered(algorithm, enciphered, keys[:, None])
            if (proven := _is_proof(mode.proving_rows(clear[name], *texts))).any():
                return int(proven.argmax()), convention
    return None


def _probed_rows(data: TraceSet) -> IndexArray:
    return _first_appearances(data, PROBED_AMONG)[0][:PROBED_ROWS]


def _is_proof(proves: Array) -> Array:
    """Of (..., rows). A single row may pass for a counter by chance."""
    return np.asarray(np.count_nonzero(proves, axis=-1) > max(PROVING_SHARE * proves.shape[-1], 2))


def _deciphered(algorithm: Algorithm, blocks: ByteArray, key: ByteArray) -> ByteArray:
    return replace(algorithm, decrypts=True).run(blocks, key)


def _first_appearances(data: TraceSet, most: int) -> tuple[IndexArray, IndexArray]:
    """Among so many rows, those with a new pair of texts, and for each row the number of its pair."""
    firsts, numbers, _ = distinct_rows(np.hstack([data.fields[name][:most] for name in ("plaintext", "ciphertext")]))
    return np.sort(firsts), np.argsort(np.argsort(firsts))[numbers]
