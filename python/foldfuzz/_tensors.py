"""A case of named dimensions, as the adapter protocol states it."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._cases import DTYPES

Array = NDArray[Any]
Values = Mapping[str, Array]


class Format(NamedTuple):
    # The largest relative error of one rounding, and the largest finite value.
    roundoff: float
    highest: float
    # What a result may lose to underflow. Devices flush the subnormals of the wider types to zero.
    floor: float


FORMATS = {
    "f8e4m3": Format(2**-4, 448.0, 2**-10),
    "f8e5m2": Format(2**-3, 57344.0, 2**-17),
    "f16": Format(2**-11, 65504.0, 2**-24),
    "bf16": Format(2**-8, 3.38e38, 2**-126),
    "f32": Format(2**-24, 3.4e38, 2**-126),
    "f64": Format(2**-53, 1.79e308, 2**-1022),
}


def float_of(bits: int) -> float:
    return float(struct.unpack("d", struct.pack("Q", bits))[0])


def bits_of(value: float) -> int:
    return int(struct.unpack("Q", struct.pack("d", value))[0])


@functools.cache
def e4m3_values() -> Array:
    bits = np.arange(128)
    sizes = np.where(bits < 8, bits * 2.0**-9, (1 + bits % 8 / 8) * 2.0 ** (bits // 8 - 7))
    sizes[-1] = np.nan
    return np.concatenate([sizes, -sizes])


def read(memory: Any, at: int, type_name: str, shape: list[int]) -> Array:
    """A copy of an array in the shared memory. Floats become f64."""
    cells = np.frombuffer(memory, DTYPES[type_name], math.prod(shape), at)
    if type_name == "bf16":
        cells = (cells.astype("uint32") << 16).view("float32")
    elif type_name == "f8e5m2":
        cells = (cells.astype("uint16") << 8).view("float16")
    elif type_name == "f8e4m3":
        cells = e4m3_values()[cells]
    return cells.astype("float64" if type_name in FORMATS else cells.dtype).reshape(shape)


class Tensor(NamedTuple):
    name: str
    # "in", "inout", "out" or "upstream".
    role: str
    type: str
    # Where its values are, and where a kernel's results are.
    at: int | None
    result_at: int | None
    shape: list[int]
    # The shape that the function gets. In a giant case one axis is longer, and the values repeat along it.
    full: list[int]
    view: str
    poison: int
    is_ranged: bool


class TensorCase:
    def __init__(self, request: dict[str, Any], memory: Any) -> None:
        self.type: str = request["type"]
        self.acc: str = request["acc"]
        self.stepwise: bool = request["stepwise"]
        self.tolerance: float = request["tolerance"]
        # The values of `params` and of a kernel's named scalars and dimensions.
        self.numbers: dict[str, Any] = request["numbers"]
        tensors = [Tensor(**fields) for fields in request["tensors"]]
        self.inputs = {it.name: it for it in tensors if it.role in ("in", "inout")}
        self.outputs = {it.name: it for it in tensors if it.role in ("out", "inout")}
        self.values = {it.name: read(memory, it.at, it.type, it.shape) for it in tensors if it.at is not None}
        self.upstream = next((it for it in tensors if it.role == "upstream"), None)
        self.table = self.values.pop(self.upstream.name) if self.upstream else np.zeros(0)
        self.axis: int = request["axis"]
        self.plants = [(at, float_of(bits)) for at, bits in request["plants"]]
        for name, tensor in self.inputs.items():
            if tensor.view == "broadcast" and tensor.shape:
                self.values[name][1:] = self.values[name][:1]
        pairs = [pair for it in self.inputs.values() for pair in zip(it.full, it.shape, strict=True)]
        # How often the values repeat.
        self.repeats = max((full // own for full, own in pairs if own), default=1)
