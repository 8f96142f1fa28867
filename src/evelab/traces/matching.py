"""Pairing each trace with its row of every field, or saying rightly why that cannot be done."""

import numpy as np

from evelab.core.arrays import Array
from evelab.core.errors import InputError
from evelab.core.views import select_rows
from evelab.traces.dataset import GUESSED_FIELDS, MOST_FIELD_BYTES, TraceSet, is_order
from evelab.traces.formats.contents import Field, RawSet, ReadOptions
from evelab.traces.formats.orientation import by_trace, one_trace_a_row
from evelab.traces.formats.series import Number, Numbering
from evelab.traces.formats.uneven import Shortened
from evelab.traces.formats.wide_fields import could_be_too_wide, wide_parts, with_wide_fields

AES_KEY_BYTES = (16, 24, 32)
MOST_TABLE_ROWS = 256


def matched(stored: RawSet, options: ReadOptions, notes: list[str]) -> TraceSet:
    raw = with_wide_fields(one_trace_a_row(stored, options, notes), options, notes)
    fields = {}
    complete = np.ones(len(raw.traces), bool)
    for role, field in raw.fields.items():
        try:
            values, known = _from_parts(field, role, raw) if isinstance(field, dict) else (field, None)
            if known is None:
                fields[role] = _rows_for(values, role, raw, options, notes)
            elif known.all() or (role in ("plaintext", "ciphertext") and known.mean() >= 0.5):
                fields[role] = values
                complete = complete & known
            else:
                notes.append(f"Did not take the {role}, which only {known.sum():,} of the {len(known):,} traces have.")
        except InputError:
            if role in options.given or not (role in GUESSED_FIELDS or _is_small_table(field, role, raw)):
                raise
            if role not in GUESSED_FIELDS:
                notes.append(f"Did not take {raw.origins[role]} as the {role}: it has no row for each trace.")
    if "labels" in fields and (fields["labels"].shape[1] != 1 or not np.isin(fields["labels"], range(256)).all()):
        del fields["labels"]
    if "permutation" in fields.keys() - options.given and not is_order(fields["permutation"]):
        del fields["permutation"]
    if not complete.all():
        notes.append(f"Left out {(~complete).sum():,} of the traces, for whose numbers there is no text.")
    rows = np.flatnonzero(complete[: options.first])
    fields = {role: values if _is_one_key(values, role) else values[rows] for role, values in fields.items()}
    return TraceSet(select_rows(raw.traces, slice(options.first) if complete.all() else rows), **fields)


def _is_one_key(values: Array, role: str) -> bool:
    return role == "key" and len(values) == 1


def _is_small_table(field: Field, role: str, raw: RawSet) -> bool:
    """Such as the 16 masks that take turns. Too few keys, or too few rows of the only text, are rather a flaw."""
    if isinstance(field, dict) or role == "key":
        return False
    if role != "masks" and not {"plaintext", "ciphertext"} <= raw.fields.keys():
        return False
    return len(by_trace(field, role, len(raw.traces))) <= min(MOST_TABLE_ROWS, len(raw.traces) / 2)


def require_fitting_key(data: TraceSet) -> None:
    fields = data.fields
    key = fields.get("key")
    block = fields.get("plaintext", fields.get("ciphertext"))
    if key is not None and block is not None and block.shape[1] == 16 and key.shape[1] not in (1, *AES_KEY_BYTES):
        raise InputError(f"the key has {key.shape[1]} bytes, and one for blocks of 16 bytes must have 16, 24 or 32")


def _rows_for(stored: Array, role: str, raw: RawSet, options: ReadOptions, notes: list[str]) -> Array:
    """One table's rows in the order of the traces. With --first, they may be more or fewer than those."""
    traces = len(raw.traces)
    numbering = raw.numbering
    values = stored.reshape(1, -1) if role == "key" and raw.one_key else by_trace(stored, role, traces)
    if _is_one_key(values, role):
        return values
    if numbering is not None and not numbering.ordered:
        raise InputError(f"the files of the traces have no numbers, so nothing says which row of the {role} is whose")
    if numbering is None or options.numbered_from is None:
        mismatch = f"the {role} has {len(values):,} rows, but there are {traces:,} traces"
        if len(values) == traces:
            return values
        if could_be_too_wide(stored, role, traces):
            mismatch += f", and one {role} may have at most {MOST_FIELD_BYTES:,} bytes"
        if values.shape[1] == 1 and len(values) % 8 == 0 and len(values) > 4 * traces > 4 and options.first is None:
            raise InputError(f"{mismatch}; if these are the bytes of its blocks, save one block a row")
        if options.traces_in is None and options.first is None and _fits_the_columns(len(values), raw):
            raise InputError(f"{mismatch}; if each column is a trace, say --traces-in columns")
        if numbering is None or _may_take_first(numbering, options):
            if options.first is None or options.first > min(len(values), traces):
                raise InputError(f"{mismatch}; {_cure(values, role, raw)}")
            return values
    rows = numbering.rows_in(len(values), role, options.numbered_from)
    notes.append(f"Took the rows of the {role} by the numbers of the traces: {len(rows):,} of {len(values):,}.")
    return values[rows]


