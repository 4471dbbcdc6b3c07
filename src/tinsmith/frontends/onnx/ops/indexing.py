"""Gathers and scatters. All but `Gather` work on flat indices."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from tinsmith.frontends.onnx.ops.arithmetic import mod
from tinsmith.frontends.onnx.ops.common import item, on_axis, positions, unsqueezed
from tinsmith.frontends.onnx.registry import choose, onnx_op, valid
from tinsmith.frontends.onnx.static import static_value
from tinsmith.ir import Node, Op, build
from tinsmith.ir.dtype import INT64, Array, Shape

COMBINERS = {"none": None, "add": Op.ADD, "mean": Op.ADD, "mul": Op.MUL, "max": Op.MAXIMUM, "min": Op.MINIMUM}


def checked(index: Node, size: int) -> Node:
    """Counted from the start. An index outside its axis must fail here: in a flat index it would reach a neighbour."""
    return build.gather(positions(size), index)


def flat_index(coordinates: Sequence[Node], shape: Shape) -> Node:
    terms = [index * math.prod(shape[axis + 1 :]) for axis, index in enumerate(coordinates)]
    return reduce(Node.__add__, sorted(terms, key=lambda term: not term.static))


def _along_index(shape: Shape, indices: Node, axis: int) -> Node:
    fits = indices.rank == len(shape) and all(
        count <= size or other == axis for other, (count, size) in enumerate(zip(indices.shape, shape, strict=True))
    )
    valid(fits, f"indices of shape {list(indices.shape)} do not fit a tensor of shape {list(shape)}")
    coordinates = [positions(count, other, indices.rank) for other, count in enumerate(indices.shape)]
    coordinates[axis] = checked(indices, shape[axis])
    return flat_index(coordinates, shape)


def flattened(x: Node) -> Node:
    return build.reshape(x, (x.size,))


def take_along(x: Node, indices: Node, axis: int) -> Node:
    return build.gather(flattened(x), _along_index(x.shape, indices, build.axis_index(axis, x.rank)))


@onnx_op("Gather")
def gather(x: Node, indices: Node, *, axis: int = 0) -> Node:
    result = build.gather(x, indices, axis)
    if indices.static:
        values, size = static_value(indices), x.shape[axis]
        outside = values[(values < -size) | (values >= size)]
        valid(not outside.size, f"the index {outside[:1].sum()} is out of range for an axis of size {size}")
        if indices.size == 1:  # A slice needs no check at run time, and is often free.
            return build.reshape(item(x, axis, values.item() % size), result.shape)
    return result


@onnx_op("GatherElements")
def gather_elements(x: Node, indices: Node, *, axis: int = 0) -> Node:
    return take_along(x, indices, axis)


def _scatter(rows: Node, index: Node, updates: Node, reduction: str) -> Node:
    result = build.scatter(rows, index, updates, choose("reduction", reduction, COMBINERS))
    if reduction != "mean":
        return result
    ones = build.full(rows.shape[:1], 1, INT64)
    counts = build.scatter(ones, index, build.full(index.shape, 1, INT64), Op.ADD)
    if rows.dtype.kind == "f":
        return result / on_axis(build.cast(counts, rows.dtype), 0, rows.rank)
    wide = np.dtype(f"{rows.dtype.kind}8")
    totals = build.scatter(build.cast(rows, wide), index, build.cast(updates, wide), Op.ADD)
    divisor = on_axis(build.cast(counts, wide), 0, rows.rank)
    return build.cast((totals - mod(totals, divisor)) / divisor, rows.dtype)  # Integer means round down.


@onnx_op("Scatter")
@onnx_op("ScatterElements")
def scatter_elements(x: Node, indices: Node, updates: Node, *, axis: int = 0, reduction: str = "none") -> Node:
    valid(indices.shape == updates.shape, "its indices and updates differ in shape")
    index = flattened(_along_index(x.shape, indices, build.axis_index(axis, x.rank)))
    return build.reshape(_scatter(flattened(x), index, flattened(updates), reduction), x.shape)


def _rows(x: Node, indices: Node, batch_dims: int) -> tuple[Node, Node]:
    """`x` with the indexed axes merged into one, and the row that each tuple of indices names."""
    depth = batch_dims + indices.shape[-1]
    fits = 0 <= batch_dims < indices.rank and depth <= x.rank
    valid(fits, f"indices of shape {list(indices.shape)} do not fit a tensor of shape {list(x.shape)}")
    coordinates = [positions(x.shape[axis], axis, indices.rank - 1) for axis in range(batch_dims)]
    coordinates += [checked(item(indices, -1, at), size) for at, size in enumerate(x.shape[batch_dims:depth])]
    index = flat_index(coordinates, x.shape[:depth]) if coordinates else build.full(indices.shape[:-1], 0, INT64)
    return build.reshape(x, (math.prod(x.shape[:depth]), *x.shape[depth:])), index


@onnx_op("GatherND")
def gather_nd(x: Node, indices: Node, *, batch_dims: int = 0) -> Node:
    return build.gather(*_rows(x, indices, batch_dims))


@onnx_op("ScatterND")
def scatter_nd(x: Node, indices: Node, updates: Node, *, reduction: str = "none") -> Node:
    rows, index = _rows(x, indices, 0)
    updates = build.reshape(updates, (index.size, *rows.shape[1:]))
    return build.reshape(_scatter(rows, flattened(index), updates, reduction), x.shape)


@onnx_op("TensorScatter")
def tensor_scatter(
    cache: Node, update: Node, starts: Node | None = None, *, axis: int = -2, mode: str = "linear"
) -> Node:
    axis = build.axis_index(axis, cache.rank)
    index = positions(update.shape[axis], axis, cache.rank)
    if starts is not None:
        index = index + build.reshape(starts, (starts.size, *[1] * (cache.rank - 1)))
    if choose("mode", mode, {"linear": False, "circular": True}):
        index = build.elementwise(Op.FMOD, index, cache.shape[axis])
    return scatter_elements(cache, build.broadcast(index, update.shape), update, axis=axis)


@onnx_op("OneHot", exact_types=True)
def one_hot(indices: Node, depth: int, values: Node, *, axis: int = -1) -> Node:
    index = unsqueezed(build.cast(indices, INT64), axis)
    hot = build.equal(build.where(index < 0, index + depth, index), positions(depth, axis, index.rank))
    return build.where(hot, item(values, 0, 1), item(values, 0, 0))


@onnx_op("ReverseSequence")
def reverse_sequence(x: Node, lengths: Node, *, batch_axis: int = 1, time_axis: int = 0) -> Node:
    lengths = build.reshape(build.cast(lengths, INT64), (1, -1) if batch_axis else (-1, 1))
    time = positions(x.shape[time_axis], time_axis, 2)
    source = build.where(time < lengths, lengths - 1 - time, time)
    coordinates = [checked(source, x.shape[time_axis])] * 2
    coordinates[batch_axis] = positions(x.shape[batch_axis], batch_axis, 2)
    return build.gather(build.reshape(x, (math.prod(x.shape[:2]), *x.shape[2:])), flat_index(coordinates, x.shape[:2]))


@onnx_op("NonZero")
def non_zero(data: Array) -> Node:
    return build.constant(np.argwhere(data).T, INT64)


@onnx_op("Compress")
def compress(x: Node, condition: Array, *, axis: int | None = None) -> Node:
    return gather(flattened(x) if axis is None else x, build.constant(np.flatnonzero(condition), INT64), axis=axis or 0)
