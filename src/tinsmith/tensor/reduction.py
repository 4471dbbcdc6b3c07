"""Methods that combine the elements along axes. `axis=None` means all of them."""

from __future__ import annotations

import math
from typing import Self

from tinsmith.errors import ShapeError
from tinsmith.ir import Op, build
from tinsmith.ir.build import Axes
from tinsmith.tensor.core import Operand, nodes
from tinsmith.tensor.indexing import Indexing


class Reduction(Indexing):
    def _reduce(self, op: Op, axis: Axes, keepdim: bool) -> Self:
        return self.from_node(build.reduce(op, self.node, axis, keepdims=keepdim))

    def _widened(self) -> Self:
        """Totals of bools and small integers would overflow their own type."""
        return self if self.dtype.kind == "f" else self.long()

    def _count(self, axis: Axes) -> int:
        return math.prod(self.shape[index] for index in build.axis_indices(axis, self.ndim))

    def sum(self, axis: Axes = None, keepdim: bool = False) -> Self:
        return self._widened()._reduce(Op.SUM, axis, keepdim)

    def prod(self, axis: Axes = None, keepdim: bool = False) -> Self:
        return self._widened()._reduce(Op.PRODUCT, axis, keepdim)

    def max(self, axis: Axes = None, keepdim: bool = False) -> Self:
        """The values alone, as PyTorch's `amax`."""
        return self._reduce(Op.MAX, axis, keepdim)

    def min(self, axis: Axes = None, keepdim: bool = False) -> Self:
        return self._reduce(Op.MIN, axis, keepdim)

    def any(self, axis: Axes = None, keepdim: bool = False) -> Self:
        return self.bool().max(axis, keepdim)

    def all(self, axis: Axes = None, keepdim: bool = False) -> Self:
        return self.bool().min(axis, keepdim)

    def mean(self, axis: Axes = None, keepdim: bool = False) -> Self:
        return self.from_node(build.mean(nodes(self, floating=True)[0], axis, keepdims=keepdim))

    def var(self, axis: Axes = None, keepdim: bool = False, correction: int = 1) -> Self:
        return (self - self.mean(axis, True)).square().sum(axis, keepdim) / max(self._count(axis) - correction, 0)

    def std(self, axis: Axes = None, keepdim: bool = False, correction: int = 1) -> Self:
        return self.var(axis, keepdim, correction).sqrt()

    def logsumexp(self, axis: Axes = None, keepdim: bool = False) -> Self:
        peak = self.max(axis, True).detach()
        shift = peak.isfinite().where(peak, 0)
        total = (self - shift).exp().sum(axis, keepdim).log()
        return total + shift.reshape(total.shape)

    def softmax(self, axis: int = -1) -> Self:
        return self.from_node(build.softmax(nodes(self, floating=True)[0], axis))

    def log_softmax(self, axis: int = -1) -> Self:
        return self.from_node(build.log_softmax(nodes(self, floating=True)[0], axis))

    def cumsum(self, axis: int = 0) -> Self:
        return self.from_node(build.along(Op.CUMSUM, self._widened().node, axis))

    def argmax(self, axis: int | None = None, keepdim: bool = False) -> Self:
        """The first of the largest. With no axis, its place in the flattened tensor."""
        if axis is None:
            return self.flatten().argmax(0).reshape((1,) * self.ndim if keepdim else ())
        places = self.from_node(build.along(Op.ARGMAX, self.node, axis))
        return places if keepdim else places.squeeze(axis)

    def _reversed_order(self) -> Self:
        return -self if self.dtype.kind == "f" else ~self

    def argmin(self, axis: int | None = None, keepdim: bool = False) -> Self:
        return self._reversed_order().argmax(axis, keepdim)

    def argsort(self, dim: int = -1, descending: bool = False) -> Self:
        """Stable, with NaN last in either direction."""
        return self.from_node(build.along(Op.ARGSORT, (self._reversed_order() if descending else self).node, dim))

    def topk(self, k: int, dim: int = -1, largest: bool = True) -> tuple[Self, Self]:
        """The values and their indices, best first."""
        if not 0 <= k <= self.size(dim):
            raise ShapeError(f"topk cannot take {k} of {self.size(dim)} elements.")
        indices = self.from_node(build.slice_axis(self.argsort(dim, largest).node, dim, 0, k))
        return self.gather(dim, indices), indices

    def matmul(self, other: Operand) -> Self:
        """NumPy's `matmul`: vectors, matrices, or stacks of matrices that broadcast."""
        return self.from_node(build.matmul(*nodes(self, other)))

    dot = __matmul__ = matmul

    def __rmatmul__(self, other: Operand) -> Self:
        return self.from_node(build.matmul(*nodes(other, self)))
