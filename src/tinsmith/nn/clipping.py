"""Limits on gradients, to apply between `backward` and `step`."""

from collections.abc import Iterable

from tinsmith.tensor import Tensor


def _with_grads(params: Iterable[Tensor]) -> dict[Tensor, Tensor]:
    return {param: param.grad for param in params if param.grad is not None}


def clip_grad_norm(params: Iterable[Tensor], max_norm: float) -> Tensor:
    """Scale all gradients together, to a Euclidean norm of at most `max_norm`. Returns the norm that they had."""
    grads = _with_grads(params)
    norm = sum((grad.square().sum() for grad in grads.values()), Tensor.zeros()).sqrt()
    factor = (max_norm / (norm + 1e-6)).minimum(1)
    for param, grad in grads.items():
        param.grad = grad * factor.cast(grad.dtype)
    return norm


def clip_grad_value(params: Iterable[Tensor], limit: float) -> None:
    """Bring each element of each gradient within -limit..limit."""
    for param, grad in _with_grads(params).items():
        param.grad = grad.clip(-limit, limit)
