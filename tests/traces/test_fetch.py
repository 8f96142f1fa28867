import hashlib
import io
import threading
import time
import zipfile
from contextlib import suppress
from dataclasses import replace
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from support import small_device

from evelab.traces import catalogue
from evelab.traces.writing import write_ascad


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A server on loopback with a small stand-in for ANSSI's archive."""
    write_ascad(tmp_path / "source.h5", small_device(shares=1, profiling=1000, attack=300), 2)
    member, packed = (tmp_path / "source.h5").read_bytes(), io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("data/ASCAD.h5", member)
        archive.writestr("ASCAD_data/ASCAD_databases/ATMega8515_raw_traces.h5", member)
    state = SimpleNamespace(body=packed.getvalue(), starts=[], most_bytes=None, chunked=False, ranges=True, status=200)
    download = catalogue.Download("all.zip", "id", len(state.body), hashlib.sha256(state.body).hexdigest())
    entry = catalogue.Entry("a stand-in", download, "data/ASCAD.h5", hashlib.sha256(member).hexdigest())
    monkeypatch.setitem(catalogue.CATALOGUE, "ascad-fixed", entry)
    raw = catalogue.CATALOGUE["ascad-fixed-raw"]
    monkeypatch.setitem(
        catalogue.CATALOGUE, "ascad-fixed-raw", replace(raw, download=download, member_sha256=entry.sha256)
    )
    unsized = catalogue.CATALOGUE["ascad-variable-raw"]
    monkeypatch.setitem(
        catalogue.CATALOGUE, "unsized", replace(unsized, download=replace(unsized.download, sha256=download.sha256))
    )
    state.interruptions = []
    state.pauses = []
    monkeypatch.setattr("evelab.traces.downloading.time", SimpleNamespace(sleep=state.pauses.append))
    monkeypatch.setattr("evelab.traces.downloading.PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if state.ranges else 0
            state.starts.append(start)
            body, self.close_connection = state.body[start:], True
            if state.interruptions:
                return self.answer(*state.interruptions.pop(0))
            if not body:
                return self.answer(416, {"Content-Range": f"bytes */{len(state.body)}"}, b"")
            self.send_response(206 if start and state.status == 200 else state.status)
            if start:
                self.send_header("Content-Range", f"bytes {start}-{len(state.body) - 1}/{len(state.body)}")
            if state.chunked:
                self.send_header("Transfer-Encoding", "chunked")
                pieces = [body[first : first + 500] for first in range(0, len(body), 500)]
                body = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in [*pieces, b""])
            else:
                self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(body[: state.most_bytes])

        def answer(self, status, headers, body):
            """Without a Content-Length, the body ends with the connection."""
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        state.options = ["fetch", "ascad-fixed", "--mirror", f"http://127.0.0.1:{server.server_port}"]
        yield state
        server.shutdown()


def test_a_set_is_fetched_once_and_then_works_by_name(cli, mirror, tmp_path):
    assert "evelab fetch ascad-fixed" in cli.error("info", "ascad-fixed")
    assert " MB" in cli.run(*mirror.options).stderr
    cli(*mirror.options)
    assert mirror.starts == [0]
    assert sorted(file.name for file in (tmp_path / "cache").iterdir()) == ["ASCAD.h5", "all.zip"]
    assert cli("evaluate", "ascad-fixed", "--runs", 10)["verdict"] == "leaks"
    assert [file["name"] for file in cli("fetch")["files"] if file["cached"]] == ["ascad-fixed"]


@pytest.mark.parametrize("damage", [lambda body: body[::-1], lambda body: body * 2])
def test_a_corrupt_download_keeps_nothing_and_can_be_repeated(cli, mirror, tmp_path, damage):
    sound, mirror.body = mirror.body, damage(mirror.body)
    assert "checksum" in cli.error(*mirror.options)
    assert not list((tmp_path / "cache").iterdir())
    mirror.body = sound
    assert cli(*mirror.options)["files"]["ascad-fixed"].endswith("ASCAD.h5")


@pytest.mark.parametrize("chunked", [False, True])
def test_a_connection_that_keeps_breaking_goes_on_from_where_it_broke(cli, mirror, chunked):
    mirror.most_bytes, mirror.chunked = 70_000, chunked
    cli(*mirror.options)
    assert len(mirror.starts) > 4
    assert mirror.starts == sorted(set(mirror.starts))


