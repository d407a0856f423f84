"""Holds what a function returns to the case's shape and type, and turns it into cells of that type."""

from __future__ import annotations

import functools
import math
import re
from typing import Any

import numpy

from ._cases import DTYPES, NARROW_FLOATS, TYPE_NAMES, WIDTHS, Case

FLOATS = ("f16", "bf16", "f32", "f64")
ELEMENTWISE = ("softmax", "log_softmax", "rms_norm", "layer_norm")
# The operators whose unsigned results wrap, with the number of elements that each term multiplies.
SUMS = {"count": 0, "sum": 1, "dot": 2, "sumsq": 2}
# PyTorch on a CPU, CUDA's libraries and JAX have no class of their own for a lack of memory.
EXHAUSTED = re.compile("DefaultCPUAllocator|CUDA error: out of memory|_STATUS_ALLOC_FAILED|RESOURCE_EXHAUSTED")


class NoResultError(Exception):
    """The function returned something that is no result of the case, right or wrong."""


class WrongResultError(Exception):
    """The function returned a value that is wrong, though a cast to the result's type might make it look right."""


class InputError(Exception):
    """The adapter could not make an input, which is no fault of the function."""


class MakingInput:
    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, NotImplementedError):
            raise InputError(f"the adapter cannot make the input: {type(error).__name__}: {error}") from error


MAKING_INPUT = MakingInput()


def is_exhausted(error: Exception) -> bool:
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"
        or bool(EXHAUSTED.search(str(error)))
    )


def total_shapes(case: Case) -> list[tuple[int, ...]]:
    """The shapes of one result for each line, without the reduced dimension and with it."""
    if case.shape == "axis":
        return [(case.rows, case.inner), (case.rows, 1, case.inner)]
    return [(), (1,), (1, 1)] if case.shape == "whole" else [(case.rows,), (case.rows, 1)]


def check_shape(returned: tuple[int, ...], case: Case) -> None:
    given = case.layout()[0]
    if math.prod(returned) == case.results and (
        returned == given or not case.results or case.op not in ELEMENTWISE and returned in total_shapes(case)
    ):
        return
    total = total_shapes(case)[0]
    wanted = total if case.op not in ELEMENTWISE and math.prod(total) == case.results else given
    raise NoResultError(f"for an input of the shape {given} the function returned the shape {returned}, not {wanted}")


@functools.lru_cache(64, typed=True)
def name_of(dtype: Any) -> str:
    """NumPy takes longer to spell a dtype than to sum a short line."""
    return str(dtype).removeprefix("torch.")


def dtype_name(result: Any) -> str:
    return name_of(getattr(result, "dtype", ""))


def kind_of(result: Any, case: Case) -> str:
    """The words of a `returns` reply: the result's type, and whether each element has one."""
    shape = tuple(result.shape) if hasattr(result, "shape") else host_array(result).shape
    each = shape == case.layout()[0] and shape not in total_shapes(case)
    return f"{TYPE_NAMES.get(dtype_name(result), 'none')} {'each' if each else 'total'}"


@functools.cache
def limits(type_name: str) -> tuple[int, int]:
    if type_name == "bool":
        return 0, 1
    info = numpy.iinfo(DTYPES[type_name])
    return int(info.min), int(info.max)


def check_range(least: Any, most: Any, returned: str | None, case: Case) -> None:
    """Holds the extremes of some integer results to what can be right. `returned` is their type, if they have one."""
    low, high = limits(case.result)
    is_wider = returned is None or WIDTHS[returned] > WIDTHS[case.result]
    # Unsigned arithmetic wraps, but a function that works in a wider type need not.
    if case.result[0] == "u" and is_wider and (case.op in SUMS or case.op == "product"):
        if case.op == "product" or case.type[0] in "if":
            return
        high = (
            max(high, (case.size + 1) * limits(case.type)[1] ** SUMS[case.op])
            if case.op != "count"
            else max(high, case.size)
        )
        if returned is not None and returned not in FLOATS and high > limits(returned)[1]:
            return
    for value in (least, most):
        if not low <= value <= high:
            raise WrongResultError(
                f"the function returned {value}, which no {case.op} of {case.type} gives as {case.result}"
            )


def only_rounds(case: Case) -> bool:
    """Whether a float result in a wider type may simply be rounded."""
    return case.op not in SUMS and not (case.op in ("min", "max") and case.result == case.type)


def to_floats(values: Any, case: Case) -> Any:
    cells = values.astype("float32" if case.result == "bf16" else DTYPES[case.result])
    rounded = cells
    if case.result == "bf16":
        bits = cells.view("uint32")
        cells = numpy.where(numpy.isnan(cells), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("uint16")
        rounded = (cells.astype("uint32") << 16).view("float32")
    if values.dtype.kind == "f" and not only_rounds(case):
        # An extreme is one of the elements, and no sum that is asked for overflows f32 from finite terms.
        changed = numpy.isinf(values.astype("float32")) if case.op in SUMS else True
        if (lost := changed & numpy.isfinite(values) & (rounded != values)).any():
            raise WrongResultError(f"the function returned {values[lost][0]}, which is not a value of {case.result}")
    return cells


def to_integers(values: Any, case: Case) -> Any:
    if values.dtype.kind == "f" and (odd := ~numpy.isfinite(values) | (values != numpy.trunc(values))).any():
        raise WrongResultError(f"the function returned {values[odd][0]}, which is not a value of {case.result}")
    if values.size:
        check_range(int(values.min()), int(values.max()), TYPE_NAMES.get(dtype_name(values)), case)
    if values.dtype.kind in "fO":
        values = numpy.array([int(value) % 2**64 for value in values], "uint64")
    return values.astype(DTYPES[case.result])


def host_array(result: Any) -> Any:
    array = result
    if hasattr(array, "detach"):
        array = array.detach().cpu()
        array = (array.float() if dtype_name(array) == "bfloat16" else array).numpy(force=True)
    values = numpy.asarray(array.get() if hasattr(array, "get") and hasattr(array, "dtype") else array)
    if dtype_name(values) in NARROW_FLOATS.values():
        values = values.astype("float32")
    # Python's integers may be too large for any dtype.
    if values.dtype.kind not in "biuf" and not (
        values.dtype.kind == "O" and all(type(it) is int for it in values.flat)
    ):
        raise NoResultError(f"the function returned {type(result).__name__}, not a number or an array of numbers")
    return values


def cells_of(result: Any, case: Case) -> Any:
    """The results as flat NumPy cells of the case's result type."""
    try:
        values = host_array(result)
    except (TypeError, ValueError) as error:
        raise NoResultError(f"the function returned {type(result).__name__}, which is no array: {error}") from None
    check_shape(values.shape, case)
    values = values.ravel()
    if dtype_name(values) == DTYPES[case.result] and case.result != "bf16":
        return values
    with numpy.errstate(all="ignore"):
        return to_floats(values, case) if case.result in FLOATS else to_integers(values, case)


@functools.lru_cache(256)
def number_of(bits: int, type_name: str) -> Any:
    if type_name == "bf16":
        return number_of(bits << 16, "f32")
    return numpy.frombuffer(bits.to_bytes(8, "little"), DTYPES[type_name])[0].item()
