from collections.abc import Callable

import torch

FUNCTIONS: dict[str, Callable[..., torch.Tensor]] = {
    "sum": torch.sum,
    "product": torch.prod,
    "min": torch.min,
    "max": torch.max,
    "argmin": torch.argmin,
    "argmax": torch.argmax,
    "count": torch.count_nonzero,
}


def reduce(x: torch.Tensor, y: torch.Tensor, op: str) -> torch.Tensor:
    if op != "dot":
        return FUNCTIONS[op](x)
    if x.is_cuda and (not x.is_floating_point() or len(x) >= 2**31):
        raise NotImplementedError("on a GPU, torch.dot takes fewer than 2^31 floats")
    return torch.dot(x, y)
