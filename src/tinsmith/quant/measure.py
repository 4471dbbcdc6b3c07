"""How much quantising changes each layer, and the model's outputs."""

from collections.abc import Mapping, Sequence

import numpy as np

from tinsmith.ir import Graph, Node, Op, build
from tinsmith.ir.dtype import Array
from tinsmith.quant.calibration import Compile, Sample
from tinsmith.quant.layers import Layer, Rewriter
from tinsmith.quant.report import OutputError
from tinsmith.quant.sites import Weights


def _ratio(error: float, signal: float) -> float:
    """Of root mean squares, from the squares."""
    return 0.0 if error == 0 else float(np.sqrt(error / signal)) if 0 < signal < np.inf else np.inf


def _squares(x: Array) -> float:
    return float(np.square(x, dtype=np.float64).sum())


def weight_error(weights: Array, layer: Layer) -> float:
    restored = layer.values.astype(np.float32)
    return _ratio(
        _squares((restored if layer.scales is None else restored * layer.scales) - weights), _squares(weights)
    )


def _sums(exact: Node, rounded: Node) -> list[Node]:
    """By channel: the mean, the sum of squares around it, and the sum of squared errors."""
    y, error = (build.reshape(x, (-1, exact.shape[-1])) for x in (exact, rounded - exact))
    centred = y - (mean := build.mean(y, 0))
    return [mean, build.reduce(Op.SUM, centred * centred, 0), build.reduce(Op.SUM, error * error, 0)]


def product_errors(
    graph: Graph, found: Sequence[Weights], layers: Mapping[str, Layer], samples: Sequence[Sample], compile: Compile
) -> dict[str, float]:
    """For each layer alone, fed by the float model: the error of its result, over how much that result varies.

    A channel's mean does not count as signal, or an input with a large offset could lose all that it says unnoticed.
    """
    rewriter = Rewriter()
    sites = [(weights.name, site) for weights in found for site in weights.products]
    if not sites:
        return {}
    sums = [x for name, at in sites for x in _sums(at.user, rewriter.narrowed(at, at.user, name, layers[name]))]
    run = compile(Graph(graph.inputs, {str(index): x for index, x in enumerate(sums)}))
    # Sums of squares around the mean of all samples, by Welford's method.
    means, totals = [np.zeros(()) for _ in sites], {name: np.zeros(2) for name, _ in sites}
    for count, sample in enumerate(samples):
        results = iter(run(sample))
        for index, (name, site) in enumerate(sites):
            mean, spread, error = (next(results).astype(np.float64) for _ in range(3))
            shift, rows = mean - means[index], site.user.size // mean.size
            means[index] = means[index] + shift / (count + 1)
            totals[name] += error.sum(), spread.sum() + _squares(shift) * rows * count / (count + 1)
    return {name: _ratio(*total) for name, total in totals.items()}


def output_errors(graph: Graph, narrow: Graph, samples: Sequence[Sample], compile: Compile) -> dict[str, OutputError]:
    """For the float outputs, with every layer quantised at once."""
    runs = compile(graph), compile(narrow)
    totals = {name: np.zeros(4) for name, node in graph.outputs.items() if node.dtype.kind == "f" and node.size}
    for sample in samples:
        for name, exact, rounded in zip(graph.outputs, *(run(sample) for run in runs), strict=True):
            if name in totals:
                finite, same = np.isfinite(exact), np.atleast_1d(exact).argmax(-1) == np.atleast_1d(rounded).argmax(-1)
                totals[name] += (
                    _squares(rounded[finite] - exact[finite]),
                    _squares(exact[finite]),
                    same.sum(),
                    same.size,
                )
    return {name: OutputError(_ratio(*total[:2]), float(total[2] / total[3])) for name, total in totals.items()}
