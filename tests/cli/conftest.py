import numpy as np
import onnx
import pytest

from tinsmith import models
from tinsmith.nn.state import get_state_dict, safe_save

# y = relu(x @ w), for any number of rows.
DENSE = """
<ir_version: 8, opset_import: ["" : 17]>
dense (float[rows, 3] x) => (float[rows, 2] y) <float[3, 2] w = {1, -1, 2, -2, 3, 4}> {
    product = MatMul(x, w)
    y = Relu(product)
}
"""
UNSUPPORTED = """
<ir_version: 8, opset_import: ["" : 17, "acme" : 1]>
odd (float[2] x) => (float[2] y) {
    t = acme.Frobnicate(x)
    y = acme.Twiddle(t)
}
"""


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A ResNet-18 that calls everything an espresso, with a logit of 7 against 0."""
    weights = {key: np.zeros(x.shape, np.float16) for key, x in get_state_dict(models.ResNet(18)).items()}
    weights["fc.bias"][967] = 7
    path = tmp_path_factory.mktemp("weights") / "espresso.safetensors"
    safe_save(weights, path)
    return path


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, with a small model and an input for it."""
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(DENSE), "dense.onnx")
    onnx.save(onnx.parser.parse_model(UNSUPPORTED), "unsupported.onnx")
    np.save("x.npy", np.array([[1, 1, 1], [3, 0, 0]], np.float32))
    return tmp_path
