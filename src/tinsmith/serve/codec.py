"""Turns the body of an inference request into arrays, and arrays into the body of its response."""

import json
import math
from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tinsmith.errors import InputError
from tinsmith.feeds import TensorSpec
from tinsmith.ir.dtype import SUPPORTED, Array, DType
from tinsmith.serve import messages

DATATYPES: dict[DType, str] = {
    dtype: "BOOL" if dtype.kind == "b" else dtype.name.upper().replace("FLOAT", "FP") for dtype in SUPPORTED
}
_ELEMENTS: dict[str, Any] = {"b": list[bool], "i": list[int], "u": list[int], "f": list[float]}
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_PLAIN = messages.OutputParameters()
_parse = msgspec.json.Decoder(messages.InferenceRequest).decode


class Query(NamedTuple):
    feeds: dict[str, Array]
    outputs: dict[str, bool]  # Those to return, in order, and whether each is binary.
    id: str | None


def describe(specs: Mapping[str, TensorSpec]) -> list[messages.TensorMetadata]:
    return [
        messages.TensorMetadata(name, DATATYPES[spec.dtype], [-1 if size is None else size for size in spec.shape])
        for name, spec in specs.items()
    ]


def decode(
    body: bytes, json_length: str | None, inputs: Mapping[str, TensorSpec], outputs: Mapping[str, TensorSpec]
) -> Query:
    """`json_length` is the Inference-Header-Content-Length header. Shapes are left for the model to check."""
    end = len(body)
    if json_length is not None:
        if not (json_length.isdecimal() and len(json_length) < 19 and int(json_length) <= len(body)):
            raise InputError(f"Inference-Header-Content-Length must be a number of bytes, at most {len(body)}.")
        end = int(json_length)
    request = _request(body[:end])
    feeds = {}
    for tensor in request.inputs:
        if tensor.name not in inputs:
            raise InputError(f"The model takes {list(inputs)}, but there is no input {tensor.name!r}.")
        if tensor.name in feeds:
            raise InputError(f"The input {tensor.name!r} is given twice.")
        dtype = inputs[tensor.name].dtype
        if tensor.datatype != DATATYPES[dtype]:
            raise InputError(f"The input {tensor.name!r} must be {DATATYPES[dtype]}, not {tensor.datatype!r}.")
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        if (size is None) == (tensor.data is None):
            raise InputError(f"The input {tensor.name!r} needs either data or the parameter binary_data_size.")
        if size is None:
            flat = _from_json(tensor, dtype)
        else:
            flat = _from_binary(tensor, dtype, body[end : end + size], size)
            end += size
        try:
            feeds[tensor.name] = flat.reshape(tensor.shape)
        except ValueError as error:
            raise InputError(
                f"The input {tensor.name!r} has {flat.size} values, which do not fit its shape, {tensor.shape}."
            ) from error
    if end != len(body):
        raise InputError(f"The body ends with {len(body) - end} bytes that belong to no input.")
    return Query(feeds, _wanted(request, outputs), request.id)


def encode(model_name: str, query: Query, results: Mapping[str, Array]) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON if binary tensors follow that."""
    outputs, buffers = [], []
    for name, binary in query.outputs.items():
        array = results[name]
        if binary:
            buffers.append(array.tobytes())
        data, parameters = (None, {"binary_data_size": array.nbytes}) if binary else (_to_json(array), None)
        outputs.append(messages.ResponseOutput(name, array.shape, DATATYPES[array.dtype], data, parameters))
    head = msgspec.json.encode(messages.InferenceResponse(model_name, outputs, query.id))
    return (b"".join((head, *buffers)), len(head)) if buffers else (head, None)


def _request(text: bytes) -> messages.InferenceRequest:
    try:
        try:
            return _parse(text)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:  # tritonclient writes a bare NaN or Infinity, which only the slower parser takes.
            request = msgspec.convert(json.loads(text), messages.InferenceRequest)
            (request.id or "").encode()  # It also takes half of a surrogate pair, which could not be sent back.
            return request
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise InputError(f"The body is not an inference request in JSON: {error}.") from error


def _wanted(request: messages.InferenceRequest, outputs: Mapping[str, TensorSpec]) -> dict[str, bool]:
    all_binary = bool(request.parameters and request.parameters.binary_data_output)
    wanted = {}
    for output in request.outputs or ():
        parameters = output.parameters or _PLAIN
        if output.name not in outputs:
            raise InputError(f"The model gives {list(outputs)}, but there is no output {output.name!r}.")
        if parameters.classification or parameters.shared_memory_region:
            raise InputError(f"The output {output.name!r} asks for classification or shared memory: not supported.")
        wanted[output.name] = all_binary if parameters.binary_data is None else parameters.binary_data
    return wanted or dict.fromkeys(outputs, all_binary)


def _from_binary(tensor: messages.RequestInput, dtype: DType, data: bytes, size: int) -> Array:
    """The protocol is little-endian, as is every machine that tinsmith runs on."""
    if size != (needed := math.prod(tensor.shape) * dtype.itemsize):
        raise InputError(f"The input {tensor.name!r} needs {needed} bytes for the shape {tensor.shape}, not {size}.")
    if len(data) != size:
        raise InputError(f"The input {tensor.name!r} needs {size} bytes, but the body has only {len(data)} left.")
    # Compiled code relies on a bool being 0 or 1.
    return np.frombuffer(data, np.uint8).astype(dtype) if dtype.kind == "b" else np.frombuffer(data, dtype)


def _from_json(tensor: messages.RequestInput, dtype: DType) -> Array:
    values = tensor.data or []
    if values and isinstance(values[0], list):
        for size in tensor.shape[1:]:
            if not all(isinstance(row, list) and len(row) == size for row in values):
                raise InputError(f"The data of {tensor.name!r} must be flat, or nested as its shape, {tensor.shape}.")
            values = list(chain.from_iterable(values))
    try:
        # Left to itself, NumPy would take null as NaN, and 1.5 as the integer 1.
        values = msgspec.convert(values, _ELEMENTS[dtype.kind], strict=False)
        with np.errstate(over="raise"):
            return np.fromiter(values, dtype, len(values))
    except (msgspec.ValidationError, ArithmeticError) as error:
        raise InputError(f"The data of {tensor.name!r} is not all {tensor.datatype}: {error}.") from error


def _to_json(array: Array) -> list[Any]:
    """JSON has no number for NaN or infinity, so they become the strings that protobuf's JSON uses."""
    values: list[Any] = array.ravel().tolist()
    if array.dtype.kind == "f":
        for index in np.flatnonzero(~np.isfinite(array)).tolist():
            values[index] = _NOT_FINITE[str(values[index])]
    return values
