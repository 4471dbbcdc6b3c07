"""Layers with weights. Their attribute names, layouts and initial distributions are PyTorch's."""

import math
from abc import ABC, abstractmethod

from tinsmith.errors import ShapeError
from tinsmith.ir import build
from tinsmith.ir.node import origin
from tinsmith.tensor import Tensor
from tinsmith.tensor.movement import Sizes
from tinsmith.tensor.recording import active
from tinsmith.tensor.windows import per_axis


class Layer(ABC):
    """Marks its nodes and its errors with its path in the model, such as "layer1.0.conv1", where that is known."""

    @abstractmethod
    def _apply(self, x: Tensor) -> Tensor: ...

    def __call__(self, x: Tensor) -> Tensor:
        x = x if isinstance(x, Tensor) else Tensor(x)
        recording = active.get()
        path = None if recording is None else recording.paths.get(id(self))
        if path is None:
            return self._apply(x)
        try:
            with origin(path):
                return self._apply(x)
        except ShapeError as error:
            raise ShapeError(f"{path}: {error}") from None


def _weight_and_bias(shape: tuple[int, ...], bias: bool) -> tuple[Tensor, Tensor | None]:
    bound = max(math.prod(shape[1:]), 1) ** -0.5
    weight = Tensor.uniform(shape, low=-bound, high=bound)
    return weight, Tensor.uniform(shape[0], low=-bound, high=bound) if bias else None


class Linear(Layer):
    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.weight, self.bias = _weight_and_bias((out_features, in_features), bias)

    def _apply(self, x: Tensor) -> Tensor:
        if x.shape[-1:] != self.weight.shape[1:]:
            raise ShapeError(f"Linear takes {self.weight.shape[1]} features, but its input is {list(x.shape)}.")
        return x.linear(self.weight.T, self.bias)


class Conv2d(Layer):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ShapeError(f"Conv2d: {in_channels} and {out_channels} channels do not split into {groups} groups.")
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups
        shape = (out_channels, in_channels // groups, *per_axis(kernel_size, 2))
        self.weight, self.bias = _weight_and_bias(shape, bias)

    def _apply(self, x: Tensor) -> Tensor:
        return x.conv2d(self.weight, self.bias, self.groups, self.stride, self.dilation, self.padding)


class Embedding(Layer):
    def __init__(self, num_embeddings: int, embedding_dim: int) -> None:
        self.weight = Tensor.randn(num_embeddings, embedding_dim)

    def _apply(self, x: Tensor) -> Tensor:
        return Tensor.from_node(build.gather(self.weight.node, x.node))
