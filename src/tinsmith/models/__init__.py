"""Image classifiers, with timm's layer names and trained weights, and a network for board games."""

from tinsmith.models.efficientnet import EfficientNet
from tinsmith.models.resnet import ResNet
from tinsmith.models.tower import TowerNet

__all__ = ["EfficientNet", "ResNet", "TowerNet"]