@pytest.mark.parametrize(("ranges", "kept"), [(True, "sound"), (False, "sound"), (True, "corrupt")])
def test_a_later_run_resumes(cli, mirror, tmp_path, ranges, kept):
    mirror.most_bytes, mirror.ranges = 70_000, False
    assert "the same command resumes" in cli.error(*mirror.options)
    if kept == "corrupt":
        (tmp_path / "cache/all.zip.part").write_bytes(bytes(999))
    mirror.most_bytes, mirror.ranges, mirror.starts = None, ranges, []
    cli(*mirror.options)
    assert (mirror.starts[0] > 0, len(mirror.starts)) == (ranges, 1 if kept == "sound" else 2)
    assert sorted(file.name for file in (tmp_path / "cache").iterdir()) == ["ASCAD.h5", "all.zip"]


@pytest.mark.parametrize(("status", "tries"), [(503, 3), (404, 1)])
def test_only_a_passing_fault_is_tried_again(cli, mirror, status, tries):
    mirror.status = status
    assert str(status) in cli.error(*mirror.options)
    assert len(mirror.starts) == tries


def test_the_raw_traces_come_from_the_same_download(cli, mirror):
    cli(*mirror.options, "ascad-fixed-raw")
    assert mirror.starts == [0]
    assert cli("info", "ascad-fixed-raw")["sets"][0]["traces"] == 1000


def test_a_damaged_cache_is_mended(cli, mirror, tmp_path):
    cli(*mirror.options)
    (tmp_path / "cache/ASCAD.h5").write_bytes(b"rot")
    cli(*mirror.options)
    assert cli("info", "ascad-fixed")["sets"][0]["traces"] == 1000


def begun(mirror, path, count=1000):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(mirror.body[:count])
    return path


@pytest.mark.parametrize("name", ["ascad-fixed", "unsized"])
@pytest.mark.parametrize(
    "answer",
    [
        (200, {"Content-Type": "text/html"}, b"Back soon" * 200),
        (200, {}, b"<html>Back soon</html>" * 200),
        (200, {"Content-Length": 9}, b"Back soon"),
        (206, {}, b"Back soon"),
        (206, {"Content-Range": "bytes 2000-2008/{size}"}, b"Back soon"),
        (206, {"Content-Range": "bytes 1000-1008/900"}, b"Back soon"),
        (206, {"Content-Range": "bytes 1000-1999/{size}", "Content-Length": 9}, b"Back soon"),
    ],
)
def test_an_answer_that_is_not_the_file_changes_nothing(cli, mirror, tmp_path, name, answer):
    partial = begun(mirror, tmp_path / f"cache/{catalogue.CATALOGUE[name].download.file}.part")
    status, headers, body = answer
    headers = {header: str(value).format(size=len(mirror.body)) for header, value in headers.items()}
    mirror.interruptions = [(status, headers, body)] * 4
    command = ["fetch", name, *mirror.options[2:]]
    assert "1,000 bytes are kept" in cli.error(*command)
    assert partial.read_bytes() == mirror.body[:1000]
    cli(*command)
    assert mirror.starts == [1000] * 5


def test_a_first_answer_that_passed_for_the_start_of_the_file_costs_only_a_second_try(cli, mirror):
    mirror.interruptions = [(200, {}, b"Down for maintenance")]
    cli(*mirror.options)
    assert mirror.starts == [0, 20, 0]


def test_a_part_of_a_file_of_another_size_is_not_added(cli, mirror, tmp_path):
    partial = begun(mirror, tmp_path / "cache/all.zip.part")
    mirror.body *= 2
    assert f"offers {len(mirror.body):,} bytes" in cli.error(*mirror.options)
    assert partial.stat().st_size == 1000


@pytest.mark.parametrize("count", [0, None])
def test_a_file_of_unpublished_size_is_fetched_and_one_that_was_whole_is_verified(cli, mirror, tmp_path, count):
    begun(mirror, tmp_path / "cache/ascad-variable-raw.h5.part", count)
    cli("fetch", "unsized", *mirror.options[2:])
    assert (tmp_path / "cache/ascad-variable-raw.h5").read_bytes() == mirror.body
    assert len(mirror.starts) == 1


def test_the_pause_that_a_server_asks_for_is_kept_up_to_a_limit(cli, mirror):
    mirror.interruptions = [(503, {"Retry-After": 3600}, b"")]
    assert "60 minutes" in cli.error(*mirror.options)
    assert not mirror.pauses
    mirror.interruptions = [(429, {"Retry-After": after}, b"") for after in (7, formatdate(time.time() + 100))]
    cli(*mirror.options)
    assert mirror.pauses == [7, pytest.approx(100, abs=20)]
