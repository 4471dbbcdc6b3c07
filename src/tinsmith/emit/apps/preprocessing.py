"""How a photograph becomes a classifier's input. `models.images` and `c/resize.c` both follow this description."""

from dataclasses import dataclass

MAX_PIXELS = 120_000_000
MAX_ASPECT = 100  # Longer side over shorter. Scaling a sliver's shorter side up would take gigabytes.


@dataclass(frozen=True)
class Preprocessing:
    """Scale the shorter side to `resize` (bicubic, antialiased), cut out the central `size` x `size` pixels, and
    compute (level / 255 - mean) / std for each of red, green and blue. The result has shape (1, 3, size, size).
    """

    size: int
    resize: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    def __post_init__(self) -> None:
        if not 0 < self.size <= self.resize:
            raise ValueError(f"Cannot crop {self.size} pixels from a side of {self.resize}.")

    @property
    def shape(self) -> tuple[int, ...]:
        return (1, 3, self.size, self.size)
