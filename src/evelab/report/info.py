"""The summaries of `info` and `fetch`."""

from dataclasses import asdict

from evelab.jobs.info import Info, SetInfo
from evelab.report.document import Document, Table
from evelab.traces.catalogue import CATALOGUE, cache_folder, is_cached
from evelab.traces.timing import with_prefix


def info_document(info: Info) -> Document:
    described = [_facts(part) for part in info.sets]
    rows = [
        [name, *(facts[name] for facts in described)]
        for name in described[0]
        if any(facts[name] for facts in described)
    ]
    data = {"dataset": info.dataset, "sets": [asdict(part) for part in info.sets], "timing": asdict(info.timing)}
    notes = [*info.notes, *(f"The samples could not be checked: {part.problem}." for part in info.sets if part.problem)]
    rates = {"The sampling rate": info.timing.sampling_rate, "The clock": info.timing.clock}
    notes += [f"{name} is {with_prefix(rate, 'Hz')}." for name, rate in rates.items() if rate]
    if info.timing.samples_per_cycle:
        notes.append(f"A clock cycle takes {info.timing.samples_per_cycle:.6g} samples.")
    return Document(
        info.dataset,
        "",
        info.dataset,
        data,
        [Table("Sets", ["", *(part.name for part in info.sets)], rows)],
        notes=notes,
    )


def catalogue_document() -> Document:
    files = [
        {
            "name": name,
            "description": entry.description,
            "download_bytes": entry.download.size,
            "cached": is_cached(entry),
        }
        for name, entry in CATALOGUE.items()
    ]
    rows = [
        [name, entry.description, f"{entry.download.size / 1e6:,.0f} MB", "yes" if is_cached(entry) else "no"]
        for name, entry in CATALOGUE.items()
    ]
    table = Table("Public files", ["name", "what it is", "download", "cached"], rows)
    notes = [f"The cache is {cache_folder()}. The fixed-key sets and the models share one download."]
    return Document("Public files", "", "ANSSI's ASCAD files:", {"files": files}, [table], notes=notes)


def _facts(part: SetInfo) -> dict[str, str]:
    def said(value: int | None) -> str:
        return "" if value is None else ("yes" if value else "no") if isinstance(value, bool) else f"{value:,}"

    return {
        "traces × samples": f"{part.traces:,} × {part.samples:,}",
        "sample type": part.dtype,
        "fields": ", ".join(part.fields) or "none",
        "key": part.key,
        "labels match byte": said(part.labelled_byte),
        "texts fit the key": said(part.ciphertexts_match),
        "algorithm": part.algorithm or "",
        "rows that do not fit": said(part.mismatched_rows or None),
        "blank rows": said(part.blank_rows),
        "duplicate rows": said(part.duplicate_rows),
        "infinite samples": said(part.infinite_samples),
        "clipped samples": ""
        if part.clipped_share is None
        else f"{part.clipped_share:.2%}"
        if part.clipped_share
        else "none seen",
        "looks misaligned": said(part.misaligned),
    }
