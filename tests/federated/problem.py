"""A small problem to federate: which of four numbers is the largest. Files go in the current folder."""

import zipfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load

import tinsmith
from tinsmith import ExampleLog, Tensor, nn

MODEL, OUTPUT, STATE = Path("first.tinsmith"), Path("last.tinsmith"), Path("last.state")


class Net:
    def __init__(self):
        self.linear, self.norm = nn.Linear(4, 4), nn.BatchNorm(4)

    def __call__(self, x):
        return self.norm(self.linear(x))


def write_model(seed=0):
    Tensor.manual_seed(seed)
    tinsmith.save_package(Net(), MODEL, {"input": (None, 4)})


def examples(count, seed=0, spread=1.0, centre=0.0):
    inputs = np.random.default_rng(seed).normal(centre, spread, (count, 4)).astype(np.float32)
    return inputs, inputs.argmax(1)


def write_log(name, inputs=(), labels=(), targets=()):
    with ExampleLog(name) as log:
        for row, label in zip(inputs, labels, strict=True):
            log.log({"input": row, "label": label}, targets)
    return Path(name)


def changed_weights():
    """The names of those that differ between MODEL and OUTPUT."""
    before, after = (load(zipfile.Path(path, "weights.safetensors").read_bytes()) for path in (MODEL, OUTPUT))
    return {name for name in before if name.startswith(("linear", "norm")) and (before[name] != after[name]).any()}


def accuracy(path):
    inputs, labels = examples(500, seed=99)
    (scores,) = tinsmith.compile(path).run({"input": inputs}).values()
    return np.mean(scores.argmax(1) == labels)
