import numpy as np
import pytest
from frontends.onnx_models import floats, model
from onnx import helper
from onnx.backend.base import Backend

from tinsmith import onnx_backend
from tinsmith.errors import InputError

RESHAPE = model("(float[n] x, int64[2] shape) => (y, x) { t = Neg(x)  y = Reshape(t, shape) }")


def test_a_prepared_model_follows_new_data_shapes_and_shape_inputs():
    prepared = onnx_backend.prepare(RESHAPE)
    shape = np.array([2, -1])
    assert prepared.run([floats([1, 2]), shape])["y"].tolist() == [[-1], [-2]]
    assert prepared.run({"shape": shape, "x": floats([3, 4])})[0].tolist() == [[-3], [-4]]
    shape[0] = 1
    assert prepared.run([floats([3, 4]), shape]).y.tolist() == [[-3, -4]]
    y, x = prepared.run([floats([5]), shape])
    assert (y.tolist(), x.tolist()) == ([[-5]], [5])


def test_run_node():
    node = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert onnx_backend.run_node(node, [floats([1, 5]), np.float32(2)])[0].tolist() == [1, 2]


def test_what_it_takes():
    assert issubclass(onnx_backend.Backend, Backend)
    assert onnx_backend.is_compatible(RESHAPE)
    assert not onnx_backend.is_compatible(RESHAPE, "CUDA")
    assert not onnx_backend.is_compatible(model("(float[2,2] x) => (y) { y = Det(x) }"))
    with pytest.raises(InputError, match=r"\['x', 'shape'\]"):
        onnx_backend.run_model(RESHAPE, floats([1]))
