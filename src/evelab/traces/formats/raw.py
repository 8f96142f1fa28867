"""Samples without a header."""

from pathlib import Path

from evelab.core.errors import InputError
from evelab.traces.formats.contents import Contents, RawSet, ReadOptions
from evelab.traces.formats.locations import columns_within
from evelab.traces.formats.mapped import MappedRows


def read_raw(path: Path, options: ReadOptions) -> Contents:
    """Without a number of samples, the file is one trace."""
    size = path.stat().st_size
    dtype = options.sample_type
    samples = options.samples or max(size // dtype.itemsize, 1)
    traces, spare = divmod(size, samples * dtype.itemsize)
    if spare:
        raise InputError(
            f"{path} has {size:,} bytes, which is no whole number of traces of {samples:,} {dtype.name} samples; "
            "check --dtype and --samples"
        )
    matrix = columns_within(MappedRows(path, 0, (traces, samples), dtype), options.columns, path)
    return Contents([RawSet(matrix, origins={"traces": path.name})])
