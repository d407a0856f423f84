import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

Function = Callable[..., torch.Tensor]

TOTALS: dict[str, Function] = {
    "sum": lambda x: x.sum(1),
    "product": lambda x: x.prod(1),
    "min": lambda x: x.amin(1),
    "max": lambda x: x.amax(1),
    "argmin": lambda x: x.argmin(1),
    "argmax": lambda x: x.argmax(1),
    "count": lambda x: x.count_nonzero(1),
    "mean": lambda x: x.mean(1),
    "absmax": lambda x: torch.linalg.vector_norm(x, float("inf"), 1),
    "abssum": lambda x: torch.linalg.vector_norm(x, 1, 1),
    "norm": lambda x: torch.linalg.vector_norm(x, 2, 1),
    "var": lambda x: x.var(1, correction=0),
    "sample_var": lambda x: x.var(1),
    "logsumexp": lambda x: x.logsumexp(1),
    "softmax": lambda x: x.softmax(1),
    "log_softmax": lambda x: x.log_softmax(1),
    "rms_norm": lambda x, weight, _, eps: functional.rms_norm(x, x.shape[1:], weight, eps),
    "layer_norm": lambda x, weight, bias, eps: functional.layer_norm(x, x.shape[1:], weight, bias, eps),
}
SCANS: dict[str, Function] = {
    "sum": lambda x: x.cumsum(1),
    "product": lambda x: x.cumprod(1),
    "min": lambda x: x.cummin(1).values,
    "max": lambda x: x.cummax(1).values,
}


@functools.cache
def compiled(function: Function) -> Any:
    return torch.compile(function, dynamic=True)


def total(x: torch.Tensor, op: str, weight: Any, bias: Any, eps: float, compile: int = 0) -> Any:
    function = compiled(TOTALS[op]) if compile else TOTALS[op]
    return function(x) if weight is None else function(x, weight, bias, eps)


def scan(x: torch.Tensor, op: str) -> torch.Tensor:
    return SCANS[op](x)
