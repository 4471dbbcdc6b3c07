"""The public class. Its methods are in the modules that it inherits from, one module to a job."""

from contextlib import _GeneratorContextManager

from tinsmith.tensor import recording
from tinsmith.tensor.creation import Creation


class _TensorType(type):
    @property
    def training(cls) -> bool:
        """Whether dropout and batch norm act as in training, in this thread."""
        return recording.training.get()

    @training.setter
    def training(cls, mode: bool) -> None:
        recording.training.set(bool(mode))


class Tensor(Creation, metaclass=_TensorType):
    """A lazy array. Operations build a graph, which runs when `numpy`, `item` or `realize` needs the value."""

    @staticmethod
    def train(mode: bool = True) -> "_GeneratorContextManager[None]":
        """Training mode, as a `with` block or a decorator."""
        return recording.training_mode(bool(mode))
