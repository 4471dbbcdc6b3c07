"""Made-up inputs for timing a graph."""

import numpy as np

from tinsmith.ir.dtype import Array
from tinsmith.ir.graph import Graph


def sample_inputs(graph: Graph) -> dict[str, Array]:
    """Seeded normal values for floats. Integers are zeros, the one value that is in range for every index."""
    random = np.random.default_rng(0)
    return {
        name: (random.standard_normal(node.shape) if node.dtype.kind == "f" else np.zeros(node.shape)).astype(
            node.dtype
        )
        for name, node in zip(graph.input_names, graph.inputs, strict=True)
    }
