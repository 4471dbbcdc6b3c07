"""Three small networks for MNIST, and where the data is."""

from pathlib import Path

import pytest

from tinsmith import Tensor, nn

MNIST_FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data" / "mnist"
needs_mnist = pytest.mark.skipif(not MNIST_FOLDER.is_dir(), reason="needs MNIST in ../shared/data/mnist")


class Mlp:
    def __init__(self):
        self.hidden, self.head = Tensor.scaled_uniform(784, 128), Tensor.scaled_uniform(128, 10)

    def forward(self, x):
        return x.reshape(shape=(-1, 784)).dot(self.hidden).relu().dot(self.head)


class ConvNet:
    def __init__(self, batch_norm=False):
        self.filters = [Tensor.scaled_uniform(8, 1, 3, 3), Tensor.scaled_uniform(16, 8, 3, 3)]
        self.head = Tensor.scaled_uniform(400, 10)
        self.norms = [[nn.BatchNorm2d(channels)] if batch_norm else [] for channels in (8, 16)]

    def __call__(self, x):
        for weight, norm in zip(self.filters, self.norms, strict=True):
            x = x.conv2d(weight).sequential(norm).relu().max_pool2d()
        return x.flatten(1).dot(self.head)
