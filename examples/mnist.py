"""Trains a conv net past 99% on MNIST, and saves it as a package. Usage: python mnist.py [FOLDER]"""

import sys
import time

import numpy as np

import tinsmith
from tinsmith import Tensor, nn
from tinsmith.train import evaluate, train

STEPS = 1500


class Net:
    def __init__(self):
        self.conv1, self.norm1 = nn.Conv2d(1, 16, 5, bias=False), nn.BatchNorm2d(16)
        self.conv2, self.norm2 = nn.Conv2d(16, 32, 3, bias=False), nn.BatchNorm2d(32)
        self.hidden, self.norm3 = nn.Linear(32 * 5 * 5, 128, bias=False), nn.BatchNorm(128)
        self.head = nn.Linear(128, 10)

    def __call__(self, x):
        x = self.norm1(self.conv1(x / 255).max_pool2d()).relu()
        x = self.norm2(self.conv2(x).max_pool2d()).relu()
        return self.head(self.norm3(self.hidden(x.flatten(1))).relu())


def shifted(images):
    """Moves each image by up to a pixel each way."""
    views = np.lib.stride_tricks.sliding_window_view(np.pad(images[:, 0], ((0, 0), (1, 1), (1, 1))), (28, 28), (1, 2))
    return views[np.arange(len(images)), *np.random.randint(0, 3, (2, len(images)))][:, None]


def loss(logits, labels):
    return logits.sparse_categorical_crossentropy(labels, label_smoothing=0.1)


def fit(X, Y, seed=0):
    Tensor.manual_seed(seed)
    np.random.seed(seed)
    model = Net()
    optimizer = nn.optim.AdamW(nn.state.get_parameters(model), nn.optim.cosine_schedule(0.01, STEPS, warmup=100))
    train(model, X, Y, optimizer, STEPS, lossfn=loss, transform=shifted)
    return model


if __name__ == "__main__":
    X_train, Y_train, X_test, Y_test = nn.datasets.mnist(*sys.argv[1:2])
    start = time.perf_counter()
    model = fit(X_train, Y_train)
    print(f"Trained in {time.perf_counter() - start:.1f} s. Test accuracy: {evaluate(model, X_test, Y_test):.2%}")
    tinsmith.save_package(model, "out/mnist.tinsmith", {"input": (None, 1, 28, 28)}, labels=list("0123456789"))
