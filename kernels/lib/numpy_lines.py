"""Lines in the libraries that follow NumPy's names."""

import importlib
from typing import Any

NAMES = {"product": "prod", "count": "count_nonzero"}
ORDERS = {"abssum": 1, "norm": 2, "absmax": float("inf")}


def total(module: Any, special: Any, x: Any, op: str) -> Any:
    if op in ("logsumexp", "softmax", "log_softmax"):
        return getattr(special, op)(x, axis=1)
    if op in ORDERS:
        return module.linalg.norm(x, ORDERS[op], axis=1)
    return module.var(x, 1, ddof=1) if op == "sample_var" else getattr(module, NAMES.get(op, op))(x, axis=1)


def cupy_total(x: Any, op: str) -> Any:
    return total(importlib.import_module("cupy"), importlib.import_module("cupyx.scipy.special"), x, op)


def cupy_scan(x: Any, op: str) -> Any:
    return x.cumsum(1) if op == "sum" else x.cumprod(1)


def jax_total(x: Any, op: str, eps: float) -> Any:
    jax = importlib.import_module("jax")
    if op == "layer_norm":
        return jax.nn.standardize(x, axis=1, epsilon=eps)
    return total(jax.numpy, jax.nn, x, op)


def jax_scan(x: Any, op: str) -> Any:
    return getattr(importlib.import_module("jax").lax, "cum" + NAMES.get(op, op))(x, axis=1)
