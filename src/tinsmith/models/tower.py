"""A residual tower with a value head and a policy head, in the style of AlphaZero."""

from collections.abc import Callable

import numpy as np

from tinsmith.errors import InputError
from tinsmith.nn import BatchNorm2d, Conv2d, Linear
from tinsmith.tensor import Tensor

PLANES, SQUARES, MOVE_PLANES, VALUES = 21, 64, 73, 5
FILES = "abcdefgh"
DIRECTIONS = ((1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1))  # (ranks, files), clockwise.
KNIGHT_JUMPS = ((2, 1), (1, 2), (-1, 2), (-2, 1), (-2, -1), (-1, -2), (1, -2), (2, -1))

Layers = list[Callable[[Tensor], Tensor]]


def _unit(inputs: int, outputs: int, size: int) -> Layers:
    return [Conv2d(inputs, outputs, size, padding=size // 2), BatchNorm2d(outputs), Tensor.relu]


def _flatten(x: Tensor) -> Tensor:
    return x.flatten(1)


class TowerNet:
    """Maps planes `[batch, 21, 8, 8]` to the logits "value", `[batch, 5]`, and "policy", `[batch, 1880]`.

    The policy head scores 73 kinds of move from each square. `moves` picks the policy from those, in the order of
    `chess_moves`. It is part of the state, so a checkpoint may bring another order.
    """

    def __init__(self, blocks: int, width: int) -> None:
        if blocks < 0 or width < 32 or width % 32:
            raise InputError(f"TowerNet takes 0 or more blocks and a width of 32, 64, 96..., not {blocks} and {width}.")
        self.stem = _unit(PLANES, width, 3)
        self.tower: list[Layers] = [
            [BatchNorm2d(width), Tensor.relu, *_unit(width, width, 3), Conv2d(width, width, 3, padding=1)]
            for _ in range(blocks)
        ]
        self.norm = BatchNorm2d(width)
        self.policy: Layers = [*_unit(width, width // 16, 1), Conv2d(width // 16, MOVE_PLANES, 1), _flatten]
        hidden = 2 * width
        self.value: Layers = [
            *_unit(width, width // 32, 1),
            *(_flatten, Linear(hidden, hidden), Tensor.relu, Linear(hidden, VALUES)),
        ]
        self.moves = Tensor(np.array(list(chess_moves().values()), np.int64), requires_grad=False)

    def __call__(self, planes: Tensor) -> dict[str, Tensor]:
        x = planes.sequential(self.stem)
        for block in self.tower:
            x = x + x.sequential(block)
        x = self.norm(x)
        return {"value": x.sequential(self.value), "policy": x.sequential(self.policy)[:, self.moves]}


def chess_moves() -> dict[str, int]:
    """Each move that a piece could ever make, in UCI's notation, with its place among the policy head's outputs.

    The player moves up the board. The kinds are 56 along lines, 8 of a knight and 9 underpromotions. A promotion to a
    queen shares the output of the plain step.
    """
    steps = [(ranks * far, files * far, "") for ranks, files in DIRECTIONS for far in range(1, 8)]
    steps += [(ranks, files, "") for ranks, files in KNIGHT_JUMPS]
    steps += [(1, files, piece) for piece in "nbr" for files in (-1, 0, 1)]
    moves = {}
    for kind, (ranks, files, piece) in enumerate(steps):
        for square in range(SQUARES):
            rank, file = divmod(square, 8)
            if not (0 <= rank + ranks < 8 and 0 <= file + files < 8) or (piece and rank != 6):
                continue
            move = f"{FILES[file]}{rank + 1}{FILES[file + files]}{rank + ranks + 1}"
            moves[move + piece] = kind * SQUARES + square
            if not piece and (rank, ranks) == (6, 1) and abs(files) <= 1:
                moves[move + "q"] = kind * SQUARES + square
    return moves
