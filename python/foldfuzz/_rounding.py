"""Runs a reference in f64 as if each of its steps were rounded to a coarser type, in a random way."""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

# Another order, or a fused multiply-add, makes these inexact even where the reference's own steps are exact.
SUMS = re.compile(r"(reduce_|cum|nan)?(sum|mean)$|(add|badd)?b?mm$|(add)?mv$|v?dot|matmul|einsum|conv(?!ert)|.*avg")
# Sound code may work these out through a value near 1, as in log(1 + x) or 2 * sigmoid(2 * x) - 1.
NEAR_ONE = {"tanh", "erf", "log", "log2", "log1p", "expm1", "sin", "cos", "logaddexp"}
# These only move or choose values, so `x == x.max()` must keep its meaning after them.
EXACT = re.compile(
    r"(reduce_|cum|a|f|nan)?(max|min)|.*pool|gather|index(_select)?$|.*select|take|where|masked_fill|clamp|clip|relu|neg|abs|"
    r".*copy|clone|convert|sort|topk|median|kthvalue|cat|concat|stack|repeat|flip|roll|tri[lu]|.*pad|slice|.*view|"
    r"reshape|transpose|broadcast|squeeze|stop_grad"
)
MAXIMA = {"max", "amax", "reduce_max"}
QUOTIENTS = {"div", "divide"}
# PyTorch's operators that have steps of their own.
FUSED = re.compile(
    r"norm|softmax|^var|^std|loss|elu|silu|mish|softplus|log_sigmoid|logsumexp|glu|entropy|sigmoid_b|tanh_b|lerp|addc"
)


class Rounding:
    """Rounds to a grid that has a random phase for each operator. As with real rounding, equal values stay equal."""

    def __init__(
        self, amplitude: float, unit: float, roundoff: float, floor: float, random: np.random.Generator
    ) -> None:
        self.amplitude, self.unit, self.roundoff, self.floor = amplitude, unit, roundoff, floor
        self.phases: dict[str, float] = defaultdict(random.random)
        self.slip = random.choice([-1, 1]) * random.uniform(0.5, 1)
        # How large a logsumexp may be, from the maxima and sums so far, and whether there has been an exponential.
        self.top, self.log_sum, self.exponentiates = 0.0, 0.0, False
        self.awaits_sum = False
        self.steps = 0
        # Whether each step has a phase of its own, so that no two errors cancel for being alike.
        self.is_varied = False
        # What is taken for a constant when gradients are worked out: each "max", or the first "mean".
        self.held = ""

    def __call__(self, xp: Any, values: Any, name: str) -> Any:
        """The result of the operator `name`, rounded."""
        self.steps += 1
        if not self.amplitude:
            return values
        sizes, spacing, slip = xp.abs(values), 2 * self.amplitude, self.floor
        if name in MAXIMA or self.exponentiates and name.endswith("sum"):
            largest = 0.0 if 0 in values.shape else float(xp.where(xp.isfinite(sizes), sizes, 0.0).max())
            self.top = max(self.top, largest * (name in MAXIMA))
            self.log_sum = max(self.log_sum, math.log(max(largest, 1)) * (name not in MAXIMA) * self.awaits_sum)
            self.awaits_sum &= name in MAXIMA
        if EXACT.match(name) and "avg" not in name:
            return values
        if name in ("exp", "exp2") and 0 not in values.shape:
            self.exponentiates = self.awaits_sum = True
            # A term may underflow after it has been divided by the sum of all.
            slip *= min(math.prod(values.shape), 2**12) if self.top else 1
        # A softmax may be taken as exp(x - logsumexp(x)), and the rounding of that term is a relative error of all.
        shared = min(2 * self.roundoff * (self.top + self.log_sum), 1.5 * self.log_sum) * self.exponentiates
        if name in QUOTIENTS:
            spacing += 2 * shared
        elif name in NEAR_ONE:
            slip += 8 * self.unit + shared * (name == "log")
        moved = sizes + slip * self.slip
        phase, logarithms = (
            self.phases[f"{name} {self.steps * self.is_varied}"],
            xp.log(xp.where(moved > 0, moved, 0.0)),
        )
        grid = xp.exp((xp.round(logarithms / spacing - phase) + phase) * spacing)
        # Real arithmetic leaves masks and small integers as they are.
        split = values * (2.0 ** (53 + max(math.log2(self.roundoff), -24)) + 1)
        is_exact = (values == 0) if SUMS.match(name) else (split - (split - values) == values)
        return xp.where(is_exact | ~xp.isfinite(values), values, xp.sign(values) * grid)


