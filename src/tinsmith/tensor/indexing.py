"""Subscripts, with PyTorch's rules. An index out of range is an error, never a stray read."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from tinsmith.errors import InputError, ShapeError
from tinsmith.ir import Node, Op, build
from tinsmith.ir.dtype import BOOL, INT32, INT64, Array
from tinsmith.tensor.core import Core, Operand, nodes
from tinsmith.tensor.movement import Movement
from tinsmith.tensor.recording import active

Subscript = int | slice | Node | None


def _subscripts(key: Any, shape: tuple[int, ...]) -> list[Subscript]:
    """One entry per axis, and None for each new one. A mask becomes the indices where it holds."""
    entries: list[Any] = []
    masked: list[tuple[int, int]] = []  # An entry's position, and the size that its axis must have.
    for entry in key if isinstance(key, tuple) else (key,):
        if entry is None or entry is Ellipsis or isinstance(entry, slice):
            entries.append(entry)
        elif isinstance(entry, int | np.integer):
            entries.append(int(entry))
        elif (index := entry if isinstance(entry, Core) else np.array(entry)).dtype == BOOL:
            masked += enumerate(index.shape, len(entries))
            entries += map(build.parameter, np.nonzero(np.asarray(index)))
        else:
            entries += nodes(index) if math.prod(index.shape) else [build.full(index.shape, 0, INT64)]

    free = len(shape) - sum(entry is not None and entry is not Ellipsis for entry in entries)
    if free < 0 or entries.count(Ellipsis) > 1:
        raise ShapeError(f"Too many indices for a tensor of shape {list(shape)}.")
    gap = entries.index(Ellipsis) if Ellipsis in entries else len(entries)
    for position, size in masked:
        axis = sum(free if entry is Ellipsis else entry is not None for entry in entries[:position])
        if shape[axis] != size:
            raise ShapeError(f"A mask of size {size} does not fit axis {axis} of shape {list(shape)}.")
    return [*entries[:gap], *[slice(None)] * free, *entries[gap + 1 :]]


def _checked(indices: Node, size: int) -> Node:
    """The indices counted from the start. Looking them up in 0, 1, 2, ... is what checks their range."""
    return build.gather(build.constant(np.arange(size), INT64), indices)


def _take(x: Node, indices: dict[int, Node]) -> Node:
    """Index several axes at once. The result's axes go where the indexed ones were if those adjoin, or else first."""
    axes = list(indices)
    if len(axes) == 1:
        return build.gather(x, indices[axes[0]], axes[0])
    flat = build.constant(0, INT64)
    for axis in axes:
        flat = flat * x.shape[axis] + _checked(indices[axis], x.shape[axis])
    place = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    others = [axis for axis in range(x.rank) if axis not in indices]
    sizes = [x.shape[axis] for axis in others]
    sizes.insert(place, math.prod(x.shape[axis] for axis in axes))
    return build.gather(
        build.reshape(build.transpose(x, [*others[:place], *axes, *others[place:]]), sizes), flat, place
    )


def _subscripted(x: Node, key: Any) -> Node:
    cuts: list[slice] = []
    shape: list[int] = []
    indices: dict[int, Node] = {}
    for entry in _subscripts(key, x.shape):
        if entry is None:
            shape.append(1)
            continue
        size = x.shape[len(cuts)]
        if isinstance(entry, int):
            if not -size <= entry < size:
                raise InputError(f"The index {entry} is out of range for an axis of size {size}.")
            cuts.append(slice(entry % size, entry % size + 1))
            continue
        if isinstance(entry, Node):
            indices[len(shape)] = entry
        cuts.append(entry if isinstance(entry, slice) else slice(None))
        shape.append(len(range(size)[cuts[-1]]))
    x = build.reshape(build.slice(x, cuts), shape)
    return _take(x, indices) if indices else x


class Indexing(Movement):
    def __getitem__(self, key: Any) -> Self:
        return self.from_node(_subscripted(self.node, key))

    def __setitem__(self, key: Any, value: Operand) -> None:
        places = _subscripted(build.constant(np.arange(self.numel()).reshape(self.shape), INT64), key)
        updates = build.broadcast(build.cast(nodes(value, self)[0], self.dtype), places.shape)
        flat = [build.reshape(node, [node.size]) for node in (self.node, places, updates)]
        self._update(self.from_node(build.scatter(flat[0], flat[1], flat[2])).reshape(self.shape))

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def gather(self, dim: int, index: Core) -> Self:
        """For `dim=1`, result[i, j] = self[i, index[i, j]]."""
        if index.ndim != self.ndim:
            raise ShapeError(f"gather: an index of shape {list(index.shape)} lacks the rank of {list(self.shape)}.")
        key: list[Any] = list(np.indices(index.shape, sparse=True))
        key[build.axis_index(dim, self.ndim)] = index
        return self[tuple(key)]

    def one_hot(self, num_classes: int) -> Self:
        return self._class_mask(num_classes).long()

    def _class_mask(self, classes: int, ignored: int | None = None) -> Self:
        """These labels as one-hot bools, checked to lie in 0..classes-1. The ignored label counts as 0."""
        if self.dtype.kind not in "iu":
            raise InputError(f"Class labels must be integers, not {self.dtype}.")
        if (recording := active.get()) is not None:
            recording.labels.append((self.node, classes, ignored))
        elif self.array is not None or self.node.op is Op.PARAMETER:
            check_labels(self.value(), classes, ignored)
        labels = self.long() if ignored is None else self.long().masked_fill(self.long().eq(ignored), 0)
        # A negative label must not count from the end, so it is moved further out.
        checked = _checked((labels < 0).where(labels - classes, labels).node, classes)
        column = build.reshape(build.cast(checked, INT32), (*self.shape, 1))  # As wide as the floats it selects from.
        return self.from_node(build.equal(column, build.constant(np.arange(classes), INT32)))


def check_labels(labels: Array, classes: int, ignored: int | None = None) -> None:
    unsigned = labels.astype(np.uint64)  # Negative labels wrap around to huge ones.
    if not labels.size or unsigned.item(unsigned.argmax()) < classes:  # Several times quicker than `max`.
        return
    wrong = labels[((labels < 0) | (labels >= classes)) & (labels != ignored)]
    if wrong.size:
        raise InputError(f"The label {wrong[0]} is out of range: {classes} classes have labels 0 to {classes - 1}.")
