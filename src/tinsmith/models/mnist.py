"""Three small networks for images of 28 x 28 raw pixels, from 0 to 255."""

from tinsmith.nn import BatchNorm2d
from tinsmith.tensor import Tensor


class Mlp:
    def __init__(self) -> None:
        self.hidden, self.head = Tensor.scaled_uniform(784, 128), Tensor.scaled_uniform(128, 10)

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(shape=(-1, 784)).dot(self.hidden).relu().dot(self.head)


class ConvNet:
    def __init__(self, batch_norm: bool = False) -> None:
        self.filters = [Tensor.scaled_uniform(8, 1, 3, 3), Tensor.scaled_uniform(16, 8, 3, 3)]
        self.head = Tensor.scaled_uniform(400, 10)
        self.norms = [[BatchNorm2d(channels)] if batch_norm else [] for channels in (8, 16)]

    def __call__(self, x: Tensor) -> Tensor:
        for weight, norm in zip(self.filters, self.norms, strict=True):
            x = x.conv2d(weight).sequential(norm).relu().max_pool2d()
        return x.flatten(1).dot(self.head)
