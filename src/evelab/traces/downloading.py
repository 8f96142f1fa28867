"""A download that survives a bad connection: it retries, and goes on from where it stopped, also in a later run."""

import time
from http import HTTPStatus
from pathlib import Path

import requests

from evelab.core.errors import InputError
from evelab.core.files import check_output, whole_digest
from evelab.core.progress import Progress

PAUSES = (0.5, 1.0, 2.0, 4.0, 8.0)
"""Seconds before each further try. A try that gets further than any before it starts them afresh."""
TIMEOUT_SECONDS = 60
BLOCK_BYTES = 1 << 16
_PASSING_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def download(url: str, path: Path, size: int, sha256: str, progress: Progress) -> None:
    """Until it is whole and verified, the file is NAME.part."""
    check_output(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.part")
    # What an earlier run left may be at fault, so a resumed download gets a second chance from the start.
    for _ in range(2 if partial.exists() else 1):
        _complete(url, partial, size, progress)
        progress(f"Verifying {path.name}", 0)
        if whole_digest(partial) == sha256:
            partial.replace(path)
            return
        partial.unlink()
    raise InputError(f"the download of {url} does not have its published checksum; nothing was kept")


def _length(partial: Path) -> int:
    return partial.stat().st_size if partial.exists() else 0


def _complete(url: str, partial: Path, size: int, progress: Progress) -> None:
    pauses = list(PAUSES)
    furthest = _length(partial)
    while _length(partial) < size:
        try:
            _receive(url, partial, size, progress)
            reason = "it ended early"
        except requests.RequestException as error:
            reason = str(error) if error.response is None else f"the server answered {error.response.status_code}"
            if _is_final(error):
                pauses = []
        if _length(partial) >= size:
            return
        if _length(partial) > furthest:
            pauses = list(PAUSES)
            furthest = _length(partial)
        if not pauses:
            kept = f"; {furthest:,} bytes are kept, and the same command resumes" if _length(partial) else ""
            raise InputError(f"the download of {url} failed: {reason}{kept}")
        time.sleep(pauses.pop(0))


def _is_final(error: requests.RequestException) -> bool:
    if error.response is None:
        return isinstance(error, ValueError)  # a malformed address
    return error.response.status_code < 500 and error.response.status_code not in _PASSING_STATUSES


def _receive(url: str, partial: Path, size: int, progress: Progress) -> None:
    received = _length(partial)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={received}-"} if received else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if received and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            partial.unlink()
            return
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:  # the server starts again
            received = 0
        with partial.open("ab" if received else "wb") as file:
            for block in response.iter_content(BLOCK_BYTES):
                received += file.write(block)
                if received > size:  # not the published file, as its checksum will show
                    return
                progress(f"Downloading {partial.stem}", received / size)
