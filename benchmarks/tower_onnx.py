"""`models.TowerNet` in PyTorch, which writes it as an ONNX file that every engine can read.

Usage: python -m benchmarks.tower_onnx BLOCKS WIDTH FILE.onnx
"""

import sys
from pathlib import Path

import torch
from torch import nn

from tinsmith.models.tower import MOVE_PLANES, PLANES, VALUES, chess_moves


def unit(inputs: int, outputs: int, size: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, padding=size // 2), nn.BatchNorm2d(outputs), nn.ReLU()]


class TorchTower(nn.Module):
    """Its state has the same names as TowerNet's. The weights and the batch norms' statistics are seeded."""

    def __init__(self, blocks: int, width: int) -> None:
        super().__init__()
        torch.manual_seed(0)
        hidden = 2 * width
        self.stem = nn.Sequential(*unit(PLANES, width, 3))
        self.tower = nn.ModuleList(
            nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(), *unit(width, width, 3), nn.Conv2d(width, width, 3, 1, 1))
            for _ in range(blocks)
        )
        self.norm = nn.BatchNorm2d(width)
        self.policy = nn.Sequential(*unit(width, width // 16, 1), nn.Conv2d(width // 16, MOVE_PLANES, 1), nn.Flatten())
        self.value = nn.Sequential(
            *unit(width, width // 32, 1), nn.Flatten(), nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, VALUES)
        )
        self.register_buffer("moves", torch.tensor(list(chess_moves().values())))
        for name, statistic in self.named_buffers():
            if "running" in name:
                statistic += 0.2 * torch.rand_like(statistic) - 0.1
        self.eval()

    def forward(self, planes):
        x = self.stem(planes)
        for block in self.tower:
            x = x + block(x)
        x = self.norm(x)
        return self.value(x), self.policy(x)[:, self.moves]


def write_tower(blocks: int, width: int, path: Path) -> Path:
    outputs = ["value", "policy"]
    torch.onnx.export(
        TorchTower(blocks, width),
        (torch.zeros(1, PLANES, 8, 8),),
        path,
        input_names=["input"],
        output_names=outputs,
        dynamic_axes={name: {0: "batch"} for name in ("input", *outputs)},
        opset_version=17,
        dynamo=False,
    )
    return path


if __name__ == "__main__":
    write_tower(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
