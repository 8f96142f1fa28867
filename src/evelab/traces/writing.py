"""Writing a dataset in ASCAD's layout."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from evelab.algorithms.targets import FIRST_ROUND
from evelab.core.arrays import Array, chunks
from evelab.core.files import check_output, replacing
from evelab.core.progress import Progress, silent
from evelab.core.store import FORMAT_VERSION
from evelab.traces.dataset import EMULATED, SIMULATED, Dataset, TraceSet

WRITER = "evelab_writer"


def write_ascad(
    path: Path,
    data: Dataset,
    byte: int | None,
    shifts: Mapping[str, Array] | None = None,
    progress: Progress = silent,
    writer: str = "",
) -> None:
    """Stream both sets to a file.

    Args:
        byte: the byte whose S-box output becomes the labels; None writes none.
        shifts: each trace's shift, by the name of its set, for the `desync` field.
        writer: the command, and what it read, so that it can know the file again.
    """
    check_output(path, data.sources)
    with replacing(path) as partial, _plain_errors(path), _unbuffered(partial) as file:
        file.attrs["evelab_format_version"] = FORMAT_VERSION
        file.attrs[WRITER] = writer
        file.attrs["simulated"] = SIMULATED in data.notes
        if EMULATED in data.notes:
            file.attrs["emulated"] = True
        if data.source:
            data.source.write(file)
        rates = {"sampling_rate": data.timing.sampling_rate, "clock": data.timing.clock}
        file.attrs.update({name: hertz for name, hertz in rates.items() if hertz})
        for group_name, (name, part) in zip(("Profiling_traces", "Attack_traces"), data.sets.items(), strict=False):
            group = file.create_group(group_name)
            _write_fields(group, part, byte, (shifts or {}).get(name, np.zeros(len(part))))
            traces = group.create_dataset("traces", part.traces.shape, part.traces.dtype.newbyteorder("="))
            for rows, block in chunks(part.traces):
                traces[rows] = block
                progress(f"Writing {group_name}", rows.stop / len(part))
        if data.attack is None:  # ANSSI's loader expects both groups
            empty = file.create_group("Attack_traces")
            for name, dataset in file["Profiling_traces"].items():
                empty[name] = dataset[:0]


def _unbuffered(path: Path) -> Any:
    """A new file. HDF5 otherwise writes a small array only as it closes it, and crashes if that finds no room."""
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_sieve_buf_size(0)
    access.set_libver_bounds(h5py.h5f.LIBVER_EARLIEST, h5py.h5f.LIBVER_LATEST)  # as h5py.File does, for old readers
    return h5py.File(h5py.h5f.create(os.fsencode(path), fapl=access))


@contextmanager
def _plain_errors(path: Path) -> Iterator[None]:
    """On a full disk, HDF5 fails again as it closes the file, and only its message holds the cause."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        if found := re.search(r"errno = (\d+)", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1])), str(path)) from error
        raise


def is_written_by(writer: str, path: Path) -> bool:
    with h5py.File(path) as file:
        return bool(file.attrs.get(WRITER) == writer)


def _write_fields(group: Any, data: TraceSet, byte: int | None, shifts: Array) -> None:
    fields = {name: values for name, values in data.fields.items() if name != "labels"}
    layout = [(name, np.uint8, values.shape[1:]) for name, values in fields.items()]
    metadata = np.zeros(len(data), [*layout, ("desync", np.uint32, (1,))])
    for name, values in fields.items():
        metadata[name] = values
    metadata["desync"][:, 0] = shifts
    group["metadata"] = metadata
    if byte is not None and data.plaintext is not None and data.key is not None:
        group["labels"] = data.hypotheses(FIRST_ROUND, byte).secret().astype(np.int64)
