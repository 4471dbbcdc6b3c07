"""Linear quantisation: real = (integer - zero point) * scale. Products of quantised tensors are exact, in int32."""

from typing import Any

import numpy as np

from tinsmith.frontends.onnx.halves import widened
from tinsmith.frontends.onnx.ops.common import clamp, on_axis
from tinsmith.frontends.onnx.ops.convolution import conv
from tinsmith.frontends.onnx.ops.movement import repeated
from tinsmith.frontends.onnx.registry import onnx_op, valid
from tinsmith.frontends.onnx.tensors import element_type
from tinsmith.ir import Node, Op, build
from tinsmith.ir.dtype import FLOAT32, INT32, DType, highest, lowest


def _spread(values: Node, x: Node, axis: int, block_size: int = 0) -> Node:
    """A scale or zero point that is per tensor, per axis or per block, shaped to broadcast against `x`."""
    if values.size == 1:
        return build.reshape(values, ())
    if not block_size:
        return on_axis(values, axis, x.rank)
    axis = build.axis_index(axis, x.rank)
    return build.slice_axis(repeated(values, axis, min(block_size, x.shape[axis]), each=True), axis, 0, x.shape[axis])


def _saturated(steps: Node, zero: Node | None, dtype: DType) -> Node:
    valid(dtype.kind in "iu", f"it cannot quantise to {dtype}")
    rounded = build.elementwise(Op.ROUND, build.cast(steps, FLOAT32))
    shifted = rounded if zero is None else rounded + build.cast(zero, FLOAT32)
    return build.cast(clamp(shifted, lowest(dtype), highest(dtype)), dtype)


@onnx_op("QuantizeLinear", exact_types=True)
def quantize(
    x: Node,
    scale: Node,
    zero: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Node:
    dtype = element_type(output_dtype) if output_dtype else np.dtype(np.uint8) if zero is None else zero.dtype
    working = element_type(precision) if precision else scale.dtype if scale.dtype.kind == "f" else FLOAT32
    steps = build.cast(x, working) / build.cast(_spread(scale, x, axis, block_size), working)
    return _saturated(steps, None if zero is None else _spread(zero, x, axis, block_size), dtype)


@onnx_op("DequantizeLinear", exact_types=True)
def dequantize(
    x: Node, scale: Node, zero: Node | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Node:
    steps = build.cast(x, FLOAT32)
    if zero is not None:
        steps = steps - build.cast(_spread(zero, x, axis, block_size), FLOAT32)
    real = steps * widened(_spread(scale, x, axis, block_size))
    return build.cast(real, element_type(output_dtype) if output_dtype else scale.dtype)


@onnx_op("DynamicQuantizeLinear")
def dynamic_quantize(x: Node) -> tuple[Node, Node, Node]:
    low = build.minimum(build.reduce(Op.MIN, x, keepdims=False), 0)
    high = build.maximum(build.reduce(Op.MAX, x, keepdims=False), 0)
    scale = build.where(build.equal(high, low), 1, (high - low) / 255)
    zero = _saturated(-low / scale, None, np.dtype(np.uint8))
    return quantize(x, scale, zero), scale, zero


def _centred(x: Node, zero: Node | None, axis: int) -> Node:
    """A vector of zero points lies along `axis`."""
    if zero is None:
        return build.cast(x, INT32)
    return build.cast(x, INT32) - build.cast(_along(zero, x, axis), INT32)


def _along(values: Node, x: Node, axis: int) -> Node:
    return values if values.rank > 1 else _spread(values, x, axis)


@onnx_op("MatMulInteger")
def matmul_integer(a: Node, b: Node, a_zero: Node | None = None, b_zero: Node | None = None) -> Node:
    return build.matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1))


@onnx_op("ConvInteger")
def conv_integer(x: Node, w: Node, x_zero: Node | None = None, w_zero: Node | None = None, **window: Any) -> Node:
    return conv(_centred(x, x_zero, 1), _centred(w, w_zero, 0), **window)


@onnx_op("QLinearMatMul")
def quantized_matmul(
    a: Node, a_scale: Node, a_zero: Node, b: Node, b_scale: Node, b_zero: Node, scale: Node, zero: Node
) -> Node:
    total = build.cast(matmul_integer(a, b, a_zero, b_zero), FLOAT32)
    factor = _along(a_scale, a, -2) * _along(b_scale, b, -1) / _along(scale, total, -1)
    return _saturated(total * factor, _along(zero, total, -1), zero.dtype)


@onnx_op("QLinearConv")
def quantized_conv(
    x: Node,
    x_scale: Node,
    x_zero: Node,
    w: Node,
    w_scale: Node,
    w_zero: Node,
    scale: Node,
    zero: Node,
    bias: Node | None = None,
    **window: Any,
) -> Node:
    total = build.cast(conv(_centred(x, x_zero, 1), _centred(w, w_zero, 0), bias, **window), FLOAT32)
    factor = build.reshape(x_scale, ()) * _spread(w_scale, total, 1) / build.reshape(scale, ())
    return _saturated(total * factor, build.reshape(zero, ()), zero.dtype)
