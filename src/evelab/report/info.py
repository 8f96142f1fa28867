"""The summaries of `info` and `fetch`."""

from dataclasses import asdict

from evelab.jobs.info import Info, SetInfo
from evelab.report.document import Document, Table
from evelab.traces.catalogue import CATALOGUE, cache_folder, is_cached


def info_document(info: Info) -> Document:
    described = [_facts(own) for own in info.sets]
    rows = [
        [name, *(facts[name] for facts in described)]
        for name in described[0]
        if any(facts[name] for facts in described)
    ]
    data = {"dataset": info.dataset, "sets": [asdict(own) for own in info.sets]}
    notes = [*info.notes, *(f"The samples could not be checked: {own.problem}." for own in info.sets if own.problem)]
    return Document(
        info.dataset, "", info.dataset, data, [Table("Sets", ["", *(own.name for own in info.sets)], rows)], notes=notes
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


def _facts(own: SetInfo) -> dict[str, str]:
    def said(value: int | None) -> str:
        return "" if value is None else ("yes" if value else "no") if isinstance(value, bool) else f"{value:,}"

    return {
        "traces × samples": f"{own.traces:,} × {own.samples:,}",
        "sample type": own.dtype,
        "fields": ", ".join(own.fields) or "none",
        "key": own.key,
        "labels match byte": said(own.labelled_byte),
        "ciphertexts match AES": said(own.ciphertexts_match),
        "blank rows": said(own.blank_rows),
        "duplicate rows": said(own.duplicate_rows),
        "infinite samples": said(own.infinite_samples),
        "clipped samples": ""
        if own.clipped_share is None
        else f"{own.clipped_share:.2%}"
        if own.clipped_share
        else "none seen",
        "looks misaligned": said(own.misaligned),
    }
