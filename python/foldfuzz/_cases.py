"""A case as the adapter protocol states it."""

from __future__ import annotations

import json
from typing import NamedTuple

# NumPy has none of these, so they travel as their bits.
NARROW_FLOATS = {"bf16": "bfloat16", "f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2"}
DTYPES = {
    "i8": "int8", "u8": "uint8", "i16": "int16", "u16": "uint16", "i32": "int32", "u32": "uint32",
    "i64": "int64", "u64": "uint64", "f16": "float16", "bf16": "uint16", "f32": "float32",
    "f64": "float64", "bool": "bool", "f8e4m3": "uint8", "f8e5m2": "uint8",
}  # fmt: skip
TYPE_NAMES = {NARROW_FLOATS.get(name, dtype): name for name, dtype in DTYPES.items()}
WIDTHS = {name: 1 if dtype == "bool" else int(dtype.lstrip("afilnotu")) // 8 for name, dtype in DTYPES.items()}
VIEWS = ("contiguous", "transposed", "broadcast")


class Case(NamedTuple):
    """`x` and the fields after it, up to `label`, are bytes into the memory, or 0 for what is not there."""

    type: str
    result: str
    op: str
    shape: str
    view: str
    size: int
    wg: int
    rows: int
    inner: int
    pitch: int
    step: int
    results: int
    x: int
    y: int
    out: int
    offsets: int
    weight: int
    bias: int
    label: int
    start: int
    eps: float
    params: dict[str, int]
    # The name, the type, the place and the lengths of each input but `x`. One with no lengths is laid out as `x` is.
    arrays: list[tuple[str, str, int, list[int] | None]]

    def extent(self) -> int:
        return self.size if self.shape == "segments" else self.rows * self.pitch

    def layout(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The input's dimensions, and their strides in elements."""
        if self.shape == "rows":
            return (self.rows, self.size), (self.pitch, self.step)
        if self.shape == "axis":
            return (self.rows, self.size, self.inner), (self.pitch, self.step, 1)
        return (self.size,), (self.step,)


class Request(NamedTuple):
    """A line of protocol 1: a case, the elements of poison around its input, and the memory's length."""

    case: Case
    lead: int
    guard: int
    length: int


def parse(line: str) -> Request:
    _, arrays, *words = line.split()
    fused = words[1:5] if words[0] == "fused" else ["0"] * 4
    words = words[5:] if words[0] == "fused" else words
    lines, words = (words[1:11], words[11:]) if words[0] == "lines" else ([], words)
    size, wg, lead, guard, length, x, y = map(int, words[4:11])
    rows, inner, pitch, step, start, out, results, offsets = (
        map(int, lines[2:]) if lines else (1, 1, size, 1, 0, 0, 1, 0)
    )
    params = {name: int(value) for name, value in (word.split("=") for word in words[11:])}
    shape, view = lines[0] if lines else "whole", VIEWS[params.pop("@view", 0)]
    places = (x, y, out, offsets, *map(int, fused[:3]))
    numbers = (size, wg, rows, inner, pitch, step, results, *places, start, float(fused[3]))
    case = Case._make((*words[1:4], shape, view, *numbers, params, json.loads(arrays)))
    return Request(case, lead, guard, length)
