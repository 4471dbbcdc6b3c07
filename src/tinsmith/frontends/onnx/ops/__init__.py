"""The operators, by family. Importing a module registers its operators."""

from tinsmith.frontends.onnx.ops import (
    activation,
    arithmetic,
    convolution,
    indexing,
    matrix,
    movement,
    normalization,
    pooling,
    reduction,
    sources,
)

__all__ = [
    "activation",
    "arithmetic",
    "convolution",
    "indexing",
    "matrix",
    "movement",
    "normalization",
    "pooling",
    "reduction",
    "sources",
]
