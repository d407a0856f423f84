"""References as users write them, for one line in f64."""

from typing import Any

import numpy as np

TEMPERATURE, EPS = 0.7, 1e-5


def logsumexp(x: Any) -> Any:
    return np.logaddexp.reduce(x)


def softmax(x: Any) -> Any:
    powers = np.exp(x - x.max())
    return powers / powers.sum()


def tempered_softmax(x: Any) -> Any:
    return softmax(x / TEMPERATURE)


def capped_softmax(x: Any) -> Any:
    return softmax(30 * np.tanh(x / 30))


def log_softmax(x: Any) -> Any:
    return x - logsumexp(x)


def logcumsumexp(x: Any) -> Any:
    return np.logaddexp.accumulate(x)


def cross_entropy(x: Any, label: int) -> Any:
    return -log_softmax(x)[label]


def smoothed_cross_entropy(x: Any, label: int) -> Any:
    logs = log_softmax(x)
    return -0.9 * logs[label] - 0.1 * logs.mean()


def cross_entropy_gradient(x: Any, label: int) -> Any:
    gradient = softmax(x)
    gradient[label] -= 1
    return gradient


def entropy(x: Any) -> Any:
    logs = log_softmax(x)
    return -(np.exp(logs) * logs).sum()


def layer_norm(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    return (x - x.mean()) / np.sqrt(x.var() + eps) * weight + bias


def standardise(x: Any) -> Any:
    return (x - x.mean()) / np.sqrt(x.var() + EPS)


def rms_norm(x: Any, weight: Any, eps: float) -> Any:
    return x / np.sqrt(np.mean(x * x) + eps) * weight


def unit_length(x: Any) -> Any:
    return x / max(np.linalg.norm(x), 1e-12)


def var(x: Any) -> Any:
    return x.var()


def deviation(x: Any) -> Any:
    return x.std()


def min_max_scale(x: Any) -> Any:
    span = x.max() - x.min()
    return (x - x.min()) / span if span else np.zeros_like(x)


def absmax_scale(x: Any) -> Any:
    largest = np.abs(x).max()
    return x * (127 / largest) if largest else x


def quantise(x: Any) -> Any:
    return np.round(absmax_scale(x))


def fake_quantise(x: Any) -> Any:
    return quantise(x) * np.abs(x).max() / 127


def scaled(x: Any) -> Any:
    return x * 1e-6


def running_mean(x: Any) -> Any:
    return np.cumsum(x) / np.arange(1, len(x) + 1)


def suffix_sums(x: Any) -> Any:
    return np.cumsum(x[::-1])[::-1]


def weighted_sum(x: Any, weight: Any) -> Any:
    return x @ weight


def cosine(x: Any, weight: Any) -> Any:
    return x @ weight / max(np.linalg.norm(x) * np.linalg.norm(weight), 1e-12)


def huber(x: Any, weight: Any) -> Any:
    away = np.abs(x - weight)
    return np.where(away < 1, away * away / 2, away - 0.5).mean()


def mean_softplus(x: Any) -> Any:
    return np.logaddexp(0, x).mean()


def gelu(x: Any) -> Any:
    return x / (1 + np.exp(-2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def tanh(x: Any) -> Any:
    return np.tanh(x)


def geometric_mean(x: Any) -> Any:
    return np.exp(np.log(x).mean())
