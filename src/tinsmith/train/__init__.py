"""Training and evaluation on NumPy arrays, with one compiled call per step, and that step as C."""

from tinsmith.train.checkpoint import History
from tinsmith.train.export import export_step
from tinsmith.train.loop import evaluate, train

__all__ = ["History", "evaluate", "export_step", "train"]
