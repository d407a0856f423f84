"""Lays out the arrays that a function gets. Pasted tests hold a copy of these functions, so each stands alone."""

from __future__ import annotations

from typing import Any

import numpy as np


def laid_out(xp: Any, x: Any, view: str, poison: float, kept: Any = None, host: Any = None) -> Any:
    """`x` in a view, with poison around it. `kept` gets its memory and a copy of that; `host` has its values."""
    own, host = x, x if host is None else host
    if view == "broadcast" and x.ndim:
        own = x[(slice(1),) * (x.ndim if (host == host.reshape(-1)[:1]).all() else 1)]
    elif view == "transposed" and x.ndim:
        own = x.swapaxes(0, -1)
    *outer, length = own.shape or (1,)
    pitch = {"sliced": length + 3, "strided": 2 * length}.get(view, length)
    start, count = 256 + (view == "offset"), int(np.prod(outer)) * pitch
    memory = (
        xp.full_like(x, poison, shape=start + count + 4096)
        if xp.__name__ != "torch"
        else x.new_full((start + count + 4096,), poison)
    )
    rows = memory[start : start + count].reshape(*outer, pitch)
    cells = (rows[..., ::2] if view == "strided" else rows[..., :length]).reshape(own.shape)
    cells[...] = own
    if kept is not None:
        kept.append((memory, xp.asarray(memory, copy=True) if xp.__name__ == "torch" else memory.copy()))
    if view == "broadcast":
        return xp.broadcast_to(cells, x.shape)
    return cells.swapaxes(0, -1) if view == "transposed" and x.ndim else cells


def upstream(shape: Any, turn: int, table: Any, axis: int, plants: list[tuple[int, float]]) -> Any:
    """The gradient of an output: a table that repeats, and slices of their own along an axis, counted from the last."""
    values = np.resize(np.roll(table, turn), tuple(shape))
    for at, value in plants if values.ndim and values.size else ():
        slices = values.swapaxes(0, -1 - axis % values.ndim)
        slices[at % len(slices)] = value * np.resize([1.0, 0.5, -1.0, 2.0, 1.0], slices.shape[1:])
    return values
