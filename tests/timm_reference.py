"""What timm and PyTorch make of a photograph. Tests that come here skip where those are not installed."""

import importlib
import importlib.util
import math

import numpy as np
import pytest
from PIL import Image

from tinsmith import models
from tinsmith.errors import DownloadError


def timm_models():
    if not all(map(importlib.util.find_spec, ("torch", "timm"))):
        pytest.skip("needs torch and timm")
    return importlib.import_module("benchmarks.timm_models")


def timm_name(network):
    return network._release.repository.removeprefix("timm/")


def trained_resnet18():
    try:
        return models.ResNet(18).load_from_pretrained()
    except DownloadError as error:
        pytest.skip(f"needs a download: {error}")


def timm_input(path, config):
    """timm's evaluation transform, which is torchvision's Resize, CenterCrop, ToTensor and Normalize on Pillow."""
    torch = pytest.importorskip("torch")
    size = config["input_size"][-1]
    short = math.floor(size / config["crop_pct"])
    with Image.open(path) as image:
        width, height = image.size
        scaled = (short, int(short * height / width)) if width <= height else (int(short * width / height), short)
        pixels = torch.tensor(np.asarray(image.convert("RGB").resize(scaled, Image.Resampling.BICUBIC)))
    left, top = (round((side - size) / 2.0) for side in scaled)
    crop = pixels[top : top + size, left : left + size] / 255
    return ((crop - torch.tensor(config["mean"])) / torch.tensor(config["std"])).permute(2, 0, 1)[None]
