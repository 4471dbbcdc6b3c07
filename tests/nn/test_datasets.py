import functools
import gzip
import hashlib
import http.server
import threading

import numpy as np
import pytest
from mnist_networks import MNIST_FOLDER, needs_mnist

from tinsmith.errors import DownloadError, InputError
from tinsmith.nn import datasets

IMAGES, LABELS = np.arange(3 * 28 * 28).astype(np.uint8).reshape(3, 28, 28), np.array([7, 0, 9], np.uint8)


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


FILES = {name: idx(IMAGES if "images" in name else LABELS) for name in datasets.SHA256}


def assert_is_the_sample(arrays):
    for array, expected in zip(arrays, [IMAGES[:, None], LABELS.astype(np.int64)] * 2, strict=True):
        np.testing.assert_array_equal(array, expected, strict=True)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder behind the second of two local mirrors. The first has nothing."""
    (folder := tmp_path / "second").mkdir()
    for name, content in FILES.items():
        (folder / f"{name}.gz").write_bytes(packed := gzip.compress(content))
        monkeypatch.setitem(datasets.SHA256, name, hashlib.sha256(packed).hexdigest())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        mirrors = [f"http://127.0.0.1:{server.server_port}/{mirror}/" for mirror in ("first", "second")]
        monkeypatch.setattr(datasets, "MIRRORS", mirrors)
        monkeypatch.setenv("TINSMITH_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def test_a_download_is_cached_and_a_damaged_copy_replaced(served, tmp_path, monkeypatch):
    assert_is_the_sample(datasets.mnist())
    (tmp_path / "cache" / "mnist" / "t10k-labels-idx1-ubyte.gz").write_bytes(b"damaged")
    assert_is_the_sample(datasets.mnist())
    monkeypatch.setattr(datasets, "MIRRORS", [])
    assert_is_the_sample(datasets.mnist())


def test_a_wrong_download_is_refused_and_not_kept(served, tmp_path):
    (served / "train-images-idx3-ubyte.gz").write_bytes(b"<html>Sign in</html>")
    with pytest.raises(DownloadError, match=r"404.*wrong checksum.*Name a folder"):
        datasets.mnist()
    assert not (tmp_path / "cache").exists()


def test_a_folder_of_unpacked_files(tmp_path):
    for name, content in FILES.items():
        (tmp_path / (name.replace("-idx", ".idx") if "train" in name else name)).write_bytes(content)
    assert_is_the_sample(datasets.mnist(tmp_path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "holds neither t10k-labels"),
        (gzip.compress(idx(LABELS))[:-9], "Cannot read"),
        (gzip.compress(idx(LABELS)[:-1]), "cut off"),
        (gzip.compress(idx(IMAGES)), "not an idx file of labels"),
        (gzip.compress(idx(LABELS[:2])), "3 images, but .* 2 labels"),
    ],
    ids=["missing", "cut archive", "cut content", "swapped", "too few"],
)
def test_a_faulty_folder(tmp_path, content, message):
    for name in list(FILES)[:3]:
        (tmp_path / name).write_bytes(FILES[name])
    if content is not None:
        (tmp_path / "t10k-labels-idx1-ubyte.gz").write_bytes(content)
    with pytest.raises(InputError, match=message):
        datasets.mnist(tmp_path)


@needs_mnist
def test_the_published_files_have_the_pinned_checksums():
    for name, checksum in datasets.SHA256.items():
        assert hashlib.sha256((MNIST_FOLDER / f"{name}.gz").read_bytes()).hexdigest() == checksum
    shapes = [array.shape for array in datasets.mnist(MNIST_FOLDER)]
    assert shapes == [(60000, 1, 28, 28), (60000,), (10000, 1, 28, 28), (10000,)]
