import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from torchvision import datasets

from sequoia_like import UserError
from tests.support.data import images, loaded, write_idx_folder


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A server on loopback that stands in for KMNIST's, and hangs up on the files in `cut`."""
    files = write_idx_folder(tmp_path / "served", images(), zipped=True)

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.content = (files / self.path[1:]).read_bytes()
            self.send_response(200)
            self.send_header("Content-Length", str(len(self.content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            server.fetched += [self.path[1:]] * (server.fetched[-1:] != [self.path[1:]])
            self.wfile.write(self.content[:20] if self.path[1:] in server.cut else self.content)

        def log_message(self, *arguments):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.cut, server.fetched = [], []
    sums = [
        (name, hashlib.md5((files / name).read_bytes()).hexdigest())
        for name, _ in datasets.KMNIST.resources
    ]
    monkeypatch.setattr(datasets.KMNIST, "resources", sums)
    monkeypatch.setattr(datasets.KMNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_an_interrupted_download_leaves_only_whole_files_and_goes_on_from_there(
    mirror, tmp_path, capsys
):
    mirror.cut = ["t10k-images-idx3-ubyte.gz"]
    with pytest.raises(UserError, match=r"Put train-images-idx3-ubyte\.gz.* in .*KMNIST/raw"):
        loaded("kmnist", tmp_path)
    assert sorted(path.name[:7] for path in (tmp_path / "KMNIST/raw").iterdir()) == [
        "train-i",
        "train-l",
    ]
    mirror.cut, mirror.fetched = [], []
    assert np.array_equal(loaded("kmnist", tmp_path).test.x, images()[2])
    assert [name[:6] for name in mirror.fetched] == [
        "t10k-i",
        "t10k-l",
    ] and "100" in capsys.readouterr().err


def test_a_file_that_was_cut_short_is_fetched_again(mirror, tmp_path):
    loaded("kmnist", tmp_path)
    path = tmp_path / "KMNIST/raw/train-labels-idx1-ubyte.gz"
    path.write_bytes(path.read_bytes()[:-5])
    assert np.array_equal(loaded("kmnist", tmp_path).train.y, images()[1]) and mirror.fetched[
        4:
    ] == [path.name]


def test_data_that_is_there_is_only_read(mirror, tmp_path):
    """Root may write anywhere, so the test looks for writes and does not rely on permissions."""
    write_idx_folder(tmp_path / "data/KMNIST/raw", images(), zipped=True)

    def listing():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "data").rglob("*")}

    before = listing()
    assert len(loaded("kmnist", tmp_path / "data").train.y) == 48
    assert listing() == before and not mirror.fetched
