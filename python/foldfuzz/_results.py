"""Turns what a function returns into the bits of the case's result type."""

from __future__ import annotations

import functools
import math
import struct
from typing import Any

import numpy

from ._cases import DTYPES

FLOATS = {"f16": "<e", "f32": "<f", "f64": "<d"}


class WrongResultError(Exception):
    """The function returned something that is no result of the case, right or wrong."""


def bits_of(result: Any, acc: str) -> int:
    """A result's bits as the accumulator's type. A narrow integer is the low bits."""
    if hasattr(result, "queue"):
        result = result.get()
    value = result.item() if hasattr(result, "item") else result
    if not isinstance(value, (int, float)):
        raise WrongResultError(f"the function returned {type(value).__name__}, not a number")
    if acc == "bf16":
        bits = bits_of(value, "f32")
        return 0x7FC0 if math.isnan(value) else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    if acc in FLOATS:
        try:
            return int.from_bytes(struct.pack(FLOATS[acc], value), "little")
        except OverflowError:
            return bits_of(value * float("inf"), acc)
    if value != int(value):
        raise TypeError(f"the function returned {value}, which is not a value of {acc}")
    return int(bool(value)) if acc == "bool" else int(value) % 2**64


def check_count(returned: int, count: int) -> None:
    if returned != count:
        raise WrongResultError(f"the function returned {returned} results, and the case has {count}")


def cells_of(result: Any, acc: str, count: int) -> Any:
    """An array of results as flat NumPy cells of the type `acc`."""
    if hasattr(result, "detach"):
        result = result.detach().cpu()
        result = result.float() if "bfloat16" in str(result.dtype) else result
    values = numpy.asarray(result.get() if hasattr(result, "get") else result).ravel()
    if values.dtype.name == "bfloat16":
        values = values.astype("float32")
    if values.dtype.kind not in "biuf":
        raise WrongResultError(f"the function returned {type(result).__name__}, not a number or an array")
    check_count(values.size, count)
    with numpy.errstate(all="ignore"):
        if acc == "bf16":
            bits = values.astype("float32").view("uint32")
            return numpy.where(numpy.isnan(values), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("uint16")
        if acc not in FLOATS and values.dtype.kind == "f" and (values != numpy.trunc(values)).any():
            raise TypeError(f"the function returned a fraction, which is not a value of {acc}")
        return values.astype(DTYPES[acc])


@functools.lru_cache(256)
def number_of(bits: int, type_name: str) -> Any:
    if type_name == "bf16":
        return number_of(bits << 16, "f32")
    return numpy.frombuffer(bits.to_bytes(8, "little"), DTYPES[type_name])[0].item()
