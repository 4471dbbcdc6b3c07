"""Operations on one element at a time."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tinsmith.ir.dtype import BOOL, Array, DType
from tinsmith.ir.node import Node
from tinsmith.ir.op import Op
from tinsmith.ir.ops.registry import Type, broadcast_shapes, primitive, require, same_dtype

FLOATS, NUMBERS, INTEGERS, BITS, ANY = "f", "fiu", "iu", "biu", "fiub"  # NumPy's kind codes


def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x.astype(np.float64)))


def divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def power(a: Array, b: Array) -> Any:
    if a.dtype.kind != "i":
        return np.power(a, b)
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.where(b < 0, b & 1, b)))


def bfloat_pair(a: Array, b: Array) -> Any:
    def rounded(x: Array) -> Any:
        bits = x.view(np.uint32)
        return np.where(np.isnan(x), np.uint32(0xFFFF), (bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16)

    return np.asarray(rounded(a) | rounded(b) << 16).view(np.float32)


TABLE: dict[Op, tuple[str, Callable[..., Any]]] = {
    Op.NEG: (NUMBERS, np.negative),
    Op.ABS: (NUMBERS, np.abs),
    Op.RELU: (NUMBERS, lambda x: np.maximum(x, 0)),
    Op.EXP: (FLOATS, np.exp),
    Op.LOG: (FLOATS, np.log),
    Op.SQRT: (FLOATS, np.sqrt),
    Op.SIGMOID: (FLOATS, sigmoid),
    Op.SILU: (FLOATS, lambda x: x * sigmoid(x)),
    Op.TANH: (FLOATS, np.tanh),
    Op.ERF: (FLOATS, np.vectorize(math.erf, otypes=[np.float64])),
    Op.SIN: (FLOATS, np.sin),
    Op.COS: (FLOATS, np.cos),
    Op.ATAN: (FLOATS, np.arctan),
    Op.FLOOR: (FLOATS, np.floor),
    Op.CEIL: (FLOATS, np.ceil),
    Op.ROUND: (FLOATS, np.rint),
    Op.NOT: (BITS, np.invert),
    Op.ADD: (NUMBERS, np.add),
    Op.SUB: (NUMBERS, np.subtract),
    Op.MUL: (NUMBERS, np.multiply),
    Op.DIV: (NUMBERS, divide),
    Op.FMOD: (NUMBERS, np.fmod),
    Op.POW: (NUMBERS, power),
    Op.MAXIMUM: (ANY, np.maximum),
    Op.MINIMUM: (ANY, np.minimum),
    Op.AND: (BITS, np.bitwise_and),
    Op.OR: (BITS, np.bitwise_or),
    Op.XOR: (BITS, np.bitwise_xor),
    Op.SHIFT_LEFT: (INTEGERS, np.left_shift),
    Op.SHIFT_RIGHT: (INTEGERS, np.right_shift),
    Op.EQUAL: (ANY, np.equal),
    Op.LESS: (ANY, np.less),
    Op.LESS_EQUAL: (ANY, np.less_equal),
    Op.MULTIPLY_ADD: (FLOATS, lambda a, b, c: a * b + c),
    Op.BFLOAT_PAIR: (FLOATS, bfloat_pair),
}
COMPARISONS = frozenset({Op.EQUAL, Op.LESS, Op.LESS_EQUAL})
ELEMENTWISE = frozenset({*TABLE, Op.WHERE, Op.CAST, Op.QUANTIZE})


def _register(op: Op, kinds: str, function: Callable[..., Any]) -> None:
    def infer(_: None, *inputs: Node) -> Type:
        dtype = same_dtype(*inputs)
        require(dtype.kind in kinds, "it is not defined for that type")
        return broadcast_shapes([node.shape for node in inputs]), BOOL if op in COMPARISONS else dtype

    primitive(op, infer)(lambda _, *arrays: function(*arrays))


for _op, _row in TABLE.items():
    _register(_op, *_row)


def where_type(_: None, condition: Node, a: Node, b: Node) -> Type:
    require(condition.dtype == BOOL, "the condition must be bool")
    return broadcast_shapes([condition.shape, a.shape, b.shape]), same_dtype(a, b)


@primitive(Op.WHERE, where_type)
def where(_: None, condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


@primitive(Op.CAST, lambda dtype, x: (x.shape, dtype))
def cast(dtype: DType, x: Array) -> Array:
    return x.astype(dtype)


@primitive(Op.QUANTIZE, lambda dtype, *inputs: (broadcast_shapes([node.shape for node in inputs]), dtype))
def quantize(dtype: DType, x: Array, low: Array, high: Array, zero: Array) -> Any:
    return (np.rint(np.minimum(np.fmax(x, low), high)) + zero).astype(dtype)
