"""Random numbers as a hash of (seed, draw, position), so that a compiled step is a pure function of its state."""

import math
import os
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from tinsmith.errors import UnsupportedError
from tinsmith.ir import Node, Op, build
from tinsmith.ir.dtype import FLOAT32, INT32, DType, Shape
from tinsmith.ir.evaluate import value_of
from tinsmith.tensor.recording import active
from tinsmith.tensor.storage import Storage

T = TypeVar("T", bound=Storage)
Bits = Callable[[int], Node]  # Gives independent uint32 noise for each stream number.
_NEXT_DRAW = np.array([0, 0, 1], np.uint32)

# The seed's two halves, and the number of draws so far.
state = Storage.from_array(np.zeros(3, np.uint32))


def seed(value: int) -> None:
    if active.get() is not None:
        raise UnsupportedError("manual_seed cannot be part of a jitted or compiled function. Call it before.")
    state.set_array(np.array([value % 2**32, (value >> 32) % 2**32, 0], np.uint32))


seed(int.from_bytes(os.urandom(8)))


def _mix(x: Node) -> Node:
    """A bijection on uint32 in which every input bit flips each output bit half the time: MurmurHash3's constants."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        x = build.elementwise(Op.XOR, x, build.elementwise(Op.SHIFT_RIGHT, x, shift))
        x = x if factor == 1 else x * factor
    return x


def _bits(words: Node, shape: Shape, stream: int) -> Node:
    """Two keyed rounds. With one key, two draws would be shifted copies of one sequence."""
    low, high, count = (build.reshape(build.slice_axis(words, 0, index, index + 1), ()) for index in range(3))
    offset = _mix(_mix(_mix(low + 0x9E3779B9) + high) + count * 2 + stream)
    mask = _mix(offset + _mix(high + 0x7F4A7C15) + low)
    position = offset  # Summed an axis at a time, starting from the key, so that no full-size table is ever stored.
    for axis, size in enumerate(shape):
        steps = np.arange(size).reshape(size, *[1] * (len(shape) - axis - 1)) * math.prod(shape[axis + 1 :])
        position = position + build.constant(steps.astype(np.uint32))
    return _mix(build.elementwise(Op.XOR, _mix(position), mask))


def draw(kind: type[T], shape: Shape, dtype: DType, transform: Callable[[Bits], Node]) -> T:
    """The next draw, with the same numbers inside `jit` as outside it."""

    def noise(words: Node) -> Node:
        return build.cast(transform(lambda stream: _bits(words, shape, stream)), dtype)

    recording = active.get()
    if recording is None:
        before = state.value()
        state.set_array(before + _NEXT_DRAW)
        return kind.deferred(shape, dtype, lambda: value_of(noise(build.parameter(before))))
    if recording.snapshot:
        raise UnsupportedError("A compiled model cannot draw random numbers. Make them an input, or use jit.")
    words = state.node
    state.set_node(words + build.constant(_NEXT_DRAW))
    return kind.from_node(noise(words))


def unit(bits: Node) -> Node:
    """Uniform in [0, 1), from the 24 bits that a float32 holds."""
    return build.cast(build.cast(build.elementwise(Op.SHIFT_RIGHT, bits, 8), INT32), FLOAT32) * 2.0**-24


def gaussian(bits: Bits) -> Node:
    """Box and Muller's transform."""
    radius = build.elementwise(Op.SQRT, -2 * build.elementwise(Op.LOG, 1 - unit(bits(0))))
    return radius * build.elementwise(Op.COS, 2 * math.pi * unit(bits(1)))
