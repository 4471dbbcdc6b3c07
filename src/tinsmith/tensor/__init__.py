"""The lazy `Tensor`, a thin wrapper over `ir.build`, and the ways to turn Tensor code into a graph."""

from tinsmith.tensor.device import Device
from tinsmith.tensor.jit import jit
from tinsmith.tensor.tensor import Tensor

__all__ = ["Device", "Tensor", "jit"]
