"""Writes small ONNX models for tests, in ONNX's own text syntax."""

import numpy as np
import onnx
from onnx import numpy_helper

import tinsmith
from tinsmith.frontends.onnx import load
from tinsmith.ir.evaluate import evaluate


def model(text, opset=18, weights=None, functions=""):
    """`text` is `(inputs) => (outputs) { nodes }`."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    proto = onnx.parser.parse_model(f"{header} test {text} {functions}")
    proto.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in (weights or {}).items())
    return proto


def floats(values, *shape):
    array = np.asarray(values, np.float32)
    return array.reshape(shape) if shape else array


def compiled(source, **feeds):
    return list(tinsmith.compile(source).run(feeds).values())


def evaluated(source, **feeds):
    graph = load(source).graph({name: np.shape(x) for name, x in feeds.items()})
    return list(evaluate(graph, feeds).values())
