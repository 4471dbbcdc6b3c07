"""Turns a PyTorch module into ONNX, with PyTorch's `torch.export`-based exporter."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from onnx import ModelProto

from tinsmith.errors import InputError, ModelError, UnsupportedError
from tinsmith.ir.dtype import FLOAT32, Array
from tinsmith.silence import silenced

# The first with Attention. Below it the exporter masks with a finite number, so a row that is all masked is not 0.
OPSET = 23
Example = Sequence[int | None] | Array  # A shape, which means float32, or an array whose shape and type count.


def to_onnx(module: Any, shapes: Mapping[str, Example] | None) -> ModelProto:
    """The module in evaluation mode. A first size of None stays open.

    The entries of `shapes` go to `forward` by name if it has parameters of those names, and otherwise in order.
    """
    if not shapes:
        raise InputError('A PyTorch module needs shapes, such as shapes={"input": (1, 3, 224, 224)}.')
    if find_spec("onnxscript") is None:
        raise UnsupportedError("PyTorch's ONNX exporter needs onnxscript. Run: pip install onnxscript")
    torch = import_module("torch")
    examples = {name: _example(torch, name, given) for name, given in shapes.items()}
    call = _Call(module, list(shapes))
    batch = torch.export.Dim.DYNAMIC
    open_axes = [{0: batch} if _is_open(given) else {} for given in shapes.values()]

    class Flattened(torch.nn.Module):  # type: ignore[name-defined, misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, *inputs: Any) -> tuple[Any, ...]:
            return tuple(_named_outputs(torch, call(inputs)).values())

    # The exporter warns about its own internals, and about optional packages that the model does not use.
    with _evaluating(module), silenced("torch.onnx"), torch.no_grad():
        try:
            names = list(_named_outputs(torch, call(list(examples.values()))))
        except ModelError:
            raise
        except Exception as error:
            raise InputError(f"The module fails on inputs of these shapes and types: {_cause(error)}") from error
        try:
            program = torch.onnx.export(
                Flattened().eval(),
                tuple(examples.values()),
                input_names=list(shapes),
                output_names=[f"{name}_out" if name in shapes else name for name in names],
                dynamic_shapes=(tuple(open_axes),) if any(open_axes) else None,
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise UnsupportedError(f"PyTorch cannot export {type(module).__name__}: {_cause(error)}") from error
    proto: ModelProto = program.model_proto
    return proto


class _Call:
    def __init__(self, module: Any, names: Sequence[str]) -> None:
        parameters = inspect.signature(module.forward).parameters
        by_name = {
            name for name, one in parameters.items() if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)
        }
        self._module, self._names = module, names if by_name.issuperset(names) else None

    def __call__(self, inputs: Sequence[Any]) -> Any:
        if self._names is None:
            return self._module(*inputs)
        return self._module(**dict(zip(self._names, inputs, strict=True)))


def _is_open(given: Example) -> bool:
    return isinstance(given, Sequence) and len(given) > 0 and given[0] is None


def _example(torch: Any, name: str, given: Example) -> Any:
    if isinstance(given, torch.Tensor):
        return given.detach().clone()
    if isinstance(given, np.ndarray):
        return torch.from_numpy(given.astype(FLOAT32 if given.dtype == np.float64 else given.dtype))
    # The exporter takes a size of 1 for fixed, so an open batch is traced at 2.
    sizes = [2, *given[1:]] if _is_open(given) else given
    if not isinstance(sizes, Sequence) or not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes):
        raise InputError(f"The shape of {name!r} must be a tuple of sizes or an example array, not {given!r}.")
    return torch.zeros(tuple(sizes), dtype=torch.float32)


def _named_outputs(torch: Any, result: object, name: str = "output") -> dict[str, Any]:
    """The tensors in a result. A dict's keys name them, and positions number them."""
    named: dict[str, Any] = {}
    stack = [(name, result)]
    while stack:
        name, value = stack.pop()
        if isinstance(value, torch.Tensor):
            named[name] = value
        elif isinstance(value, Mapping):
            stack += [(str(key) if value is result else f"{name}.{key}", value[key]) for key in value][::-1]
        elif isinstance(value, tuple | list):
            dot = "" if value is result else "."
            stack += [(f"{name}{dot}{index}", part) for index, part in enumerate(value)][::-1]
    if not named:
        raise ModelError(f"The module must return a tensor, or a tuple or dict of them, not {type(result).__name__}.")
    return named


def _cause(error: BaseException) -> str:
    """The first line of the innermost error. The outer ones are pages of general advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    modes = [(layer, layer.training) for layer in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for layer, training in modes:
            layer.training = training
