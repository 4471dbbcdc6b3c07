"""Winograd's F(m, 3) for 3x3 convolutions: its matrices, its cost, and the kernels that stand for it.

y = A [(G g G') * (B d B')] A' takes (m + 2)^2 multiplies for m^2 outputs, where the direct form takes 9 m^2.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from tinsmith.ir import Node, build
from tinsmith.ir.dtype import FLOAT32, Array
from tinsmith.lower import pack
from tinsmith.lower.kernel import Patches, WinogradInput, WinogradProduct, call
from tinsmith.lower.tiles import choose_tile
from tinsmith.lower.view import ceil_div
from tinsmith.target import Target

# Pairs of opposite points let the transforms share their even and odd halves. Points near 1 and its reciprocals keep
# the coefficients, and so the rounding errors, small.
POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
TRANSFORM_CYCLES = {2: 80, 4: 260}  # For one vector of one patch, in either direction, its trip to memory included.
WORTHWHILE = 0.92  # Winograd costs memory and accuracy, so it has to win clearly.
FEWEST_TILES, MOST_TILES = 3, 8  # In a block: enough to repay streaming the weights, and few enough for L1.
FEWEST_BLOCKS = 8  # With fewer, the threads share panels instead, and so they share one transformed input.


@dataclass(frozen=True)
class Transforms:
    data: Array  # B, [m + 2, m + 2]
    filter: Array  # G, [m + 2, 3]
    output: Array  # A, [m, m + 2]


@cache
def transforms(m: int) -> Transforms:
    """Toom-Cook: G and A evaluate polynomials at the points and at infinity, and B holds Lagrange's basis."""
    points = np.array(POINTS[m], np.float64)
    others = [np.delete(points, index) for index in range(len(points))]
    data = np.array([*(np.append(np.poly(rest)[::-1], 0) for rest in others), np.poly(points)[::-1]])
    scales = [np.prod(point - rest) for point, rest in zip(points, others, strict=True)]

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return Transforms(data, evaluation(3) / np.array([*scales, 1])[:, None], evaluation(m).T)


def with_traffic(cycles: float, weights: int, target: Target) -> float:
    """Streaming the weights overlaps with the arithmetic, though not perfectly."""
    streaming = 4 * weights / target.memory_bytes_per_cycle
    return max(cycles, streaming) + 0.3 * min(cycles, streaming)


def cycles(patches: Patches, columns: int, static: bool, target: Target) -> float:
    channels = patches.image[3]
    products = patches.points * choose_tile(patches.count, patches.count, columns, channels, target)[1]
    vectors = ceil_div(channels, target.lanes) + ceil_div(columns, target.lanes)
    weights = patches.points * channels * columns
    repacking = 0 if static else 12 * weights / target.lanes
    return with_traffic(products, weights, target) + patches.count * vectors * TRANSFORM_CYCLES[patches.m] + repacking


def choose(node: Node, target: Target) -> Patches | None:
    """The cheapest F(m, 3) for a convolution, or None if the direct form is as good or the only one."""
    window, (image, filter_) = node.attrs.window, node.inputs
    if (window.kernel, window.strides, window.dilations, node.attrs.groups) != ((3, 3), (1, 1), (1, 1), 1):
        return None
    if target.lanes == 1:  # Without vectors, the transforms and the larger weights never pay.
        return None
    pixels, columns = math.prod(node.shape[:-1]), node.shape[-1]
    direct = choose_tile(pixels, node.shape[2], columns, 9 * image.shape[-1], target)[1]
    options = [Patches(image.shape, window.pads, m, target.lanes) for m in POINTS]
    costs = {patches: cycles(patches, columns, filter_.static, target) for patches in options}
    best = min(costs, key=costs.__getitem__)
    return best if costs[best] < WORTHWHILE * with_traffic(direct, filter_.size, target) else None


def conv(node: Node, patches: Patches, target: Target) -> Node:
    image, filter_ = node.inputs
    channels, columns = filter_.shape[-2:]
    tile, _ = choose_tile(patches.count, patches.count, columns, channels, target)
    tiles = ceil_div(patches.count, tile.rows)
    # A block's transformed input is read once for each panel, so it should stay in L2 beside the passing weights.
    fitting = target.l2_bytes // 2 // (4 * patches.points * channels * tile.rows)
    reads_image = fitting >= FEWEST_TILES and tiles >= FEWEST_BLOCKS * FEWEST_TILES
    most = min(fitting, tiles // FEWEST_BLOCKS) if reads_image else max(fitting, 5)
    block = ceil_div(tiles, ceil_div(tiles, min(most, MOST_TILES)))

    g = transforms(patches.m).filter
    by_panel = pack.panels(build.reshape(filter_, (9 * channels, columns)), tile.width)
    weights = build.matmul(build.constant(np.kron(g, g), FLOAT32), build.reshape(by_panel, (by_panel.shape[0], 9, -1)))
    transformed = image if reads_image else call(WinogradInput(patches), [image], (patches.points, patches.plane))
    return call(WinogradProduct(patches, columns, tile, block, reads_image), [transformed, weights], node.shape)
