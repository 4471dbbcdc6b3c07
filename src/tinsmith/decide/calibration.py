"""Makes a probability mean the share of such answers that are right, and measures how well it does."""

import numpy as np

from tinsmith.decide.answers import softmax
from tinsmith.ir.dtype import Array

BINS = 15
SCALES = (0.02, 20.0)


def best_scale(logits: Array, labels: Array) -> float:
    """The factor on held-out logits with the least cross-entropy: the inverse of a temperature.

    As in Platt scaling, n right answers in a row justify a probability of (n + 1) / (n + 2), and not of 1.
    """
    count, options = logits.shape
    true = logits[np.arange(count), labels]
    wanted = ((count + 1) * true + (logits.sum(1) - true) / (options - 1)).mean() / (count + 2)
    low, high = SCALES
    for _ in range(16):  # The loss is convex in the scale, and its slope is the expected logit less the wanted one.
        middle = (low * high) ** 0.5
        too_sure = (softmax(middle * logits) * logits).sum(1).mean() > wanted
        low, high = (low, middle) if too_sure else (middle, high)
    return float(middle)


def calibration_error(confidences: Array, right: Array) -> float:
    """The expected calibration error: the gap between confidence and accuracy, over equal bins of confidence."""
    bins = np.minimum((confidences * BINS).astype(int), BINS - 1)
    return float(np.abs(np.bincount(bins, confidences - right)).sum() / len(right))
