"""A download that survives a bad connection: it retries, and goes on from where it stopped, also in a later run."""

import re
import time
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from evelab.core.errors import InputError
from evelab.core.files import check_output, whole_digest
from evelab.core.progress import Progress

PAUSES = (0.5, 1.0, 2.0, 4.0, 8.0)
"""Seconds before each further try. A try that gets further than any before it starts them afresh."""
LONGEST_PAUSE = 300
"""A server that asks for a longer one with Retry-After ends the command."""
TIMEOUT_SECONDS = 60
BLOCK_BYTES = 1 << 16
_PASSING_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class _NotTheFileError(requests.RequestException):
    """An answer that claims success and holds something else, as a maintenance page does."""


def download(url: str, path: Path, size: int | None, sha256: str, progress: Progress) -> None:
    """Until it is whole and verified, the file is NAME.part.

    Args:
        size: in bytes; None takes the server's word for it.
    """
    check_output(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.part")
    for _ in range(2):
        transfer = _Transfer(url, partial, size, progress)
        transfer.complete()
        progress(f"Verifying {path.name}", 0)
        if whole_digest(partial) == sha256:
            partial.replace(path)
            return
        partial.unlink()
        # An earlier answer may be at fault, so only a resumed download gets a second chance from the start.
        if not transfer.was_resumed:
            break
    raise InputError(f"the download of {url} does not have its published checksum; nothing was kept")


class _Transfer:
    """It only ever adds to the partial file, so no answer can take away what has arrived."""

    def __init__(self, url: str, partial: Path, size: int | None, progress: Progress) -> None:
        self._url = url
        self._partial = partial
        self._size = size
        self._progress = progress
        self.was_resumed = partial.exists()

    def complete(self) -> None:
        pauses = list(PAUSES)
        while not self._is_whole():
            before = self._kept()
            asked = 0.0
            try:
                self._receive()
                reason = "it ended early"
            except requests.RequestException as error:
                reason = str(error) if _status(error) is None else f"the server answered {_status(error)}"
                asked = _asked_pause(error.response)
                if _is_final(error):
                    pauses = []
            if self._is_whole():
                return
            if self._kept() > before:
                pauses = list(PAUSES)
            if asked > LONGEST_PAUSE:
                raise self._failure(f"{reason}, and asks for a pause of {asked / 60:,.0f} minutes or more")
            if not pauses:
                raise self._failure(reason)
            if asked:
                self._progress(f"Waiting {asked:.0f} s, as the server asks", 0)
            time.sleep(max(pauses.pop(0), asked))

    def _kept(self) -> int:
        return self._partial.stat().st_size if self._partial.exists() else 0

    def _is_whole(self) -> bool:
        return self._size is not None and self._kept() >= self._size

    def _failure(self, reason: str) -> InputError:
        if self._kept():
            reason += f"; {self._kept():,} bytes are kept in {self._partial}, and the same command resumes"
        return InputError(f"the download of {self._url} failed: {reason}")

    def _receive(self) -> None:
        kept = self._kept()
        self.was_resumed |= kept > 0
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={kept}-"} if kept else {})
        with requests.get(self._url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
            if self._size is None and kept and response.headers.get("Content-Range") == f"bytes */{kept}":
                self._size = kept  # an earlier run was stopped while it verified
                return
            response.raise_for_status()
            position, size = self._checked_span(response)
            for block in response.iter_content(BLOCK_BYTES):
                # Whatever type it is sent as; no file that is fetched starts like markup.
                if position == 0 and block.lstrip().startswith(b"<"):
                    raise _NotTheFileError("the server sent a web page in its place", response=response)
                self._size = size
                # A server that knows no ranges starts again.
                if new := block[max(kept - position, 0) :]:
                    with self._partial.open("ab") as file:
                        file.write(new)
                position += len(block)
                if position > size:  # not the published file, as its checksum will show
                    return
                self._progress(f"Downloading {self._partial.stem}", position / size)

    def _checked_span(self, response: requests.Response) -> tuple[int, int]:
        """Where in the file the answer starts, and the file's size."""

        def refusal(what: str) -> _NotTheFileError:
            return _NotTheFileError(f"the server {what}", response=response)

        if response.headers.get("Content-Type", "").lower().startswith("text/html"):
            raise refusal("sent a web page in its place")
        stated = response.headers.get("Content-Length", "")
        length = int(stated) if stated.isdecimal() else None
        start = 0
        size = self._size if length is None else length
        if response.status_code == HTTPStatus.PARTIAL_CONTENT:
            span = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+|\*)", response.headers.get("Content-Range", ""))
            if not span or int(span[1]) > self._kept() or length not in (None, int(span[2]) + 1 - int(span[1])):
                raise refusal("sent another part than was asked for")
            start = int(span[1])
            size = self._size if span[3] == "*" else int(span[3])
        if size is None:
            raise refusal("does not state the file's size")
        if self._size not in (None, size) or size < max(self._kept(), 1):
            raise refusal(f"offers {size:,} bytes, which cannot be the file with the published checksum")
        return start, size


def _status(error: requests.RequestException) -> int | None:
    """That of an answer which admits to a failure."""
    return None if error.response is None or error.response.ok else error.response.status_code


def _is_final(error: requests.RequestException) -> bool:
    if (status := _status(error)) is None:
        return isinstance(error, ValueError)  # a malformed address
    return status < 500 and status not in _PASSING_STATUSES


def _asked_pause(response: requests.Response | None) -> float:
    """Retry-After holds seconds or a date."""
    if response is not None:
        with suppress(InvalidHeader, ValueError, OverflowError):
            return Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    return 0
