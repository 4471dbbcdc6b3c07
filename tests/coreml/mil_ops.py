"""MIL's operations as its reference defines them for iOS 17 and 18, under their own parameter names.

An operation or a parameter that is missing here fails the test. So does a use that the reference leaves undefined.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

erf = np.vectorize(math.erf, otypes=[float])


def gelu(x, mode):
    if mode == "EXACT":
        return x * (1 + erf(x / math.sqrt(2))) / 2
    assert mode == "TANH_APPROXIMATION"
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def real_div(x, y):
    assert x.dtype.kind == "f"
    return x / y


def mod(x, y):
    assert (x >= 0).all() and (y >= 0).all()  # The reference does not say whose sign the result takes.
    return x % y


def softmax(x, axis):
    powers = np.exp(x - x.max(int(axis), keepdims=True))
    return powers / powers.sum(int(axis), keepdims=True)


def attention(query, key, value, attn_mask=0.0):
    assert query.ndim >= 3 and query.shape[:-2] == key.shape[:-2] == value.shape[:-2]
    assert np.asarray(attn_mask).dtype.kind == "f"
    return softmax(query @ key.swapaxes(-1, -2) / math.sqrt(query.shape[-1]) + attn_mask, -1) @ value


def layer_norm(x, axes, epsilon, gamma=None, beta=None):
    axes = tuple(axes % x.ndim)
    y = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    assert all(part is None or part.shape == tuple(x.shape[axis] for axis in axes) for part in (gamma, beta))
    return y * (1 if gamma is None else gamma.reshape(shape)) + (0 if beta is None else beta.reshape(shape))


def linear(x, weight, bias):
    assert x.ndim <= 3 and weight.ndim == 2 and bias.shape == weight.shape[:1]
    return x @ weight.T + bias


def matmul(x, y, transpose_x, transpose_y):
    return (x.swapaxes(-1, -2) if transpose_x else x) @ (y.swapaxes(-1, -2) if transpose_y else y)


def pad(x, pad, mode="constant", constant_val=0):
    assert mode == "constant" and x.dtype.kind == "f"
    pairs = pad.reshape(-1, 2).tolist()
    return np.pad(x, [(0, 0)] * (x.ndim - len(pairs)) + pairs, constant_values=constant_val)


def windows(x, kernel, strides, pad_type, widths, filler, dilations=None):
    """[batch, channels, *positions, *kernel]."""
    assert 3 <= x.ndim <= 5 and (pad_type == "custom" or (pad_type == "valid" and not widths.any()))
    dilations = np.ones_like(strides) if dilations is None else dilations
    spans = (np.array(kernel) - 1) * dilations + 1
    views = sliding_window_view(pad(x, widths, constant_val=filler), tuple(spans), tuple(range(2, x.ndim)))
    return views[:, :, *(slice(None, None, step) for step in (*strides, *dilations))]


def per_channel(bias, x):
    return x if bias is None else x + bias.reshape(-1, *[1] * (x.ndim - 2))


def conv(x, weight, strides, pad_type, pad, dilations, groups, bias=None):
    seen = windows(x, weight.shape[2:], strides, pad_type, pad, 0, dilations)
    axes = [1, *range(x.ndim, seen.ndim)], list(range(1, x.ndim))
    parts = zip(np.split(seen, int(groups), 1), np.split(weight, int(groups)), strict=True)
    return per_channel(bias, np.moveaxis(np.concatenate([np.tensordot(*part, axes) for part in parts], -1), -1, 1))


def conv_transpose(x, weight, strides, pad_type, pad, dilations, groups, output_shape=None, bias=None):
    """Each input element adds a copy of the filter, and then the padding is cut off."""
    assert pad_type == "custom" and (pad >= 0).all()
    spans = (np.array(weight.shape[2:]) - 1) * dilations + 1
    sizes = (np.array(x.shape[2:]) - 1) * strides + spans
    whole = np.zeros((len(x), weight.shape[1] * groups, *sizes))
    for at in np.ndindex(x.shape[2:]):
        parts = zip(np.split(x[:, :, *at], int(groups), 1), np.split(weight, int(groups)), strict=True)
        place = map(slice, at * strides, at * strides + spans, dilations)
        whole[:, :, *place] += np.concatenate([np.tensordot(*part, 1) for part in parts], 1)
    result = whole[:, :, *map(slice, pad[::2], sizes - pad[1::2])]
    assert output_shape is None or tuple(output_shape) == result.shape
    return per_channel(bias, result)


def max_pool(x, kernel_sizes, strides, pad_type, pad, ceil_mode):
    assert not ceil_mode
    return windows(x, kernel_sizes, strides, pad_type, pad, -np.inf).max(tuple(range(2 - x.ndim, 0)))


def avg_pool(x, kernel_sizes, strides, pad_type, pad, ceil_mode, exclude_padding_from_average):
    assert not ceil_mode and not exclude_padding_from_average
    return windows(x, kernel_sizes, strides, pad_type, pad, 0).mean(tuple(range(2 - x.ndim, 0)))


def slice_by_index(x, begin, end, stride, end_mask):
    return x[*map(slice, begin, np.where(end_mask, None, end), stride)]


def concat(values, axis, interleave):
    assert not interleave
    return np.concatenate(values, int(axis))


def gather(x, indices, axis, batch_dims, validate_indices):
    assert batch_dims == 0 and (indices >= 0).all()
    return x.take(indices, int(axis))


def scatter(data, indices, updates, axis, mode, validate_indices):
    assert axis == 0 and (indices >= 0).all()
    combine = {"update": lambda _, new: new, "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
    result = data.copy()
    for index, row in zip(indices, updates, strict=True):
        result[index] = combine[mode](result[index], row)
    return result


def cumsum(x, axis, exclusive, reverse):
    assert not exclusive and not reverse
    return x.cumsum(int(axis))


def unary(function):
    return lambda x: function(x)


def binary(function):
    return lambda x, y: function(x, y)


def reduction(function):
    return lambda x, axes, keep_dims: function(x, tuple(axes), keepdims=bool(keep_dims))


OPS = {
    **{name: unary(getattr(np, name)) for name in ("abs", "exp", "sqrt", "tanh", "sin", "cos", "atan")},
    **{name: unary(getattr(np, name)) for name in ("floor", "ceil", "sign", "logical_not")},
    **{name: binary(getattr(np, name)) for name in ["add", "pow", "maximum", "minimum", "equal", "less", "less_equal"]},
    **{f"logical_{name}": binary(getattr(np, f"logical_{name}")) for name in ("and", "or", "xor")},
    **{f"reduce_{name}": reduction(getattr(np, name)) for name in ("sum", "prod", "max", "min", "mean")},
    **{x.__name__: x for x in (gelu, real_div, mod, softmax, layer_norm, linear, matmul, pad, conv, conv_transpose)},
    **{x.__name__: x for x in (max_pool, avg_pool, slice_by_index, concat, gather, scatter, cumsum)},
    "scaled_dot_product_attention": attention,
    "sub": binary(np.subtract),
    "mul": binary(np.multiply),
    "floor_div": binary(np.floor_divide),
    "erf": unary(erf),
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "log": lambda x, epsilon: np.log(x + epsilon),
    "identity": lambda x: x,
    "cast": lambda x, dtype: x.astype(dtype.replace("fp", "float")),
    "select": lambda cond, a, b: np.where(cond, a, b),
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, perm: x.transpose(perm),
    "tile": lambda x, reps: np.tile(x, reps),
    "reduce_argmax": lambda x, axis, keep_dims, output_dtype: x.argmax(int(axis), keepdims=bool(keep_dims)),
    "argsort": lambda x, axis, ascending: np.argsort(x if ascending else -x, int(axis), kind="stable"),
}
