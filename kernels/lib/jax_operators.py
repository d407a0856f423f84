from typing import Any

import jax
from jax import Array, lax, nn
from jax import numpy as jnp

EPS = 1e-5


@jax.jit(static_argnames="function")
def reduction(x: Array, function: int) -> Any:
    return [
        lambda: x.sum(1, keepdims=True),
        lambda: x.mean(1, keepdims=True),
        lambda: x.max(1, keepdims=True),
        lambda: x.min(1, keepdims=True),
        lambda: nn.logsumexp(x, 1, keepdims=True),
        lambda: x.var(1, keepdims=True),
        lambda: x.std(1, ddof=1, keepdims=True),
        lambda: jnp.linalg.norm(x, 2, 1, True),
        lambda: jnp.linalg.norm(x, 1, 1, True),
        lambda: jnp.linalg.norm(x, jnp.inf, 1, True),
        lambda: nn.softmax(x, 1),
        lambda: nn.log_softmax(x, 1),
        lambda: x.cumsum(1),
    ][function]()  # type: ignore[no-untyped-call]


def channel_norm(x: Array, weight: Array, bias: Array, function: int) -> Array:
    groups = x.reshape(len(x), 2 if function == 0 else x.shape[1], -1)
    axes = (0, 2) if function == 1 else 2
    normal = nn.standardize(groups, axes, variance=groups.var(axes, keepdims=True), epsilon=EPS)
    return normal.reshape(x.shape) * weight[:, None] + bias[:, None]


def cross_entropy(x: Array, target: Array) -> Array:
    losses = -jnp.take_along_axis(nn.log_softmax(x), jnp.maximum(target, 0)[:, None], 1)[:, 0]
    return jnp.where(target < 0, 0, losses)


def top(x: Array, k: int) -> Any:
    return lax.top_k(x, k)


def pool(x: Array, function: int) -> Any:
    start, fold = (-jnp.inf, lax.max) if function == 0 else (0.0, lax.add)
    return lax.reduce_window(x, start, fold, (1, 1, 3), (1, 1, 2), "VALID") / (3 if function else 1)


def scatter_add(into: Array, index: Array, values: Array) -> Array:
    return into.at[index].add(values)


def matrix_vector(matrix: Array, vector: Array) -> Array:
    return jnp.matmul(matrix, vector, precision="highest")
