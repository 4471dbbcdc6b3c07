"""Trains a small convolutional net on MNIST, and builds it into digits.wasm beside this file.

python examples/web/make_model.py [MNIST_FOLDER]
python -m http.server --bind 127.0.0.1 --directory examples/web
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

import tinsmith
from tinsmith import Tensor, nn
from tinsmith.train import evaluate, train

STEPS = 2000


class Digits:
    def __init__(self):
        self.first, self.second, self.head = nn.Conv2d(1, 8, 3), nn.Conv2d(8, 16, 3), nn.Linear(400, 10)

    def __call__(self, pixels):
        x = self.first(pixels / 255).relu().max_pool2d()
        return self.head(self.second(x).relu().max_pool2d().flatten(1))


Tensor.manual_seed(0)
np.random.seed(0)
X_train, Y_train, X_test, Y_test = nn.datasets.mnist(*sys.argv[1:2])
model = Digits()
optimizer = nn.optim.Adam(nn.state.get_parameters(model), lr=nn.optim.cosine_schedule(0.01, STEPS))
train(model, X_train, Y_train, optimizer, STEPS)
print(f"Test accuracy: {evaluate(model, X_test, Y_test):.1%}", flush=True)

package = Path(__file__).with_name("digits.tinsmith")
tinsmith.save_package(lambda pixels: model(pixels).softmax(), package, shapes={"input": (1, 1, 28, 28)})
subprocess.run([sys.executable, "-m", "tinsmith", "build", package, "-o", package.with_suffix(".wasm")], check=True)
