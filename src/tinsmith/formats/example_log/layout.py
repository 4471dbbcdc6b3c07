"""An example as bytes. What like examples share is their layout, which is stored once."""

import ast
import importlib
import json
import math
import sqlite3
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import lz4.block  # type: ignore[import-untyped]
import numpy as np
from numpy.typing import ArrayLike

from tinsmith.errors import InputError
from tinsmith.ir.dtype import Array, DType, Shape

MAX_EXAMPLE_BYTES = 256 << 20  # Before compression.
LAYOUTS_CACHED = 1024

_is_text = str.__instancecheck__


class Example(dict[str, Array]):
    """Arrays by name, and in `targets` the names of the training targets that they serve."""

    def __init__(self, arrays: Mapping[str, Array], targets: tuple[str, ...]) -> None:
        super().__init__(arrays)
        self.targets = targets


class Field(NamedTuple):
    name: str
    dtype: DType  # Text has no width here, so that texts of any length are alike.
    shape: Shape


class Layout(NamedTuple):
    fields: tuple[Field, ...]  # In order of name.
    targets: tuple[str, ...]


def _array(name: str, value: ArrayLike) -> Array:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name!r} is not an array: {error}") from None
    if array.dtype.kind == "T":
        return np.array(array.tolist(), str).reshape(array.shape)
    if array.dtype.hasobject:
        raise InputError(f"{name!r} holds Python objects. A log takes arrays of numbers, dates or text.")
    return array


def _target_names(targets: str | Iterable[str]) -> tuple[str, ...]:
    names = (targets,) if isinstance(targets, str) or not hasattr(targets, "__iter__") else tuple(targets)
    if isinstance(targets, dict) or not all(map(_is_text, names)):
        raise InputError("targets takes the names of training targets. Their values go in feeds, with the inputs.")
    return names


def compressed(content: bytes) -> bytes:
    """An LZ4 block after its CRC-32 and the content's size. zlib would take as long as all the rest of a write."""
    block: bytes = lz4.block.compress(content)
    return zlib.crc32(block).to_bytes(4, "little") + block


def expanded(data: bytes) -> bytes:
    if zlib.crc32(block := data[4:]) != int.from_bytes(data[:4], "little"):
        raise sqlite3.DataError("a checksum is wrong")
    content: bytes = lz4.block.decompress(block)
    return content


@lru_cache(LAYOUTS_CACHED)
def _layout(fields: tuple[tuple[str, DType, Shape], ...], targets: tuple[str, ...]) -> Layout:
    return Layout(tuple(Field(*field) for field in fields), tuple(sorted(set(targets))))


def encode(feeds: Mapping[str, ArrayLike], targets: str | Iterable[str]) -> tuple[Layout, bytes]:
    """Each array's elements in C order, compressed. Text follows its item size, a little-endian uint32."""
    if not isinstance(feeds, (dict, Mapping)) or not feeds or not all(map(_is_text, feeds)):
        raise InputError('An example is a dict from name to array, such as {"input": image, "label": 7}.')
    fields, pieces, size = [], [], 0
    for name in sorted(feeds):
        array = _array(name, feeds[name])
        dtype = array.dtype
        if (size := size + array.nbytes) > MAX_EXAMPLE_BYTES:
            raise InputError(f"The example is past the limit of {MAX_EXAMPLE_BYTES >> 20} MiB.")
        if dtype.kind in "US":
            pieces.append(dtype.itemsize.to_bytes(4, "little"))
            dtype = np.dtype(dtype.str[:2])
        fields.append((name, dtype, array.shape))
        pieces.append(array.tobytes())
    return _layout(tuple(fields), _target_names(targets)), compressed(b"".join(pieces))


def decode(layout: Layout, data: bytes) -> Example:
    content, start, arrays = bytearray(expanded(data)), 0, {}
    for name, dtype, shape in layout.fields:
        if dtype.kind in "US":
            size = int.from_bytes(content[start : start + 4], "little")
            dtype, start = np.dtype(f"{dtype.str[:2]}{size // 4 if dtype.kind == 'U' else size}"), start + 4
        end = start + dtype.itemsize * math.prod(shape)
        arrays[name], start = np.ndarray(shape, dtype, content[start:end]), end
    return Example(arrays, layout.targets)


def decode_stacked(layout: Layout, rows: Sequence[bytes]) -> Example:
    if any(field.dtype.kind in "US" for field in layout.fields):
        examples = [decode(layout, data) for data in rows]
        return Example({name: np.stack([one[name] for one in examples]) for name in examples[0]}, layout.targets)
    table = np.frombuffer(b"".join(map(expanded, rows)), np.uint8).reshape(len(rows), row_bytes(layout))
    start, arrays = 0, {}
    for name, dtype, shape in layout.fields:
        end = start + dtype.itemsize * math.prod(shape)
        arrays[name], start = np.ndarray((len(rows), *shape), dtype, table[:, start:end].flatten()), end
    return Example(arrays, layout.targets)


def row_bytes(layout: Layout) -> int:
    """Of one example, but for its text."""
    return sum(field.dtype.itemsize * math.prod(field.shape) for field in layout.fields)


def _type_text(dtype: DType) -> str:
    """As in an .npy header. That cannot tell ml_dtypes' types, such as bfloat16, apart, so they go by name."""
    return dtype.name if dtype.type.__module__ == "ml_dtypes" else repr(np.lib.format.dtype_to_descr(dtype))


def _type_from(text: str) -> DType:
    if text.isidentifier():
        importlib.import_module("ml_dtypes")
        return np.dtype(text)
    return np.lib.format.descr_to_dtype(ast.literal_eval(text))


@lru_cache(LAYOUTS_CACHED)
def to_text(layout: Layout) -> str:
    arrays = {name: [_type_text(dtype), shape] for name, dtype, shape in layout.fields}
    return json.dumps({"arrays": arrays, "targets": layout.targets}, separators=(",", ":"))


@lru_cache(LAYOUTS_CACHED)
def from_text(text: str) -> Layout:
    stored = json.loads(text)
    fields = (Field(name, _type_from(dtype), tuple(shape)) for name, (dtype, shape) in stored["arrays"].items())
    return Layout(tuple(fields), tuple(stored["targets"]))
