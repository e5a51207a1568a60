import http.server
import io
import tarfile
import threading

import numpy as np
import pytest
from PIL import Image

from graphprompt.data import Dataset, Examples


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHPROMPT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))


@pytest.fixture
def write_images():
    """Writes a flat grey image for each name; the i-th has the value 10 i."""

    def write(root, *names, size=(12, 10)):
        for index, name in enumerate(names):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", size, (10 * index % 256,) * 3).save(root / name, "PNG")
        return root

    return write


@pytest.fixture
def make_dataset():
    """A data set of 1×1 images with the given labels."""

    def examples(labels):
        images = np.zeros((len(labels), 1, 1, 3), np.uint8)
        return Examples(images, labels, [str(index) for index in range(len(labels))])

    def make(labels, name="folder", test=None, **fields):
        classes = [f"c{label}" for label in range(max(labels) + 1)]
        test = None if test is None else examples(test)
        return Dataset(name, classes, examples(labels), test, **fields)

    return make


@pytest.fixture
def cifar10():
    """A stand-in for the binary CIFAR-10: (files, images, labels), 20 + 4 images."""
    rng = np.random.default_rng(0)
    images, labels = rng.integers(0, 256, (24, 32, 32, 3), np.uint8), rng.permutation(24) % 10
    rows = np.column_stack([labels, images.transpose(0, 3, 1, 2).reshape(24, -1)]).astype(np.uint8)
    batches = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]
    files = {name: part.tobytes() for name, part in zip(batches, np.split(rows, 6), strict=True)}
    return files | {"batches.meta.txt": "\n".join("abcdefghij").encode()}, images, labels


@pytest.fixture
def cifar10_archive(cifar10):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in cifar10[0].items():
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture
def server(cifar10_archive, monkeypatch):
    """Serves `body` on loopback with `status`, announcing the whole archive's length."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests += 1
            self.send_response(served.status)
            self.send_header("Content-Length", str(len(cifar10_archive)))
            self.end_headers()
            self.wfile.write(served.body)

        def log_message(self, *args):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.body, served.status, served.requests = cifar10_archive, 200, 0
        served.url = f"http://127.0.0.1:{served.server_port}/cifar-10-binary.tar.gz"
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()
