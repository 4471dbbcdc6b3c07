import pytest
from serve.servers import dense

import tinsmith
from tinsmith.serve.settings import EXTRAS


@pytest.fixture(scope="session", autouse=True)
def serve_extra():
    for module in EXTRAS["serve"]:
        pytest.importorskip(module, reason="needs the serve extra")


@pytest.fixture(scope="session")
def triton():
    try:
        import tritonclient.http
    except (ImportError, RuntimeError):  # The second is for tritonclient without its http extra.
        pytest.skip("needs tritonclient[http]")
    return tritonclient.http


@pytest.fixture(scope="session")
def model():
    return tinsmith.compile(dense())
