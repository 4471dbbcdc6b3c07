"""The table of gradient rules, and the walk that applies them from a result back to its sources."""

from collections.abc import Callable, Collection, Sequence

from tinsmith.errors import UnsupportedError
from tinsmith.ir import Node, Op, build
from tinsmith.ir.graph import topological
from tinsmith.ir.node import origin

Gradients = Sequence[Node | None]
Rule = Callable[..., Gradients]  # (the gradient of the result, the result, *its inputs) -> one gradient per input
GRADIENTS: dict[Op, Rule] = {}


def gradient(*ops: Op) -> Callable[[Rule], Rule]:
    """Register a rule. It may leave a gradient at its broadcast shape: the walk sums it down to the input's."""

    def register(rule: Rule) -> Rule:
        GRADIENTS.update(dict.fromkeys(ops, rule))
        return rule

    return register


def _summed_to(grad: Node, source: Node) -> Node:
    return build.reduce(Op.SUM, grad, [axis for axis, size in enumerate(source.shape) if grad.shape[axis] != size])


def gradients(
    root: Node, seed: Node, targets: Collection[Node], stop: Callable[[Node], bool] = lambda node: False
) -> dict[Node, Node]:
    """The gradient of `sum(root * seed)` for each target that reaches `root` through floats.

    Nothing flows past a node where `stop` holds.
    """
    wanted = set(targets)
    on_path: dict[Node, None] = {}
    for node in topological([root], stop):
        reached = node in wanted or (not stop(node) and any(source in on_path for source in node.inputs))
        if reached and node.dtype.kind == "f":
            on_path[node] = None

    totals = {root: seed} if root in on_path else {}
    for node in reversed(on_path):
        if node not in totals or stop(node) or not any(source in on_path for source in node.inputs):
            continue
        if node.op not in GRADIENTS:
            raise UnsupportedError(f"{node.op.name.lower()} has no gradient.")
        with origin(f"{node.origin} gradient" if node.origin else ""):
            for source, grad in zip(node.inputs, GRADIENTS[node.op](totals[node], node, *node.inputs), strict=True):
                if grad is not None and source in on_path:
                    part = _summed_to(grad, source)
                    totals[source] = totals[source] + part if source in totals else part
    return {target: totals[target] for target in targets if target in totals}
