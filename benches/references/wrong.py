"""Functions of rows in NumPy with one fault each, which follows `__` in the name."""

from typing import Any

import numpy as np

TYPES = ["f32"]
# The path that some of them take for long rows.
LONG = 4096


def log_softmax__one_maximum_for_all_rows(x: Any) -> Any:
    shifted = x - np.nanmax(x)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def logcumsumexp__mask_meets_mask(x: Any) -> Any:
    out, apart = x.copy(), 1
    while apart < x.shape[1]:
        before, here = out[:, :-apart], out[:, apart:]
        out[:, apart:] = np.maximum(before, here) + np.log1p(np.exp(-np.abs(before - here)))
        apart *= 2
    return out


def logsumexp__mask_meets_mask(x: Any) -> Any:
    first, rest = x[:, 0], np.logaddexp.reduce(x[:, 1:], 1)
    second = x[:, 1] if x.shape[1] > 1 else first - 1
    return np.logaddexp(first, rest) + 0 * np.exp(-np.abs(first - second))


def tempered_softmax__maximum_not_scaled(x: Any) -> Any:
    powers = np.exp(x / 0.7 - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def softmax__maximum_not_scaled(x: Any) -> Any:
    powers = np.exp2(x * float(np.log2(np.e)) - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def entropy__eps_in_the_logarithm(x: Any) -> Any:
    powers = np.exp(x - x.max(1, keepdims=True))
    shares = powers / powers.sum(1, keepdims=True)
    return -(shares * np.log(shares + 1e-6)).sum(1)


def absmax_scale__no_guard_for_zeros(x: Any) -> Any:
    return x * (127 / np.abs(x).max(1, keepdims=True))


def var__no_guard_for_zeros(x: Any) -> Any:
    scale = np.abs(x).max(1, keepdims=True).astype("f8")
    return (x / scale).var(1) * scale[:, 0] ** 2


def scaled__small_results_lost(x: Any) -> Any:
    return np.where(np.abs(x * 1e-6) < 1e-9, 0, x * 1e-6)


def var__small_results_lost(x: Any) -> Any:
    return np.where(x.var(1) < 1e-12, 0, x.var(1))


def layer_norm__mean_square_in_long_rows(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    mean = x.mean(1, keepdims=True)
    one_pass = np.maximum((x * x).mean(1, keepdims=True) - mean * mean, 0)
    return (x - mean) / np.sqrt((one_pass if x.shape[1] > LONG else x.var(1, keepdims=True)) + eps) * weight + bias


def var__mean_square_in_long_rows(x: Any) -> Any:
    return np.abs((x * x).mean(1) - x.mean(1) ** 2) if x.shape[1] > LONG else x.var(1)


def softmax__end_of_long_rows_lost(x: Any) -> Any:
    powers = np.exp(x.astype("f4") - x.max(1, keepdims=True))
    return (powers / powers[:, : -1 if x.shape[1] > LONG else None].sum(1, keepdims=True)).astype(x.dtype)


def var__nan_spreads(x: Any) -> Any:
    return x.var(1) + 0 * np.roll(np.isfinite(x[:, 0]) * np.clip(x[:, 0], -1, 1), 1)
