"""Reverse-mode differentiation, from portable graph to portable graph."""

from tinsmith.grad import composites, contraction, elementwise, movement, reduction
from tinsmith.grad.reverse import gradients

__all__ = ["composites", "contraction", "elementwise", "gradients", "movement", "reduction"]
