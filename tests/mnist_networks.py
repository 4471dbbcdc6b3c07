"""Three small networks for MNIST, and where the data is."""

from pathlib import Path

import pytest

from tinsmith.models.mnist import ConvNet as ConvNet
from tinsmith.models.mnist import Mlp as Mlp

MNIST_FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data" / "mnist"
needs_mnist = pytest.mark.skipif(not MNIST_FOLDER.is_dir(), reason="needs MNIST in ../shared/data/mnist")
