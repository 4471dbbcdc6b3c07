"""Writes nodes as MIL, with transposes put off until an operation needs its axes in a certain order.

The portable graph's convolutions are channels-last and MIL's are channels-first. A value therefore remembers the order
that its axes are stored in, and most operations work in the order that they find.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from coremltools.converters.mil import Builder as mb

from tinsmith.coreml.ranks import HIGHEST_RANK
from tinsmith.errors import TinsmithError, UnsupportedError
from tinsmith.ir import Graph, Node, Op, build
from tinsmith.ir.dtype import Array, DType
from tinsmith.ir.evaluate import value_of
from tinsmith.ir.graph import topological
from tinsmith.ir.node import origin

Order = tuple[int, ...]
TYPE_NAMES = {"bool": "bool", "int32": "int32", "float16": "fp16", "float32": "fp32"}


@dataclass(frozen=True)
class Value:
    """`variable` holds the node transposed by `order`. A scalar is held as a vector of one."""

    variable: Any
    order: Order


# A rule gives a value, or a node that means the same, or None to leave the node to the next rule for its op.
Rule = Callable[["Writer", Node], Value | Node | None]
RULES: dict[Op, list[Rule]] = {}


def rule(*ops: Op, first: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for op in ops:
            rules = RULES.setdefault(op, [])
            rules.insert(0 if first else len(rules), function)
        return function

    return register


def stored_type(dtype: DType) -> DType:
    """Core ML computes on one type of integer, and has no float64."""
    return np.dtype(np.int32) if dtype.kind in "iu" else np.dtype(np.float32) if dtype.itemsize == 8 else dtype


def in_order(node: Node) -> Order:
    return tuple(range(node.rank))


def refusal(node: Node, reason: str) -> UnsupportedError:
    where = f' in "{node.origin}"' if node.origin else ""
    operands = ", ".join(f"{x.dtype}{list(x.shape)}" for x in node.inputs)
    return UnsupportedError(f"Core ML cannot express {node.op.name.lower()}({operands}){where}: {reason}.")


def constant_array(node: Node) -> Array:
    values = value_of(node)
    stored = values.astype(stored_type(node.dtype), copy=False)
    if node.dtype.kind in "iu" and not np.array_equal(stored, values):
        raise UnsupportedError(f"Core ML's integers have 32 bits, and the model holds {values[stored != values][0]}.")
    return stored


class Writer:
    def __init__(self, graph: Graph, inputs: Sequence[Any]) -> None:
        self.graph = graph
        self._values = {
            node: Value(self.cast(variable, node.dtype), in_order(node))
            for node, variable in zip(graph.inputs, inputs, strict=True)
        }
        self._variables: dict[tuple[Node, Order], Any] = {}
        # A product is written without its bias and then with it. Both times it should find the same constant.
        self.matrix = cache(lambda weights: build.reshape(weights, weights.shape[-2:]))

    def value(self, node: Node) -> Value:
        """Writes whatever is missing under a computed node. Steps that a later rule absorbs are left as dead code."""
        for step in topological([node], stop=lambda x: x.static or x in self._values):
            if not step.static and step not in self._values:
                self._values[step] = self._write(step)
        return self._values[node]

    def _write(self, node: Node) -> Value:
        if node.rank > HIGHEST_RANK:
            raise refusal(node, f"its tensors have at most {HIGHEST_RANK} axes")
        for candidate in RULES.get(node.op, ()):
            try:
                with origin(node.origin):
                    result = candidate(self, node)
            except TinsmithError:
                raise
            except ValueError as error:  # How MIL's builder refuses operands.
                raise refusal(node, " ".join(str(error).split()).rstrip(".!")) from error
            if result is not None:
                return self.value(result) if isinstance(result, Node) else result
        raise refusal(node, "it has no such operation")

    def order(self, *nodes: Node) -> Order:
        """The order of the largest computed operand."""
        return self.value(max((x for x in nodes if not x.static), key=lambda x: x.size)).order

    def get(self, node: Node, order: Order | None = None) -> Any:
        """The variable for `node` transposed by `order`."""
        order = in_order(node) if order is None else order
        if (node, order) not in self._variables:
            self._variables[node, order] = self._arranged(node, order)
        return self._variables[node, order]

    def _arranged(self, node: Node, order: Order) -> Any:
        if node.static:
            return mb.const(val=np.ascontiguousarray(constant_array(node).transpose(order)))
        value = self.value(node)
        if self.same_memory(node, value.order, order):
            return self.reshape(value.variable, [node.shape[axis] for axis in order])
        return mb.transpose(x=value.variable, perm=[value.order.index(axis) for axis in order])

    @staticmethod
    def same_memory(node: Node, a: Order, b: Order) -> bool:
        return [axis for axis in a if node.shape[axis] > 1] == [axis for axis in b if node.shape[axis] > 1]

    @staticmethod
    def reshape(variable: Any, shape: Sequence[int]) -> Any:
        sizes = tuple(shape) or (1,)
        return variable if tuple(variable.shape) == sizes else mb.reshape(x=variable, shape=sizes)

    @staticmethod
    def cast(variable: Any, dtype: DType) -> Any:
        name = TYPE_NAMES[stored_type(dtype).name]
        return variable if variable.is_tensor_or_scalar_of(name) else mb.cast(x=variable, dtype=name)
