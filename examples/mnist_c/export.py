"""Writes the training step of a small conv net as C. Usage: python export.py FOLDER"""

import sys
from pathlib import Path

import numpy as np

from tinsmith import Tensor, nn
from tinsmith.train import export_step

BATCH = 128


class Net:
    def __init__(self):
        self.conv1, self.norm1 = nn.Conv2d(1, 8, 3, bias=False), nn.BatchNorm2d(8)
        self.conv2, self.norm2 = nn.Conv2d(8, 16, 3, bias=False), nn.BatchNorm2d(16)
        self.head = nn.Linear(16 * 5 * 5, 10)

    def __call__(self, x):
        x = self.norm1(self.conv1(x / 255)).relu().max_pool2d()
        x = self.norm2(self.conv2(x)).relu().max_pool2d()
        return self.head(x.flatten(1))


def create():
    Tensor.manual_seed(0)
    model = Net()
    return model, nn.optim.AdamW(nn.state.get_parameters(model), lr=0.003)


def write(folder):
    """The example arrays give the C its types: pixels and labels stay bytes, as they are in the idx files."""
    images, labels = np.zeros((BATCH, 1, 28, 28), np.uint8), np.zeros(BATCH, np.uint8)
    export_step(*create(), Path(folder) / "mnist.c", images, labels, query=images[:1])


if __name__ == "__main__":
    write(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__))
