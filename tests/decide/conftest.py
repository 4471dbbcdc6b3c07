import pytest
from tiny_encoder import write_folder

from tinsmith.decide import Decider
from tinsmith.errors import DownloadError


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    pytest.importorskip("tokenizers", reason="needs the text extra")
    return write_folder(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="session")
def tiny(folder):
    return Decider(folder, buckets="L16_H2_K4,L32_H4_K8")


@pytest.fixture(scope="session")
def tiny_package(tiny, tmp_path_factory):
    tiny.save(path := tmp_path_factory.mktemp("packages") / "tiny.tinsmith")
    return path


@pytest.fixture(scope="session")
def minilm():
    pytest.importorskip("tokenizers", reason="needs the text extra")
    try:
        return Decider()
    except DownloadError:
        pytest.skip("needs sentence-transformers/all-MiniLM-L6-v2, which did not download")
