"""`compare`, which describes a function of several arrays for a search."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from ._command import listed
from ._example import Described, describe, library_of
from ._keywords import Numbers, Time, Type, View, shared
from ._report import Error, Report
from ._search import Search
from ._signature import guess_array


def compare(
    function: Callable[..., Any],
    reference: Callable[..., Any] | None = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    example: Sequence[Any] | Mapping[str, Any] | Any = None,
    dims: Mapping[str, Numbers] | Literal["fixed"] | None = None,
    grad: bool | str | Iterable[str] = False,
    invariant: str | Iterable[str] | None = None,
    types: Type | Iterable[Type] | None = None,
    acc: Type | Mapping[Any, Type] | None = None,
    array: Literal["numpy", "torch", "jax", "cupy"] | None = None,
    device: object = None,
    views: Iterable[View] | None = None,
    require: str | None = None,
    params: Mapping[str, Iterable[int]] | None = None,
    infinities: bool | None = None,
    tolerance: float | None = None,
    shifted: bool | None = None,
    stepwise: bool | None = None,
    time: Time | None = None,
    cases: int | str | None = None,
    seed: int | None = None,
    timeout: Time | None = None,
    deadline: Time | None = None,
    max_memory: int | str | None = None,
    out: str | os.PathLike[str] | None = None,
    fail_fast: bool = True,
    no_shrink: bool = False,
    sanitize: bool = False,
    risk_hangs: bool = False,
    axes: str | None = None,
    input: str | None = None,
    compiles: Iterable[str] | None = None,
    compile_ms: int | str | None = None,
) -> Report:
    """Searches for inputs on which `function` differs from `reference` by more than rounding explains.

        foldfuzz.compare(my_rms_norm, torch_rms_norm, inputs={"x": "T[rows, n]", "w": "T[n]", "eps": 1e-6}, grad=True)
        foldfuzz.compare(ModelNew(), Model(), example=get_inputs())

    Both get the inputs in order, as arrays of one library; the reference gets its floats as float64. Each returns an
    array, a number, or a tuple or dict of them. An input that the reference changes is an output too, and the others
    must stay as they are. A shape on which the reference raises is not judged.

    Args:
        function: Any callable. A PyTorch module is given the parameters of its reference.
        reference: The callable that says what is right.
        inputs: A name and a description for each argument. "T[rows, n]" has each of `types` in turn, and equal names
            are equal lengths. "f32[2 * n]", "bool[n]" and "f32[]" have types of their own, and "i64[rows] in 0..n-1,
            -100" only those values. Anything that is not a string is passed as it is.
        example: In place of `inputs`, the arguments of one call. Their types, dimensions and ranges are worked out by
            trying the reference, and the report has them as an `inputs` to paste.
        dims: The values of some dimensions, such as {"n": "1..8192", "heads": [1, 8]}. The others take any from 1 on.
            "fixed" keeps those of the example.
        grad: True compares the gradients of all float inputs and of a module's parameters. Names choose some, and
            "parameters" stands for the module's.
        invariant: What the bits of a result must not depend on: "run", a dimension, "layout", "config" or a key of
            `params`. With it, `reference` may be left out.
        types: The types that `T` stands for; by default the example's, or else f32.
        acc: The type in which the function accumulates, if that is narrower than f32.
        array: The library of the inputs. By default the example's, or else the one that the two functions use.
        views: The layouts that the function accepts; by default all. `["contiguous"]` allows no other. An upstream
            gradient may have any, as it may under autograd.
        require: The function's precondition, such as "n % 8 == 0".
        params: Integer keyword parameters, each with the values to try. Each side gets those that it names.
        infinities: False if the inputs are always finite. Otherwise -inf is tried where the reference takes it as a mask.
        tolerance: A relative error to allow on top of the one that rounding explains.
        shifted: False if the function cannot stand values whose mean is far larger than their spread.
        stepwise: False if the function rounds to a 16-bit type only at its end.

    The other keywords, and the ways in which it ends, are those of `check`. The report also has `worst_error`.
    """
    __tracebackhide__ = True
    if reference is None and not invariant:
        raise Error("give a `reference` to compare the function with, or an `invariant`")
    theirs = function if reference is None else reference
    for role, value in {"function": function, "reference": theirs}.items():
        if not callable(value):
            raise TypeError(f"the {role} is {type(value).__name__}, which cannot be called")
    if (inputs is None) == (example is None):
        raise Error('describe the arguments with either `inputs`, as in inputs={"x": "T[rows, n]"}, or `example`')
    if not isinstance(dims, Mapping | None) and (dims != "fixed" or example is None):
        raise Error('`dims` is a dict such as {"n": "1..8192"}, or "fixed" beside an `example`')
    if inputs is not None and not isinstance(inputs, Mapping):
        raise Error('`inputs` is a dict such as {"x": "T[rows, n]"}; the arguments of one call are an `example`')
    if inputs is None:
        described = describe(theirs, example, dims == "fixed")
        array = array or described.array  # type: ignore[assignment]
        device = device if device is not None else described.device
    else:
        constants = {name: it for name, it in inputs.items() if not isinstance(it, str)}
        described = Described(dict(inputs), constants)
        array = array or next(filter(None, map(library_of, constants.values())), None)  # type: ignore[arg-type]
    types = described.types if types is None else types
    keys, flags = shared(locals(), array or guess_array(function, theirs))
    lists = described.dims | {name: listed(it) for name, it in (dims.items() if isinstance(dims, Mapping) else ())}
    keys |= {
        "inputs": {
            name: {"global": name} if name in described.constants else it for name, it in described.inputs.items()
        },
        "dims": [f"{name}={values}" for name, values in lists.items()] or None,
        "example": described.example or None,
        "grad": grad,
    }
    claim = " and ".join(["reference"] * (reference is not None) + ["gradients"] * bool(grad))
    remarks = [described.remark()] if inputs is None else []
    return Search(function, reference, keys, flags, out, claim, sys._getframe(1), described.constants, remarks).run()
