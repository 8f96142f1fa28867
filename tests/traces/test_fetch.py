import hashlib
import io
import threading
import zipfile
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
        archive.writestr("data/unwanted.h5", b"raw traces")
    state = SimpleNamespace(body=packed.getvalue(), requests=0)
    download = catalogue.Download("all.zip", "id", len(state.body), hashlib.sha256(state.body).hexdigest())
    entry = catalogue.Entry("a stand-in", download, "data/ASCAD.h5", hashlib.sha256(member).hexdigest())
    monkeypatch.setitem(catalogue.CATALOGUE, "ascad-fixed", entry)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            self.send_response(200)
            self.send_header("Content-Length", str(download.size))
            self.end_headers()
            self.wfile.write(state.body)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        state.options = ["fetch", "ascad-fixed", "--mirror", f"http://127.0.0.1:{server.server_port}"]
        yield state
        server.shutdown()


def test_a_set_is_fetched_once_and_then_works_by_name(cli, mirror, tmp_path):
    assert "evelab fetch ascad-fixed" in cli.error("info", "ascad-fixed")
    assert " MB" in cli.run(*mirror.options).stderr
    cli(*mirror.options)
    assert mirror.requests == 1
    assert sorted(file.name for file in (tmp_path / "cache").iterdir()) == ["ASCAD.h5", "all.zip"]
    assert cli("evaluate", "ascad-fixed", "--runs", 10)["verdict"] == "leaks"
    assert [file["name"] for file in cli("fetch")["files"] if file["cached"]] == ["ascad-fixed"]


@pytest.mark.parametrize(
    ("damage", "reason"), [(lambda body: body[::-1], "checksum"), (lambda body: body[:5000], "failed")]
)
def test_a_corrupt_or_interrupted_download_keeps_nothing_and_can_be_repeated(cli, mirror, tmp_path, damage, reason):
    sound, mirror.body = mirror.body, damage(mirror.body)
    assert reason in cli.error(*mirror.options)
    assert not list((tmp_path / "cache").iterdir())
    mirror.body = sound
    assert cli(*mirror.options)["files"]["ascad-fixed"].endswith("ASCAD.h5")


def test_a_damaged_cache_is_mended(cli, mirror, tmp_path):
    cli(*mirror.options)
    (tmp_path / "cache/ASCAD.h5").write_bytes(b"rot")
    cli(*mirror.options)
    assert cli("info", "ascad-fixed")["sets"][0]["traces"] == 1000
