"""The models that commands know by name."""

from collections.abc import Callable
from functools import partial

from tinsmith.models import efficientnet, resnet
from tinsmith.models.pretrained import PretrainedClassifier

NAMED: dict[str, Callable[[], PretrainedClassifier]] = {
    **{f"resnet{depth}": partial(resnet.ResNet, depth) for depth in resnet.RELEASES},
    **{f"efficientnet-b{n}": partial(efficientnet.EfficientNet, n) for n in range(len(efficientnet.VARIANTS))},
}


def find(name: str) -> Callable[[], PretrainedClassifier] | None:
    """The model's constructor. Case and punctuation vary between papers and libraries, so they do not count."""
    return next((create for known, create in NAMED.items() if _bare(known) == _bare(name)), None)


def _bare(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")