def numpy_arrays(rounding: Rounding) -> type:
    """A class of arrays on which NumPy's operators round."""

    def plain(value: Any) -> Any:
        return value.view(np.ndarray) if isinstance(value, Rounded) else value

    def rounded(result: Any, name: str, is_out: bool = False) -> Any:
        if not isinstance(result, (np.ndarray, np.floating)) or result.dtype != np.float64:
            return plain(result)
        values = rounding(np, np.asarray(result), name)
        if is_out:
            np.asarray(result)[...] = values
        return (result if is_out else values).view(Rounded)

    class Rounded(np.ndarray):
        def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **keywords: Any) -> Any:
            keywords |= {"out": tuple(map(plain, keywords["out"]))} if "out" in keywords else {}
            folds = {"add": "sum", "maximum": "max"} if method in ("reduce", "accumulate") else {}
            result = getattr(ufunc, method)(*map(plain, inputs), **keywords)
            return rounded(result, folds.get(ufunc.__name__, ufunc.__name__), "out" in keywords)

        def __array_function__(self, function: Any, *rest: Any) -> Any:
            result = super().__array_function__(function, *rest)
            if SUMS.match(function.__name__):
                return rounded(result, function.__name__)
            return result.view(Rounded) if type(result) is np.ndarray else result

    return Rounded


@functools.cache
def torch_mode() -> type:
    """A context, made from a `Rounding`, in which PyTorch's operators round, those of a backward pass too."""
    torch = importlib.import_module("torch")
    steps = importlib.import_module("torch._decomp").decomposition_table

    class Mode(importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode):  # type: ignore[misc]
        def __init__(self, rounding: Rounding) -> None:
            super().__init__()
            self.rounding = rounding

        def __torch_dispatch__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
            name = function.overloadpacket.__name__
            if FUSED.search(name) and function in steps and not function._schema.is_mutable:
                with self:
                    result = steps[function](*arguments, **keywords or {})
                if result is not NotImplemented:
                    return result
            result = function(*arguments, **keywords or {})
            for part in result if isinstance(result, (tuple, list)) else [result]:
                is_new = not function.is_view and "empty" not in name and all(part is not it for it in arguments[1:])
                if is_new and isinstance(part, torch.Tensor) and part.dtype == torch.float64:
                    rounded = self.rounding(torch, part, name.rstrip("_"))
                    if rounded is not part:
                        part.data.copy_(rounded)
            return result

    return Mode


@functools.cache
def torch_holding() -> type:
    """A context, made from a `Rounding`, in which the statistics that it holds have no gradient."""
    torch = importlib.import_module("torch")

    class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined,misc]
        def __init__(self, rounding: Rounding) -> None:
            super().__init__()
            self.held = {"max": MAXIMA, "mean": {"mean"}}.get(rounding.held, set())

        def __torch_function__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
            is_held = getattr(function, "__name__", "") in self.held
            self.held = self.held - {"mean"} if is_held else self.held
            with torch.no_grad() if is_held else contextlib.nullcontext():
                return function(*arguments, **keywords or {})

    return Mode


@contextlib.contextmanager
def jax_held_maxima() -> Iterator[None]:
    jax, rules = importlib.import_module("jax"), importlib.import_module("jax.interpreters.ad").primitive_jvps
    maximum = jax.lax.reduce_max_p
    usual = rules[maximum]

    def held(primals: Any, _: Any, **parameters: Any) -> tuple[Any, Any]:
        result = maximum.bind(*primals, **parameters)
        return result, jax.numpy.zeros_like(result)

    rules[maximum] = held
    try:
        # A compiled function would keep the rule.
        with jax.disable_jit():
            yield
    finally:
        rules[maximum] = usual


def run_jaxpr(jaxpr: Any, constants: Any, arguments: list[Any], rounding: Rounding) -> list[Any]:
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(variable: Any) -> Any:
        return variable.val if hasattr(variable, "val") else known[variable]

    for equation in jaxpr.eqns:
        name, inputs = equation.primitive.name, list(map(read, equation.invars))
        inner = equation.params.get("call_jaxpr", equation.params.get("jaxpr") if "jit" in name else None)
        if inner is not None:
            results = run_jaxpr(getattr(inner, "jaxpr", inner), getattr(inner, "consts", ()), inputs, rounding)
        else:
            results = equation.primitive.bind(*inputs, **equation.params)
            results = results if equation.primitive.multiple_results else [results]
            results = [rounding(np, np.asarray(it), name) if it.dtype == np.float64 else it for it in results]
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def jax_call(function: Callable[..., Any], arguments: Any, rounding: Rounding) -> Any:
    """Calls a function of JAX's arrays, and rounds the result of each primitive."""
    jax = importlib.import_module("jax")
    with jax_held_maxima() if rounding.held == "max" else contextlib.nullcontext():
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(arguments)
    results = run_jaxpr(traced.jaxpr, traced.consts, jax.tree.leaves(arguments), rounding)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)
