"""`check`, which describes a function of one array for a search."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from ._keywords import Numbers, Time, Type, View, shared, type_table
from ._report import Error, Report
from ._search import Search
from ._signature import guess_array


def check(
    function: Callable[..., Any],
    *,
    op: str | None = None,
    reference: Callable[..., Any] | str | None = None,
    invariant: str | Iterable[str] | None = None,
    shape: Literal["whole", "rows", "axis", "segments"] = "whole",
    gives: Literal["total", "all", "scan", "exclusive-scan", "each"] | None = None,
    types: Type | Iterable[Type] = ("f32",),
    acc: Type | Mapping[Any, Type] | None = None,
    result: Type | Mapping[Any, Type] | None = None,
    array: Literal["numpy", "torch", "jax", "cupy", "pyopencl"] | None = None,
    device: object = None,
    views: Iterable[View] | None = None,
    require: str | None = None,
    params: Mapping[str, Iterable[int]] | None = None,
    size: Numbers | None = None,
    rows: Numbers | None = None,
    inner: Numbers | None = None,
    wg: Numbers | None = None,
    nan: Literal["propagate", "ignore", "never"] | None = None,
    ties: Literal["first", "last", "any"] | None = None,
    infinities: bool | None = None,
    subnormals: bool | None = None,
    empty: bool | None = None,
    start: bool | None = None,
    eps: float | None = None,
    tolerance: float | None = None,
    shifted: bool | None = None,
    rescales: bool | None = None,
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
    ops: Iterable[str] | None = None,
    align: int | Literal["element"] | None = None,
    strides: bool | None = None,
    max_size: int | str | None = None,
    max_wg: int | None = None,
    compiles: Iterable[str] | None = None,
    compile_ms: int | str | None = None,
    protocol: Literal[1, 2] | None = None,
) -> Report:
    """Searches for an input on which `function` is wrong.

        foldfuzz.check(my_softmax, op="softmax", shape="rows", types=[torch.float32, torch.bfloat16])

    The function runs in a process of its own, with the caller's globals, patches, working folder, environment and
    library settings. Its first parameter gets the input. It may name these as further parameters: `y`, `op`,
    `offsets`, `start`, `weight`, `bias`, `eps`, `label`, the keys of `params`, and `wg` or `block_size` for a group
    size. It declines a case by raising NotImplementedError.

    Args:
        function: Any callable: a function, a lambda, a partial, a module, or a compiled one.
        op: What it computes: sum, product, min, max, and, or, xor, argmin, argmax, count, dot, sumsq, mean, absmax,
            abssum, norm, var, sample_var, logsumexp, softmax, log_softmax, rms_norm or layer_norm.
        reference: In place of `op`, a callable or a "file.py:function" that gives the right result for one line. It
            gets the line as a NumPy array of float64.
        invariant: What the bits of a result must not depend on: "run", "rows", "inner", "layout", "wg", "config" or
            a key of `params`. With it, `op` and `reference` may be left out.
        shape: The input is (size,) for "whole" and "segments", (rows, size) for "rows", and (rows, size, inner) for
            "axis". Each line of `size` elements is reduced.
        gives: "scan" or "exclusive-scan" for running results, and "all" for the total in each element's place. By
            default it follows from `op`, or with a `reference` from what the function returns.
        types: The input's types, as names such as "bf16" or as dtypes.
        acc: The type in which the function accumulates, or a dict of them by input type. By default f32 for f16 and
            bf16, and otherwise the input's.
        result: The type to which the results are rounded. By default what the function returns for f16 and bf16, and
            otherwise `acc`.
        array: The library of the input. By default the first parameter's annotation says, or else the libraries that
            the function uses.
        device: "cpu", "cuda", a `torch.device`, or a part of a device's id or name, such as "cuda:1".
        views: The layouts that the function accepts; by default all. `["contiguous"]` allows no other.
        require: The function's precondition, such as "size % 8 == 0 and rows >= 1".
        params: Integer parameters of the function, each with the values to try.
        size: The lengths of a line: a number, a list, a range, or text such as "1..4096,2^20".
        rows: The numbers of rows or segments, in the same form.
        inner: The lengths of the last axis, in the same form.
        wg: The group sizes, in the same form.
        nan: "propagate" or "ignore", if the function promises either for a line that holds NaN; "never" if its input
            has none. By default such a line is not judged, but the others beside it are.
        ties: Which of equal winners argmin and argmax give; by default any.
        infinities: False if the input is always finite.
        subnormals: True if subnormals must not be flushed to zero.
        empty: False if the function takes no empty input.
        start: True if the function takes a starting value, as `start`.
        eps: The `eps` of a norm that has no such parameter. By default any up to 0.001 passes.
        tolerance: A relative error to allow on top of the one that rounding explains.
        shifted: False if the function cannot stand lines that lie far from zero.
        rescales: True if `norm` must be right even where its squares overflow.
        stepwise: Whether each step of a fused operator may round to the input's type; by default only if `acc` is not
            given.
        time: How long to search, in seconds or as text such as "2m"; 10 s unless `cases` is given. The search goes on
            for longer if it has not yet covered what was asked for.
        cases: How many cases to run.
        seed: The same seed gives the same cases. By default each call has a new one.
        timeout: How long a case may take before it is a hang. By default that grows with the case.
        deadline: When to end the whole check, shrinking included.
        max_memory: The most bytes for one case's arrays, such as "2GiB".
        out: A folder in which to keep the reports. The findings that it holds are tried first. No file of yours is
            replaced: the reports then go into a folder within it.
        fail_fast: False goes on after the first finding.
        no_shrink: True reports a finding as it was first seen.
        sanitize: True runs small cases under compute-sanitizer or Oclgrind.
        risk_hangs: True repeats and shrinks a hang on a GPU.
        axes: Settings to hold fixed, such as "view=transposed config=3".
        input: The one input to use, such as "ramp 0 2.5".
        ops: Several operators, for a function that takes `op`.
        align: The bytes of alignment that the input needs.
        strides: True adds the views "sliced" and "strided".
        max_size: The largest input that the function takes.
        max_wg: The largest group size that it takes.
        compiles: Expressions for whose values the function compiles anew, such as ["size"].
        compile_ms: How long one such compilation takes.
        protocol: 1 copies each input through the host, in place of sharing the device's memory.

    Returns:
        A `Report` of how many cases passed, and of what was not tried.

    Raises:
        Finding: The function gave a wrong result, raised, crashed or hung. It is an AssertionError, and its message
            has the smallest case and a test to paste.
        Error: The function could not be checked, for the reason that the message gives.
    """
    __tracebackhide__ = True
    for role, value in {"function": function, "reference": reference}.items():
        if not callable(value) and (role == "function" or not isinstance(value, str | None)):
            raise TypeError(f"the {role} is {type(value).__name__}, which cannot be called")
    if (op is not None) + (ops is not None) + (reference is not None) not in ((0, 1) if invariant else (1,)):
        raise Error('say what the function computes with either `op`, as in op="sum", or `reference`')
    operators = [op] if op else [ops] if isinstance(ops, str) else list(ops or ())
    keys, flags = shared(locals(), array or guess_array(function))
    keys |= {
        "ops": operators or None, "result": type_table(result), "wg": wg if isinstance(wg, bool) else None,
        "shape": shape, "gives": gives, "nan": nan, "ties": ties, "subnormals": subnormals, "empty": empty,
        "start": start, "eps": eps, "rescales": rescales, "align": align, "strides": strides, "max_size": max_size,
        "max_wg": max_wg, "protocol": protocol,
    }  # fmt: skip
    flags |= {"wg": None if isinstance(wg, bool) else wg, "size": size, "rows": rows, "inner": inner}
    claim = " ".join([*([gives] if gives else []), ", ".join(operators) or "reference" * (reference is not None)])
    return Search(function, reference, keys, flags, out, claim, sys._getframe(1)).run()
