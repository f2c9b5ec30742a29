import hashlib
import io
import shutil
import socket
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from prcnn_jax.core.errors import InputError
from prcnn_jax.data import download
from prcnn_jax.data.dataset import load_dataset
from prcnn_jax.data.download import download_cub


@pytest.fixture
def server(tmp_path, photos, write, monkeypatch):
    """Serves a small archive in CUB's layout; `body` and `status` can be spoiled."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    photos("cub/images/001.Crow/a.jpg")
    write("cub/images.txt", "1 001.Crow/a.jpg")
    write("cub/classes.txt", "1 001.Crow")
    write("cub/image_class_labels.txt", "1 1")
    write("cub/bounding_boxes.txt", "1 5 6 20 30")
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        tar.add(tmp_path / "cub", "CUB_200_2011")
        tar.add(write("attributes.txt", "1 has_bill_shape::curved"), "attributes.txt")
    archive = buffer.getvalue()
    state = SimpleNamespace(archive=archive, body=archive, status=200, folder=tmp_path / "cache")

    state.hang_up = threading.Event()
    state.hang_up.set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(state.status)
            self.send_header("Content-Length", str(len(archive)))
            self.end_headers()
            self.wfile.write(state.body)
            state.hang_up.wait(20)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        state.download = lambda port=http.server_port: download_cub(
            state.folder,
            f"http://127.0.0.1:{port}/CUB_200_2011.tgz?download=1",
            hashlib.sha256(archive).hexdigest(),
            len(archive),
        )
        yield state
        http.shutdown()


def test_the_archive_is_extracted_once(server):
    folder = server.download()
    assert load_dataset(folder).examples[0].boxes == ((5, 6, 25, 36),)
    server.status = 500
    assert server.download() == folder == server.folder / "CUB_200_2011"


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (lambda good: (200, good[: len(good) // 2]), "connection broke"),
        (lambda good: (200, good[:100] + bytes([good[100] ^ 1]) + good[101:]), "wrong checksum"),
        (lambda good: (404, good), "404"),
        (lambda good: (503, good), "503"),
    ],
)
def test_a_failed_download_says_why_leaves_nothing_and_can_be_repeated(server, capfd, spoil, cause):
    server.status, server.body = spoil(server.archive)
    with pytest.raises(InputError, match=f"{cause}.*--data"):
        server.download()
    assert not [path for path in server.folder.iterdir() if path.suffix != ".lock"]
    assert all(line.startswith("Downloading") for line in capfd.readouterr().err.splitlines())
    server.status, server.body = 200, server.archive
    assert (server.download() / "images.txt").exists()


def test_a_download_that_stalls_is_given_up(server, monkeypatch):
    monkeypatch.setattr(download, "_SILENCE_SECONDS", 0.5)
    server.body = server.archive[:100]
    server.hang_up.clear()
    with pytest.raises(InputError, match=r"sent nothing for 0\.5 seconds.*--data"):
        server.download()
    server.hang_up.set()


def test_no_connection(server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="cannot be reached"):
            server.download(closed.getsockname()[1])


def test_too_little_disk(server, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    with pytest.raises(InputError, match="GB free"):
        server.download()
