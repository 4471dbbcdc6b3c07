"""Turns whatever `compile` is given into graphs."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

from tinsmith.errors import InputError
from tinsmith.ir import Graph, Op
from tinsmith.ir.rewrite import substitute
from tinsmith.tensor.trace import trace

Shapes = Mapping[str, Any]  # For each input, its sizes or an example array.


@dataclass(frozen=True)
class Source:
    """`graph(batch)` is the model with that size for the open first dimension of the inputs in `batched`."""

    graph: Callable[[int], Graph]
    batched: frozenset[str] = frozenset()


def is_open(shape: object) -> bool:
    return isinstance(shape, Sequence) and len(shape) > 0 and shape[0] is None


def with_batch(shapes: Shapes, batch: int) -> dict[str, Any]:
    return {name: (batch, *shape[1:]) if is_open(shape) else shape for name, shape in shapes.items()}


def batched(shapes: Shapes) -> frozenset[str]:
    return frozenset(name for name, shape in shapes.items() if is_open(shape))


def from_onnx(source: Any, shapes: Shapes) -> Source:
    from tinsmith.frontends.onnx import load

    model = load(source)
    given = {name: getattr(shape, "shape", shape) for name, shape in shapes.items()}
    open_first = {name: shape for name, shape in model.input_shapes.items() if shape and is_open(shape)}
    wanted = {name: shape for name, shape in open_first.items() if None not in shape[1:]} | given
    for name in batched(given) - open_first.keys():
        if declared := model.input_shapes.get(name):
            raise InputError(f"The model fixes the first dimension of {name!r} at {declared[0]}, so it cannot be None.")
    return Source(lambda batch: model.graph(with_batch(wanted, batch)), batched(wanted))


def from_tensors(function: object, shapes: Shapes) -> Source:
    first = trace(function, with_batch(shapes, 1))
    weights = [node for node in first.nodes if node.op is Op.PARAMETER]

    def graph(batch: int) -> Graph:
        """Another batch size traces again, but keeps the weights that the model had when it was compiled."""
        if batch == 1:
            return first
        again = trace(function, with_batch(shapes, batch))
        later = [node for node in again.nodes if node.op is Op.PARAMETER]
        if [node.shape for node in later] != [node.shape for node in weights]:
            raise InputError(f"The model uses other weights for a batch of {batch}. Compile it for that size.")
        results = substitute(again.results, dict(zip(later, weights, strict=True)))
        return again.with_results(dict(zip(again.results, results, strict=True)))

    return Source(graph, batched(shapes))


def is_instance(value: object, module: str, *path: str) -> bool:
    """Without importing a library that the caller has not."""
    found: Any = sys.modules.get(module)
    for name in path:
        found = getattr(found, name, None)
    return found is not None and isinstance(value, found)


def open_source(source: object, shapes: Shapes | None) -> Source:
    if shapes is not None and not isinstance(shapes, Mapping):
        raise InputError(f"shapes must map each input's name to its shape, such as {{'input': {shapes!r}}}.")
    if isinstance(source, Graph):
        return Source(lambda _: source)
    if isinstance(source, str | PathLike) or is_instance(source, "onnx", "ModelProto"):
        return from_onnx(source, shapes or {})
    if is_instance(source, "torch", "nn", "Module"):
        from tinsmith.frontends.torch import to_onnx

        return from_onnx(to_onnx(source, shapes), {})
    return from_tensors(source, shapes or {})
