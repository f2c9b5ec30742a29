import hashlib
import http.server
import io
import threading

import numpy as np
import pytest
import torch
import torchvision

from prcnn_jax.core.config import Config
from prcnn_jax.core.errors import InputError
from prcnn_jax.core.progress import Progress
from prcnn_jax.nets import load
from prcnn_jax.nets.download import RemoteFile


@pytest.fixture(scope="module")
def saved():
    with torch.device("meta"):
        features = torchvision.models.alexnet().features
    weights = {k: torch.rand(v.shape) for k, v in features.state_dict(prefix="features.").items()}
    file = io.BytesIO()
    torch.save(weights, file)
    return weights, file.getvalue()


@pytest.fixture
def server(saved, tmp_path, monkeypatch):
    content = saved[1]

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests += 1
            self.send_response(self.server.status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(self.server.body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.body, server.requests = 200, content, 0
        url = f"http://127.0.0.1:{server.server_port}/alexnet.pth"
        remote = RemoteFile(url, len(content), hashlib.sha256(content).hexdigest())
        monkeypatch.setattr(load, "IMAGENET_ALEXNET", remote)
        monkeypatch.setenv("PRCNN_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def default_backbone():
    return load.load_backbone(Config().set(["features.layer=pool5"]), Progress(quiet=True))


def test_downloads_once_and_again_if_the_copy_is_damaged(server, saved, tmp_path):
    default_backbone()
    bias = default_backbone().export()[1]["conv5.bias"]
    np.testing.assert_array_equal(bias, saved[0]["features.10.bias"])
    assert server.requests == 1
    (tmp_path / "weights" / "alexnet.pth").write_bytes(saved[1][:-1])
    default_backbone()
    assert server.requests == 2


@pytest.mark.parametrize(
    ("status", "damage", "cause"),
    [
        (200, lambda content: content[:5000], "5,000 bytes came"),
        (200, lambda content: content[:-1] + b"!", "checksum"),
        (404, lambda content: b"", "404"),
    ],
)
def test_a_failed_download_leaves_nothing(server, saved, tmp_path, status, damage, cause):
    server.status, server.body = status, damage(saved[1])
    with pytest.raises(InputError, match=f"{cause}.*--weights"):
        default_backbone()
    assert not list((tmp_path / "weights").iterdir())
    server.status, server.body = 200, saved[1]
    default_backbone()
