from importlib.util import find_spec

import pytest

from tinsmith.federated import flower


class WithoutFlower(pytest.Module):
    def collect(self):
        pytest.skip("needs the federated extra")


def pytest_pycollect_makemodule(module_path, parent):
    if find_spec("flwr") is None:
        return WithoutFlower.from_parent(parent, path=module_path)
    flower.require()
    return None


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLWR_HOME", str(tmp_path / "flower"))
