"""Layers, optimisers, data sets and the state of models. A model is any plain object that holds tensors and layers."""

from tinsmith.nn import datasets, optim, state
from tinsmith.nn.layers import Conv2d, Embedding, Linear
from tinsmith.nn.normalization import BatchNorm, BatchNorm2d, GroupNorm, LayerNorm

__all__ = [
    "BatchNorm",
    "BatchNorm2d",
    "Conv2d",
    "Embedding",
    "GroupNorm",
    "LayerNorm",
    "Linear",
    "datasets",
    "optim",
    "state",
]
