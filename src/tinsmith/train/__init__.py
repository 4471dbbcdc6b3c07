"""Training and evaluation on NumPy arrays, with one compiled call per step."""

from tinsmith.train.checkpoint import History
from tinsmith.train.loop import evaluate, train

__all__ = ["History", "evaluate", "train"]