def _fits_the_columns(rows: int, raw: RawSet) -> bool:
    parts = len(raw.numbering.counts) if raw.numbering else 1
    longest = raw.traces.lengths.max() if parts > 1 and isinstance(raw.traces, Shortened) else raw.traces.shape[1]
    return bool(len(raw.traces) > parts and parts * raw.traces.shape[1] <= rows <= parts * longest)


def _may_take_first(numbering: Numbering, options: ReadOptions) -> bool:
    """Names without a counter show no gaps, so there the user's word counts."""
    return numbering.unbroken or (numbering.counters is None and options.first is not None)


def _cure(values: Array, role: str, raw: RawSet) -> str:
    traces = len(raw.traces)
    if role == "key" and len(values) < traces / 2:
        return "give one key, or one for each trace"
    if traces == 1:
        return "the samples were read as one trace; save them as a matrix, or for bare samples say --samples"
    if isinstance(raw.traces, Shortened) and raw.numbering is None:
        return f"{raw.traces.in_words()}, so look for a stray or a broken row"
    cure = f"if their first rows belong together, say --first {min(len(values), traces)}"
    if traces - len(values) == 1:
        cure = f"its first row may have passed for a title or a comment; only {cure}"
    counters = raw.numbering and raw.numbering.counters
    if counters and counters[0] == 1 and len(values) > traces:
        cure += "; if a file numbered 0 is missing, say --numbered-from 0"
    return cure


def _from_parts(tables: dict[Number, Array], role: str, raw: RawSet) -> tuple[Array, Array | None]:
    """A field from numbered parts, and which traces have it; None where the parts make one table of any length."""
    counts = raw.numbering.counts if raw.numbering else {}
    shaped = {number: by_trace(table, role, counts.get(number) or 1) for number, table in tables.items() if table.size}
    fitting = [len(table) == counts.get(number, 1) or _is_one_key(table, role) for number, table in shaped.items()]
    if not any(fitting) and sum(map(len, shaped.values())) != len(raw.traces):
        shaped = wide_parts(tables, role, raw) or shaped
    if len(widths := {table.shape[1] for table in shaped.values()}) != 1:
        raise InputError(f"the parts of the {role} ({raw.origins[role]}) have {sorted(widths)} bytes a row")
    wrong = [
        number
        for number, table in shaped.items()
        if counts.get(number) and len(table) != counts[number] and not _is_one_key(table, role)
    ]
    if not counts or (wrong and shaped.keys() != counts.keys()):  # cut up in another way than the traces
        if not Numbering({number: len(table) for number, table in shaped.items()}).unbroken:
            total = sum(map(len, shaped.values()))
            if total != len(raw.traces):
                raise InputError(
                    f"the {role} has {total:,} rows for {len(raw.traces):,} traces, and lacks some numbers"
                )
        return np.concatenate(list(shaped.values())), None
    if wrong:
        rows = len(shaped[wrong[0]])
        message = f"part {_spelled(wrong[0])} has {counts[wrong[0]]:,} traces, but its {role} {rows:,} rows"
        if rows == raw.traces.shape[1]:
            message += "; if each column is a trace, say --traces-in columns"
        raise InputError(message)
    _require_same_numbers(list(counts), list(shaped), role)
    (width,) = widths
    values = np.concatenate(
        [np.broadcast_to(shaped.get(number, 0), (count, width)) for number, count in counts.items() if count]
    )
    return values, np.repeat([number in shaped for number in counts], list(counts.values()))


def _require_same_numbers(traces: list[Number], field: list[Number], role: str) -> None:
    """0 to 99 beside 1 to 100 may be two ways to count, or two lost files."""
    shifted = len(traces) == len(field) and traces[0] != field[0] and traces[-1] != field[-1]
    if shifted or not set(traces) & set(field):
        raise InputError(
            f"the traces are numbered from {_spelled(traces[0])} to {_spelled(traces[-1])}, and the {role} from "
            f"{_spelled(field[0])} to {_spelled(field[-1])}; give the files that belong together the same number"
        )


def _spelled(number: Number) -> str:
    return "-".join(map(str, number))
