"""Turns a function or model on Tensors into a graph for inference."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tinsmith.errors import InputError, ModelError, UnsupportedError
from tinsmith.ir import Graph, Node, build
from tinsmith.ir.dtype import FLOAT32, Array
from tinsmith.tensor.recording import Recording, training_mode
from tinsmith.tensor.storage import Storage
from tinsmith.tensor.tensor import Tensor
from tinsmith.tensor.types import default_dtype
from tinsmith.tensor.walk import paths

Example = Sequence[int] | Array | Tensor  # A shape, which means float32, or an array whose shape and type count.


def forward_of(model: object) -> Callable[..., Any]:
    forward = getattr(model, "forward", model)
    if not callable(forward):
        raise ModelError(f"A {type(model).__name__} is not a model: it has neither forward nor __call__.")
    return forward


def placeholder_like(name: str, example: Example) -> Node:
    if isinstance(example, Tensor):
        return build.placeholder(name, example.shape, example.dtype)
    if isinstance(example, np.ndarray):
        return build.placeholder(name, example.shape, default_dtype(example.dtype))
    if not isinstance(example, Sequence) or not all(isinstance(n, int | np.integer) and n >= 0 for n in example):
        raise InputError(f"The shape of {name!r} must be a tuple of sizes or an example array, not {example!r}.")
    return build.placeholder(name, example, FLOAT32)


def named_outputs(result: object) -> dict[str, Node]:
    if isinstance(result, Mapping):
        named = {str(key): value for key, value in result.items()}
    elif isinstance(result, tuple | list):
        named = {f"output{index}": value for index, value in enumerate(result)}
    else:
        named = {"output": result}
    if not named or not all(isinstance(value, Tensor) for value in named.values()):
        found = next((type(v).__name__ for v in named.values() if not isinstance(v, Tensor)), "nothing")
        raise ModelError(f"The model must return a Tensor, or a tuple or dict of them, but it gave {found}.")
    return {name: value.node for name, value in named.items()}


def trace(function: object, shapes: Mapping[str, Example] | None, captured: dict[Storage, Node] | None = None) -> Graph:
    """Call `function` in inference mode, with one positional argument for each entry of `shapes`.

    The tensors that it reads from elsewhere become PARAMETER nodes, which hold their present values. Traces that share
    one `captured` dict share those nodes, and so the values from the first trace.
    """
    forward = forward_of(function)
    inputs = tuple(placeholder_like(name, example) for name, example in (shapes or {}).items())
    try:
        inspect.signature(forward).bind(*inputs)
    except TypeError as error:
        raise InputError(f"shapes must have one entry for each argument of the model: {error}.") from None

    recording = Recording(paths(function), snapshot=True)
    recording.read = {} if captured is None else captured
    with recording.activate(), training_mode(False):
        outputs = named_outputs(forward(*map(Tensor.from_node, inputs)))
    if recording.written:
        changed = next(iter(recording.written))
        name = recording.paths.get(id(changed), changed)
        raise UnsupportedError(f"The model assigns to {name}, but a compiled model keeps no state. Use jit.")
    return Graph(inputs, outputs)
