"""The library call that the speed benchmark times."""

import torch


def rows(x: torch.Tensor) -> torch.Tensor:
    return torch.sum(x, 1)
