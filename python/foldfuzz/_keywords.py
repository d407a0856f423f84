"""Turns the keywords that `check` and `compare` share into the keys of a target file and the flags of a run."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from ._cases import TYPE_NAMES
from ._report import Error

View = Literal["contiguous", "sliced", "strided", "transposed", "offset", "broadcast"]
# A name such as "bf16", or a dtype of NumPy, PyTorch, JAX or CuPy.
Type = object
Numbers = int | str | Iterable[int]
Time = float | str | datetime.timedelta

VIEWS: tuple[View, ...] = ("contiguous", "sliced", "strided", "transposed", "offset", "broadcast")
# The keywords that are passed on as they are.
KEYS = ("require", "params", "infinities", "tolerance", "shifted", "stepwise", "compiles", "compile_ms")
FLAGS = ("cases", "seed", "max_memory", "fail_fast", "no_shrink", "sanitize", "risk_hangs", "axes", "input")
DEVICE_KINDS = {"cpu": "none", "none": "none", "cuda": "cuda", "opencl": "opencl"}


def type_name(dtype: Type) -> str:
    if isinstance(dtype, str):
        return TYPE_NAMES.get(dtype, dtype)
    import numpy

    try:
        name = str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else numpy.dtype(dtype).name  # type: ignore[call-overload]
        return TYPE_NAMES[name]
    except (TypeError, KeyError):
        raise Error(f"foldfuzz has no type for {dtype!r}; it takes {', '.join(TYPE_NAMES)}") from None


def type_table(given: Type | Mapping[Any, Type] | None) -> str | dict[str, str] | None:
    if isinstance(given, Mapping):
        return {type_name(key): type_name(value) for key, value in given.items()}
    return None if given is None else type_name(given)


def duration(time: Time | None) -> str | None:
    time = time.total_seconds() if isinstance(time, datetime.timedelta) else time
    return time if time is None or isinstance(time, str) else f"{round(1000 * time)}ms"


def shared(given: Mapping[str, Any], array: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keys and the flags for the keywords of a call."""
    types, device, views, entries = given["types"], given["device"], given["views"], given["invariant"]
    several = isinstance(types, Iterable) and not isinstance(types, str)
    kind = DEVICE_KINDS.get(str(device)) if device is not None else None
    keys = {name: given[name] for name in KEYS} | {
        "types": [type_name(it) for it in (types if several else [types])],
        "acc": type_table(given["acc"]),
        "array": array,
        "invariant": ([entries] if isinstance(entries, str) else list(entries or ())) or None,
        "device": kind,
        "views": views if views is not None else VIEWS[:1] if array in ("jax", "pyopencl") else VIEWS,
    }
    if not keys["types"]:
        raise Error('`types` is empty; give at least one, as in types=["f32"]')
    flags = {name: given[name] for name in FLAGS} | {
        "device": None if kind else device,
        "time": "10s" if given["time"] is None and given["cases"] is None else duration(given["time"]),
        "timeout": duration(given["timeout"]),
        "deadline": duration(given["deadline"]),
    }
    return keys, flags
