"""Image classifiers, with timm's layer names and trained weights."""

from tinsmith.models.efficientnet import EfficientNet
from tinsmith.models.resnet import ResNet

__all__ = ["EfficientNet", "ResNet"]
