"""Correct functions of rows in NumPy. What follows `__` in a name tells spellings of one reference apart."""

from typing import Any

import numpy as np

TYPES = ["f32", "f16", "f64"]


def wide(x: Any) -> Any:
    return x.astype(np.promote_types(x.dtype, np.float32))


def serial_sum(x: Any) -> Any:
    return np.cumsum(x, 1)[:, -1:]


def softmax__naive(x: Any) -> Any:
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True, dtype=wide(x).dtype).astype(x.dtype)


def tempered_softmax__exp2(x: Any) -> Any:
    scaled = wide(x) * float(np.log2(np.e) / 0.7)
    powers = np.exp2(scaled - scaled.max(1, keepdims=True))
    return (powers * (1 / serial_sum(powers))).astype(x.dtype)


def logsumexp(x: Any) -> Any:
    top = wide(x).max(1, keepdims=True)
    return (top + np.log(serial_sum(np.exp(x - top))))[:, 0].astype(x.dtype)


def logcumsumexp(x: Any) -> Any:
    return np.logaddexp.accumulate(wide(x), axis=1).astype(x.dtype)


def cross_entropy(x: Any, label: Any) -> Any:
    top = wide(x).max(1)
    return top + np.log(np.exp(x - top[:, None]).sum(1)) - x[np.arange(len(x)), label]


def entropy(x: Any) -> Any:
    top = wide(x).max(1, keepdims=True)
    powers = np.exp(x - top)
    total = powers.sum(1)
    return top[:, 0] + np.log(total) - (powers * np.where(powers > 0, x, 0)).sum(1) / total


def layer_norm__serial(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    away = wide(x) - serial_sum(wide(x) / x.shape[1])
    return (away / np.sqrt(serial_sum(away * away) / x.shape[1] + eps) * weight + bias).astype(x.dtype)


def var(x: Any) -> Any:
    return wide(x).var(1)


def unit_length(x: Any) -> Any:
    return (x / np.maximum(np.sqrt((wide(x) ** 2).sum(1, keepdims=True)), 1e-12)).astype(x.dtype)


def min_max_scale(x: Any) -> Any:
    low, high = wide(x).min(1, keepdims=True), wide(x).max(1, keepdims=True)
    return ((x - low) * (1 / np.where(high > low, high - low, 1))).astype(x.dtype)


def quantise(x: Any) -> Any:
    scale = np.abs(wide(x)).max(1, keepdims=True) / 127
    return np.clip(np.rint(x / np.where(scale == 0, 1, scale)), -127, 127).astype(x.dtype)


def scaled(x: Any) -> Any:
    return wide(x) / 1e6


def suffix_sums(x: Any) -> Any:
    return wide(x).sum(1, keepdims=True) - np.cumsum(wide(x), 1) + x


def mean_softplus(x: Any) -> Any:
    return (np.maximum(wide(x), 0) + np.log(1 + np.exp(-np.abs(wide(x))))).mean(1)


def tanh(x: Any) -> Any:
    return (2 / (1 + np.exp(-2 * wide(x))) - 1).astype(x.dtype)


def geometric_mean(x: Any) -> Any:
    return np.exp2(np.log2(wide(x)).sum(1) / x.shape[1])
