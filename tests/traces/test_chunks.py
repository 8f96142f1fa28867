import pickle

import h5py
import numpy as np
import pytest

from evelab import open_dataset
from evelab.traces.formats import chunked


@pytest.mark.parametrize("held_bytes", [1 << 20, 0])
@pytest.mark.parametrize("chunks", [(1, 90), (200, 1), (200, 90), (33, 7)])
def test_each_chunk_is_unpacked_once_however_the_traces_are_read(rng, tmp_path, monkeypatch, chunks, held_bytes):
    traces, unpacked = rng.integers(-99, 99, (200, 90)).astype(">i2"), np.zeros((200, 90))
    with h5py.File(tmp_path / "set.h5", "w") as file:
        file.create_dataset("traces", data=traces, chunks=chunks, compression="gzip")
    read = h5py.Dataset.__getitem__

    def counting(dataset, spans):
        touched = [
            slice(span.start // size * size, -(-span.stop // size) * size)
            for span, size in zip(spans, chunks, strict=True)
        ]
        unpacked[*touched] += 1
        return read(dataset, spans)

    monkeypatch.setattr(h5py.Dataset, "__getitem__", counting)
    monkeypatch.setattr(chunked, "TILE_BYTES", 2000)
    monkeypatch.setattr(chunked, "CHUNKS_A_CALL", 2)
    monkeypatch.setattr(chunked, "MOST_HELD_BYTES", held_bytes)
    matrix = open_dataset(tmp_path / "set.h5").profiling.traces
    np.testing.assert_array_equal(matrix[[150, 3], 40:50], traces[[150, 3], 40:50])
    for _ in range(2):
        np.testing.assert_array_equal(np.vstack([matrix[first : first + 9] for first in range(0, 200, 9)]), traces)
    assert (unpacked == 1).all()
    sent = pickle.dumps(matrix)
    assert len(sent) < 2000
    np.testing.assert_array_equal(pickle.loads(sent)[31:170, 5:83], traces[31:170, 5:83])
