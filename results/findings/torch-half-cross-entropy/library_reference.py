"""References for the libraries' operators, spelled with the few functions that PyTorch, JAX and CuPy all have."""

import importlib
from typing import Any

Array = Any
EPS = 1e-5


def library(x: Array) -> Any:
    name = type(x).__module__.partition(".")[0].removesuffix("lib")
    return importlib.import_module({"jax": "jax.numpy", "torch": "torch", "cupy": "cupy"}.get(name, "numpy"))


def count(like: Array, length: int) -> Array:
    xp = library(like)
    return xp.arange(length, device=like.device) if xp.__name__ == "torch" else xp.arange(length)


def total(x: Array, axis: Any = 1) -> Array:
    return x.sum(axis, keepdims=True)


def mean(x: Array, axis: Any = 1) -> Array:
    return x.mean(axis, keepdims=True)


def largest(x: Array, axis: int = 1) -> Array:
    return library(x).amax(x, axis, keepdims=True)


def log_softmax(x: Array) -> Array:
    shifted = x - largest(x)
    return shifted - library(x).log(total(library(x).exp(shifted)))


def softmax(x: Array) -> Array:
    terms = library(x).exp(x - largest(x))
    return terms / total(terms)


def variance(x: Array, axis: Any = 1) -> Array:
    return mean((x - mean(x, axis)) ** 2, axis)


def standardised(x: Array, axis: Any) -> Array:
    return (x - mean(x, axis)) / (variance(x, axis) + EPS) ** 0.5


def reduction(x: Array, function: int) -> Array:
    xp, n = library(x), x.shape[1]
    return [
        lambda: total(x),
        lambda: total(x) / n,
        lambda: largest(x),
        lambda: -largest(-x),
        lambda: largest(x) + xp.log(total(xp.exp(x - largest(x)))),
        lambda: variance(x),
        lambda: (variance(x) * n / (n - 1)) ** 0.5,
        lambda: total(x * x) ** 0.5,
        lambda: total(abs(x)),
        lambda: largest(abs(x)),
        lambda: softmax(x),
        lambda: log_softmax(x),
        lambda: xp.cumsum(x, 1),
    ][function]()


def norm(x: Array, weight: Array, bias: Array, centred: int) -> Array:
    return standardised(x, 1) * weight + bias if centred else x / (mean(x * x) + EPS) ** 0.5 * weight


def channel_norm(x: Array, weight: Array, bias: Array, function: int) -> Array:
    groups = x.reshape(len(x), 2 if function == 0 else x.shape[1], -1)
    return standardised(groups, (0, 2) if function == 1 else 2).reshape(x.shape) * weight[:, None] + bias[:, None]


def cross_entropy(x: Array, target: Array, function: int) -> Array:
    xp, kept = library(x), target != -100
    scores = x if function == 3 else log_softmax(x)
    losses = -xp.where(count(x, x.shape[1]) == target[:, None], scores, 0).sum(1)
    losses = xp.where(kept, 0.875 * losses - 0.125 * scores.mean(1), 0) if function == 2 else losses
    return losses if function == 0 else losses.sum() / kept.sum()


def pair(x: Array, y: Array, function: int) -> Array:
    return [
        lambda: ((x - y) ** 2).mean(),
        lambda: abs(x - y).mean(),
        lambda: (x * y).sum(1),
        lambda: (softmax(y) * (log_softmax(y) - log_softmax(x))).sum() / len(x),
    ][function]()


def top(x: Array, k: int) -> tuple[Array, Array]:
    places = library(x).argsort(-x, 1)[:, :k]
    return x[count(x, len(x))[:, None], places], places


def pool(x: Array, function: int) -> Array:
    if function == 2:
        return mean(x, 2)
    windows = library(x).stack([x[..., start : x.shape[2] - 2 + start : 2] for start in range(3)], -1)
    return (largest(windows, 3) if function == 0 else mean(windows, 3))[..., 0]


def scatter_add(into: Array, index: Array, values: Array) -> Array:
    return into + library(into).where((count(into, len(into))[:, None] == index)[..., None], values, 0).sum(1)


def matrix_vector(matrix: Array, vector: Array) -> Array:
    return (matrix * vector).sum(1)
