import hashlib
import os
import threading
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import evelab
from evelab.traces import checksums
from evelab.traces.checksums import hashing


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def digests(data):
    with hashing([data]) as found:
        pass
    return [checksum.sha256 for checksum in found]


@pytest.fixture
def file(rng, tmp_path):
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


@pytest.mark.parametrize("failure", [KeyError, KeyboardInterrupt])
def test_a_failed_job_does_not_wait_for_the_hash_of_a_large_file(file, monkeypatch, failure):
    data = evelab.open_dataset(file)
    os.truncate(file, 1 << 33)  # sparse
    monkeypatch.setattr(checksums, "MOST_UNUSED_BYTES", 1 << 33)
    file_digest = hashlib.file_digest
    began = threading.Event()
    finished = []

    def watched(*arguments):
        began.set()
        finished.append(file_digest(*arguments))

    monkeypatch.setattr(hashlib, "file_digest", watched)
    threads = threading.active_count()
    with pytest.raises(failure), hashing([data]):
        assert began.wait(30)
        raise failure
    assert not finished
    assert threading.active_count() <= threads


def test_each_set_gives_its_samples_and_then_its_fields_row_by_row(rng):
    first = rng.normal(size=(4, 30)).T
    second = rng.normal(size=(20, 4))
    texts = rng.integers(0, 256, (30, 16), np.uint8)
    key = bytes(range(16))
    data = evelab.Dataset(evelab.TraceSet(first, texts, key), evelab.TraceSet(second))
    assert digests(data) == [sha256(first.tobytes() + key * 30 + texts.tobytes() + second.tobytes())]
