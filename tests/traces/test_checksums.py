import hashlib
import threading
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import evelab
from evelab.core.arrays import LazyRows
from evelab.preparation.cleaning import survey
from evelab.traces import checksums
from evelab.traces.checksums import hashing


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def digests(data):
    with hashing([data]) as hashed:
        survey(hashed.datasets[0].profiling.traces)
    return [checksum.sha256 for checksum in hashed.checksums]


@pytest.fixture
def file(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "PIECE_BYTES", 1 << 16)
    np.save(tmp_path / "traces.npy", rng.normal(size=(300, 100)))
    return tmp_path / "traces.npy"


def test_a_file_an_archive_and_a_folder_have_what_sha256sum_gives(rng, file, tmp_path):
    np.save(texts := tmp_path / "plaintext.npy", rng.integers(0, 256, (300, 16), np.uint8))
    each = [sha256(path.read_bytes()) for path in (file, texts)]
    assert digests(evelab.open_dataset(file, plaintext=texts)) == each
    listing = "".join(f"{digest}\n" for digest in sorted(each))
    assert digests(evelab.open_dataset(tmp_path))[0] == sha256(listing.encode())
    with zipfile.ZipFile(zipped := tmp_path / "set.zip", "w") as archive:
        archive.write(file, file.name)
    assert digests(evelab.open_dataset(zipped)) == [sha256(zipped.read_bytes())]


def test_arrays_and_a_small_part_of_a_large_file_are_hashed_as_read(file, monkeypatch):
    monkeypatch.setattr(checksums, "MOST_UNUSED_BYTES", 0)
    part = evelab.open_dataset(file, first=20)
    assert digests(part) == digests(replace(part, sources=())) == [sha256(np.load(file)[:20].tobytes())]


def test_the_hash_does_not_run_ahead_of_the_pass_and_ends_with_a_failed_job(file, monkeypatch):
    pieces, hashed, began = checksums._digest, [], threading.Event()
    monkeypatch.setattr(
        checksums, "_digest", lambda parts: pieces(began.set() or hashed.append(1) or part for part in parts)
    )
    with pytest.raises(KeyError), hashing([evelab.open_dataset(file)]):
        assert began.wait(30)
        raise KeyError
    assert len(hashed) == 1


class Counted(LazyRows):
    def __init__(self, values):
        super().__init__(values.shape, values.dtype)
        self.values, self.rows_read = values, 0

    def read(self, rows, columns):
        self.rows_read += rows.stop - rows.start
        return self.values[rows, columns].copy()


def test_lazy_traces_are_hashed_from_the_blocks_that_the_job_reads_in_any_order(rng):
    first, second, texts = rng.normal(size=(30, 4)), rng.normal(size=(20, 4)), rng.integers(0, 256, (30, 16), np.uint8)
    data = evelab.Dataset(evelab.TraceSet(Counted(first), texts), evelab.TraceSet(Counted(second)))
    with hashing([data]) as hashed:
        (watched,) = hashed.datasets
        for start in (10, 20, 0):
            watched.profiling.traces[start : start + 10][:] = 0
        watched.attack.traces[:5]
    assert hashed.checksums[0].sha256 == sha256(first.tobytes() + texts.tobytes() + second.tobytes())
    assert (data.profiling.traces.rows_read, data.attack.traces.rows_read) == (30, 20)
