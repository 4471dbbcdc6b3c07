"""Safetensors files of NumPy arrays."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from tinsmith.emit.files import write_whole
from tinsmith.errors import ModelError
from tinsmith.ir.dtype import SUPPORTED, Array

_DTYPES = {f"{dtype.kind.upper()}{dtype.itemsize * 8}": dtype for dtype in SUPPORTED} | {"BOOL": np.dtype(bool)}


def write_safetensors(
    arrays: Mapping[str, Array], path: str | os.PathLike[str], metadata: Mapping[str, str] | None = None
) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_whole(Path(path), [safetensors.numpy.save(contiguous, dict(metadata) if metadata else None)])


def _array(name: str, code: str, shape: list[int], data: bytes) -> Array:
    if code == "BF16":  # The upper half of a float32. NumPy has no such type.
        return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32).reshape(shape)
    if code not in _DTYPES:
        raise ModelError(f"The tensor {name!r} is of type {code}, which is not supported.")
    return np.frombuffer(data, _DTYPES[code]).reshape(shape)


def read_safetensors(path: str | os.PathLike[str]) -> tuple[dict[str, Array], dict[str, str]]:
    """The arrays, by sorted name, and the metadata."""
    try:
        entries = dict(safetensors.deserialize(Path(path).read_bytes()))  # type: ignore[no-untyped-call]
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from None
    except safetensors.SafetensorError as error:
        raise ModelError(f"{path} is cut off, damaged or not a safetensors file ({error}).") from None
    return {name: _array(name, x["dtype"], x["shape"], x["data"]) for name, x in sorted(entries.items())}, metadata
