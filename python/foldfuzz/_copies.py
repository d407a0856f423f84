"""Brings many of PyTorch's tensors to the host at once, since each wait for a GPU takes long while others use it."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from ._tensors import Array


class Transfer:
    """Copies of tensors in f64, which all leave the device when the first is needed."""

    def __init__(self, torch: Any) -> None:
        self.torch, self.parts, self.size, self.has_begun = torch, list[Any](), 0, False

    def add(self, tensor: Any) -> tuple[int, tuple[int, ...]]:
        """Where the tensor's present values will lie among the cells, and their shape."""
        torch, start = self.torch, self.size
        self.parts.append(tensor.detach().to(torch.float64, copy=True, memory_format=torch.contiguous_format).view(-1))
        self.size += tensor.numel()
        return start, tuple(tensor.shape)

    @functools.cached_property
    def cells(self) -> Array:
        self.has_begun = True
        cells: Array = (self.torch.cat(self.parts) if len(self.parts) > 1 else self.parts[0]).cpu().numpy()
        self.parts.clear()
        return cells


class Copies(Mapping[str, Array]):
    """Arrays by name, each of which is on the host already or has its place in a transfer."""

    def __init__(self, transfer: Transfer, places: dict[str, Any]) -> None:
        self.transfer, self.places = transfer, places

    def __getitem__(self, name: str) -> Array:
        if isinstance(self.places[name], tuple):
            start, shape = self.places[name]
            self.places[name] = self.transfer.cells[start : start + math.prod(shape)].reshape(shape)
        array: Array = self.places[name]
        return array

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)
