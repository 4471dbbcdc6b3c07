"""From logits to what a caller gets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinsmith.decide.heads import Head
from tinsmith.errors import ModelError
from tinsmith.ir.dtype import Array


@dataclass(frozen=True)
class Answer:
    """`choice` is None where the head abstains, and a list, likeliest first, where it allows several."""

    choice: str | list[str] | None
    probabilities: dict[str, float]


class Decision(dict[str, Answer]):
    """An answer for each head. `truncated` says that the end of the text was past the largest bucket, and not read."""

    def __init__(self, answers: Mapping[str, Answer], truncated: bool) -> None:
        super().__init__(answers)
        self.truncated = truncated

    def to_json(self) -> dict[str, Any]:
        note = {"truncated": True} if self.truncated else {}
        return {name: {"choice": x.choice, "probabilities": x.probabilities, **note} for name, x in self.items()}


def softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    shares: Array = powers / powers.sum(-1, keepdims=True)
    return shares


def answer(head: Head, logits: Array, abstain: bool) -> Answer:
    scores = logits.astype(np.float64)
    if not np.isfinite(scores).all():
        raise ModelError(f"The model's scores for {head.name!r} are not finite. Its weights are damaged.")
    shares = np.exp(-np.logaddexp(0, -scores)) if head.multiple else softmax(scores)
    probabilities = dict(zip(head.options, shares.tolist(), strict=True))
    least = head.threshold if head.threshold is not None else 0.5 if head.multiple else 0.0
    ranked = [] if abstain else sorted(probabilities, key=probabilities.__getitem__, reverse=True)
    chosen = [option for option in ranked if probabilities[option] >= least]
    return Answer(chosen if head.multiple else next(iter(chosen), None), probabilities)
