"""Writers of the files that oscilloscopes and capture tools save, from their published layouts."""

import sqlite3
import struct
from contextlib import closing

import numpy as np
import zarr


def tektronix(path, counts, *, version=3, order="<", scale=0.5, offset=2.0, interval=1e-9, summary=0, data_type=2):
    """Each frame has 16 samples before and after it, which are not the user's."""
    start, axis, curve, end = {1: (166, 478, 790, 820), 2: (168, 480, 792, 822), 3: (168, 488, 808, 838)}[version]
    frames = np.pad(counts, ((0, 0), (16, 16)), constant_values=77).astype(counts.dtype.newbyteorder(order))
    size = counts.dtype.itemsize
    stride = frames.shape[1] * size
    header = bytearray(end + 54 * (len(counts) - 1))
    header[:10] = (b"\x0f\x0f" if order == "<" else b"\xf0\xf0") + b":WFM#00%d" % version
    for place, layout, values in (
        (15, "Bi", [size, len(header)]),
        (72, "I", [len(counts) - 1]),
        (122, "i", [data_type]),
        (154, "H", [summary]),
        (start, "dd", [scale, offset]),
        (start + 72, "i", [{"int16": 0, "float32": 4, "int8": 7}[counts.dtype.name]]),
        (axis, "ddI1s", [interval, 0, frames.shape[1], b"s"]),
        (curve + 10, "5I", [0, 16 * size, stride - 16 * size, stride, stride]),
    ):
        struct.pack_into(order + layout, header, place, *values)
    path.write_bytes(header + frames.tobytes() + bytes(8))
    return path


def rigol(path, counts):
    """Of a DS1000B, with one channel at 1 V a division and 1 GS/s."""
    header = bytearray(420)
    header[:4] = b"\xa5\xa5\xa4\x01"
    struct.pack_into("<I", header, 60, len(counts))
    struct.pack_into("<f2xBxi", header, 76, 1.0, 1, 1_000_000)
    struct.pack_into("<f", header, 180, 1e9)
    path.write_bytes(header + np.asarray(counts, np.uint8).tobytes())
    return path


def keysight(path, channels, *, start=b"AG10", interval=1e-9):
    """`channels` has the segments of each label."""
    size = "Q" if start.endswith(b"03") else "I"
    records = []
    for number in range(len(next(iter(channels.values())))):
        for label, segments in channels.items():
            samples = np.asarray(segments[number], "<f4")
            header = (140, 1, 1, len(samples), 1, 0, 0, interval, 0, 2, 1, b"", b"", b"DSO:1", label.strip().encode())
            records.append(
                struct.pack("<5If3d2I16s16s24s16sdI", *header, 0, number + 1)
                + struct.pack(f"<IHH{size}", 8 + struct.calcsize(size), 1, 4, samples.nbytes)
                + samples.tobytes()
            )
    body = b"".join(records)
    path.write_bytes(start + struct.pack(f"<{size}I", len(body) + 8 + struct.calcsize(size), len(records)) + body)
    return path


def opentitan(path, waves, plaintext, key=None, positions=None):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "create table traces(trace_id integer primary key, wave blob, plaintext blob, ciphertext blob, key blob, "
            "x_pos integer, y_pos integer)"
        )
        database.execute("create table metadata(data blob)")
        for row, wave in enumerate(waves):
            values = (wave.tobytes(), plaintext[row].tobytes(), None if key is None else key.tobytes())
            database.execute(
                "insert into traces(wave, plaintext, key, x_pos, y_pos) values (?, ?, ?, ?, 0)",
                (*values, 0 if positions is None else positions[row]),
            )
    return path


def zarr_group(path, arrays, *, version=3, attributes=None, **options):
    store = zarr.storage.ZipStore(path, mode="w") if path.suffix == ".zip" else zarr.storage.LocalStore(path)
    with store:
        group = zarr.create_group(store, zarr_format=version, attributes=attributes)
        for name, array in arrays.items():
            group.create_array(name, data=array, **{"chunks": (5, 16)[: array.ndim]} | options)
    return path
