"""Runs a batch of any size as micro-batches, for a model whose samples are independent."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tinsmith.builder import Builder
from tinsmith.errors import TinsmithError
from tinsmith.ir import Graph
from tinsmith.ir.dtype import Array
from tinsmith.ir.ops.movement import VIEWS
from tinsmith.passes.expand_composites import expand_composites
from tinsmith.passes.rebatch import rebatch, same_function
from tinsmith.runtime.executable import Executable
from tinsmith.runtime.slices import Slices

SIZES = (1, 6, 12, 24, 48)  # Multiples of the usual tile heights.
FLOPS_PER_WEIGHT_BYTE = 12  # Enough arithmetic to hide the streaming of weights from beyond L2.
LARGE_BATCHES = (1021, 61)  # The second is for models whose tensors would be past the size limit at the first.


def arithmetic(graph: Graph) -> list[object]:
    return [node.op for node in expand_composites(graph).nodes if not node.static and node.op not in VIEWS]


def independent_pair(graph: Callable[[int], Graph]) -> Graph | None:
    """The model for two samples, if it is the same function of each sample in a small batch, a large one and alone.

    Shape arithmetic is folded on import, so only a comparison shows a model that uses the size of its batch.
    """

    def attempt(batch: int) -> Graph | None:
        try:
            return graph(batch)
        except TinsmithError:
            return None

    alone, pair, many = graph(1), attempt(2), next(filter(None, map(attempt, LARGE_BATCHES)), None)
    one, other = pair and rebatch(pair, 1), many and rebatch(many, 1)
    if not one or not other or not same_function(one, other):
        return None
    same_shapes = [node.shape for node in one.results] == [node.shape for node in alone.results]
    return pair if same_shapes and arithmetic(one) == arithmetic(alone) else None


def build_micro_batch(graph: Graph, builder: Builder) -> Executable | None:
    """The fewest samples that repay reading the weights, or more if they still fit in L2. None if that is one."""
    builder = replace(builder, threads=1)
    for size, larger in zip(SIZES, (*SIZES[1:], 0), strict=True):
        resized = rebatch(graph, size)
        assert resized
        program = builder.draft(resized)
        cache = program.target.l2_bytes
        repaid = program.weight_bytes <= cache or program.flops >= FLOPS_PER_WEIGHT_BYTE * program.weight_bytes
        if repaid and program.ram_bytes * larger > size * cache // 2:
            break
    assert resized
    return builder.build(resized, program) if size > 1 else None


class MicroBatched:
    """Whole micro-batches go first. The rows left over go one by one, so that nothing is padded."""

    def __init__(self, graph: Graph, single: Executable, builder: Builder) -> None:
        """`graph` is one that `rebatch` accepts, and `single` the same model for one sample."""
        several = build_micro_batch(graph, builder)
        self._single, self._rows = single, Slices(single, builder.threads)
        self._blocks = Slices(several, builder.threads) if several else self._rows

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        batch = len(arrays[0])
        outputs = [np.empty((batch, *spec.shape[1:]), spec.dtype) for spec in self._single.program.outputs]
        done = 0
        for slices in (self._blocks, self._rows):
            count = (batch - done) // slices.size
            if count:
                slices.run([*arrays, *outputs], done, count)
                done += count * slices.size
        return outputs
