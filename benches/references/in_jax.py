"""Correct functions of rows in JAX. What follows `__` in a name tells spellings of one reference apart."""

from typing import Any

import jax
import jax.numpy as jnp

TYPES = ["f32", "bf16"]


@jax.jit
def tempered_softmax(x: Any) -> Any:
    return jax.nn.softmax(x / 0.7)


@jax.jit
def log_softmax(x: Any) -> Any:
    return jax.nn.log_softmax(x)


@jax.jit
def logcumsumexp(x: Any) -> Any:
    return jax.lax.cumlogsumexp(x.astype(jnp.float32), axis=1).astype(x.dtype)


@jax.jit
def layer_norm(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    return (x - x.mean(1, keepdims=True)) * jax.lax.rsqrt(x.var(1, keepdims=True) + eps) * weight + bias


@jax.jit
def quantise(x: Any) -> Any:
    return jnp.round(x * (127 / jnp.maximum(jnp.abs(x).max(1, keepdims=True), 1e-12)))
