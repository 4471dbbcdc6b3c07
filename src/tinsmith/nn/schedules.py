"""Learning rates as functions of the step count. They are part of the compiled step, so they never recompile it."""

import math
from collections.abc import Callable

from tinsmith.errors import InputError
from tinsmith.tensor import Tensor

Schedule = Callable[[Tensor], Tensor]  # From the number of steps already taken, as a float32 scalar.


def cosine_schedule(peak: float, steps: int, warmup: int = 0, final: float = 0.0) -> Schedule:
    """A straight rise to `peak` over `warmup` steps, then half a cosine that reaches `final` at `steps` and stays."""
    if not 0 <= warmup < steps:
        raise InputError(f"cosine_schedule needs 0 <= warmup < steps, not {warmup} and {steps}.")

    def rate(step: Tensor) -> Tensor:
        progress = ((step - warmup) / (steps - warmup)).minimum(1)
        decayed = final + (peak - final) * 0.5 * (1 + (math.pi * progress).cos())
        return (step < warmup).where(peak * (step + 1) / warmup, decayed) if warmup else decayed

    return rate


def step_schedule(initial: float, every: int, gamma: float = 0.1) -> Schedule:
    """`initial`, multiplied by `gamma` after every so many steps."""
    if every < 1:
        raise InputError(f"step_schedule needs every >= 1, not {every}.")
    return lambda step: initial * gamma ** (step // every)
