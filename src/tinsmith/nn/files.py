"""Files that are either whole or absent, and the safetensors format."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from tinsmith.errors import InputError, ModelError
from tinsmith.ir.dtype import SUPPORTED, Array

_DTYPES = {f"{dtype.kind.upper()}{dtype.itemsize * 8}": dtype for dtype in SUPPORTED} | {"BOOL": np.dtype(bool)}


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Write beside `path`, then rename over it, so that a kill or a power cut leaves the old file or the new one."""
    target = Path(path).resolve()
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def write_safetensors(
    arrays: Mapping[str, Array], path: str | os.PathLike[str], metadata: Mapping[str, str] | None = None
) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_atomically(path, safetensors.numpy.save(contiguous, dict(metadata) if metadata else None))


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
