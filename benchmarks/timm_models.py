"""timm's own networks, as the reference for tinsmith's tests and as the source of the benchmark's ONNX files."""

import importlib
import sys
import warnings
from pathlib import Path
from unittest.mock import MagicMock

import torch

SUBMODULES = ("datasets", "models", "models.feature_extraction", "ops.misc", "transforms", "transforms.functional")


def import_timm():
    """timm imports torchvision, which often does not match the installed PyTorch, and its networks never call it.

    So it gets a stand-in for the length of the import.
    """
    if "timm" in sys.modules or "torchvision" in sys.modules:
        return importlib.import_module("timm")
    stand_in = MagicMock()
    for base in ("FrozenBatchNorm2d", "ToTensor", "RandomCrop", "CenterCrop"):  # timm derives from or tests for these.
        setattr(stand_in, base, type(base, (), {}))
    stand_in.transforms = stand_in
    names = ["torchvision", *(f"torchvision.{name}" for name in SUBMODULES)]
    sys.modules.update(dict.fromkeys(names, stand_in))
    try:
        return importlib.import_module("timm")
    finally:
        for name in names:
            del sys.modules[name]


def seeded(name: str, images: torch.Tensor) -> torch.nn.Module:
    """An untrained network in which every layer matters.

    A new network has zero scales at the end of its residual branches, and running statistics that let the signal
    die out. So the scales and shifts are drawn at random, and the statistics are those of `images`.
    """
    torch.manual_seed(0)
    network = import_timm().create_model(name)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(layer.weight, 0.4, 0.8)
            torch.nn.init.normal_(layer.bias, std=0.2)
            layer.momentum = 1.0
    with torch.no_grad():
        network.train()(images)
    return network.eval()


def write_onnx(name: str, path: Path) -> None:
    """Export a seeded network for one 224x224 image. Trained weights would cost the same to run."""
    images = torch.randn(8, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    network = seeded(name, images)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network, (images[:1],), path, input_names=["input"], output_names=["logits"], opset_version=17, dynamo=False
        )
