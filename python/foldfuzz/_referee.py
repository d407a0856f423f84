"""Calls a reference on whole arrays, in f64 where it can work in that."""

from __future__ import annotations

import contextlib
import inspect
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ._bounds import Move
from ._libraries import Call, Library, Named, Returned, leaves
from ._modules import Modules
from ._results import NoResultError
from ._rounding import Rounding
from ._signature import parameters_of
from ._tensors import FORMATS, TensorCase, Values
from ._views import upstream

# The types in which a reference is tried, in turn. The last stands for the function's own.
PRECISIONS = ("f64", "f32", "own")
# A reference whose work grows with the square of a length is given none past this.
QUADRATIC_LENGTH = 2048


def label(path: str) -> str:
    """An output's name in reports: `out`, `out0`, or its key."""
    steps = [step.strip("'\"") for step in path[1:-1].split("][") if step]
    return ".".join(steps) if steps and not steps[0].isdigit() else "out" + ".".join(steps)


class Variation(NamedTuple):
    """How a reference is run."""

    # One of PRECISIONS.
    precision: str
    # The differentiated outputs of a giant case whose last axis is the long one.
    level: frozenset[int] = frozenset()
    move: Move | None = None
    rounding: Rounding | None = None


class Signature:
    """Passes a function its arrays and constants in order, or by name if there is no order, and the numbers it names."""

    def __init__(self, function: Callable[..., Any], order: list[str] | None, constants: Named) -> None:
        parameters = parameters_of(function)
        self.function, self.order, self.constants = function, order, constants
        self.takes_all = order is None and any(it.kind == inspect.Parameter.VAR_KEYWORD for it in parameters)
        positional = [it.name for it in parameters if it.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD]
        self.names = {it.name for it in parameters} - set(positional[: len(order or ())])
        # What makes each call.
        self.through: Callable[..., Any] = lambda function, /, *arguments, **keywords: function(*arguments, **keywords)

    def call(self, function: Callable[..., Any], arrays: Named, numbers: Named) -> Any:
        given = numbers | (arrays if self.order is None else {})
        keywords = {name: it for name, it in given.items() if self.takes_all or name in self.names}
        return self.through(function, *((self.constants | arrays)[name] for name in self.order or ()), **keywords)


class Reference:
    def __init__(self, signature: Signature, library: Library, modules: Modules, grad: list[str]) -> None:
        self.signature, self.library, self.modules, self.grad = signature, library, modules, grad
        # For each of the target's types, the first of PRECISIONS in which the reference has run.
        self.precisions: dict[str, str] = {}
        # The inputs that it has been seen to change. They are outputs too.
        self.changed: set[str] = set()
        # The numbers of the outputs for which only the reference has a gradient.
        self.constant: set[int] = set()
        # By the places of the axes that share a length, whether its work grows with the square of that.
        self.quadratic: dict[tuple[bool, ...], bool] = {}

    def lessons(self) -> int:
        """It grows whenever the reference's results become others than they were."""
        return len(self.changed) + len(self.constant)

    def wanted(self, case: TensorCase) -> list[str]:
        return [
            name
            for name in self.grad
            if name in case.inputs and case.inputs[name].type in ("f16", "bf16", "f32", "f64")
        ]

    def upstream(self, case: TensorCase, shape: tuple[int, ...], turn: int, is_level: bool = False) -> Any:
        """The values of an upstream gradient. A giant one has only those of its last axis, or one if that is level."""
        if case.repeats > 1:
            return upstream(() if is_level else shape[-1:], turn, case.table, 0, [])
        values = upstream(shape, turn, case.table, case.axis, case.plants)
        if case.upstream and case.upstream.view == "broadcast" and shape:
            values[1:] = values[:1]
        return values

    def run(self, case: TensorCase, values: Values, variation: Variation) -> tuple[Returned, Named, list[str]]:
        """What it returns, its inputs afterwards, and the paths of the outputs that were differentiated."""
        precision, level, move, rounding = variation
        move = move or (lambda _, same: same)
        library, held = self.library, case.type if precision == "own" else precision
        paths, seen = list[str](), list[str]()

        def type_of(own: str) -> str:
            return own if own not in FORMATS or precision == "own" or own == "f64" else precision

        def constant(value: Any) -> Any:
            is_wide = precision != "own" and library.is_array(value) and library.type_of(value) in FORMATS
            return library.send(library.fetch(value), precision) if is_wide else value

        def function(arrays: Named) -> Any:
            own = library.for_rounding(self.signature.function) if rounding else self.signature.function
            # A leaf of PyTorch's autograd cannot be changed in place.
            inputs.update(
                {
                    name: it.clone() if name in self.changed and getattr(it, "requires_grad", False) else it
                    for name, it in arrays.items()
                }
            )
            with library.widened() if precision == "f64" else contextlib.nullcontext():
                result = self.signature.call(own, constants | inputs, case.numbers)
            seen.extend(leaves(result))
            return result

        def gradients(outputs: Named) -> Named:
            paths.extend(path for path in outputs if seen.index(path) not in self.constant)
            if not paths:
                raise NoResultError("no output has a gradient on both sides, so `grad` has nothing to compare")
            shapes = {path: tuple(outputs[path].shape) for path in paths}
            made = (
                np.broadcast_to(self.upstream(case, shapes[path], turn, turn in level), shapes[path])
                for turn, path in enumerate(paths)
            )
            return {
                path: library.send(move(f"upstream{path}", it.copy()), library.type_of(outputs[path]))
                for path, it in zip(paths, made, strict=True)
            }

        inputs: Named = {}
        parameters = self.modules.prepare("reference", case.type, held)
        with library.precision(held, precision == "f64"):
            constants = {name: constant(it) for name, it in self.signature.constants.items()}
            values = {name: move(name, it) if it.dtype.kind == "f" else it for name, it in values.items()}
            arrays = {name: library.send(it, type_of(case.inputs[name].type)) for name, it in values.items()}
            call = Call(function, arrays, self.wanted(case), parameters if "parameters" in self.grad else {}, gradients)
            return library.run_rounded(call, rounding) if rounding else library.run(call), inputs, paths

    def fetch(self, returned: Returned, inputs: Named) -> Values:
        named = {label(path): it for path, it in returned.outputs.items()}
        named = {name: inputs[name] for name in sorted(self.changed)} | named
        named |= {f"d{name}" + "'" * (f"d{name}" in named): it for name, it in returned.gradients.items()}
        return self.library.fetch_all(named)

    def note_changes(self, values: Values, inputs: Named) -> None:
        for name, array in inputs.items():
            if name not in self.changed and self.library.may_have_changed(array):
                is_same = np.array_equal(self.library.fetch(array), values[name], True)
                self.changed.update([] if is_same else [name])

    def learn(self, case: TensorCase) -> None:
        """Finds the widest type that it takes, and the inputs that it changes. It raises if it takes none."""
        free = [name for name, it in case.inputs.items() if it.type in FORMATS and not it.is_ranged]
        ordinary = case.values | {name: np.resize([0.75, 0.5, 1.5], case.values[name].shape) for name in free}
        grad, self.grad, errors = self.grad, [], []
        try:
            for values, precision in [(it, precision) for it in (ordinary, case.values) for precision in PRECISIONS]:
                try:
                    self.note_changes(values, self.run(case, values, Variation(precision))[1])
                except Exception as error:  # noqa: BLE001 - the function is the user's
                    errors.append(error)
                else:
                    self.precisions[case.type] = precision
                    return
            raise errors[-1] if not isinstance(errors[-1], NotImplementedError) else errors[0]
        finally:
            self.grad = grad

    def is_too_long(self, case: TensorCase) -> bool:
        """Whether the case would take the square of a long dimension in time and memory, as attention does."""
        longest = max((length for it in case.values.values() for length in it.shape), default=0)
        if longest <= QUADRATIC_LENGTH:
            return False
        key = tuple(length == longest for it in case.values.values() for length in it.shape)

        def seconds(length: int) -> float:
            cut = {
                name: it[tuple(slice(length if own == longest else None) for own in it.shape)]
                for name, it in case.values.items()
            }
            cut = {
                name: it if it.dtype.kind in "fb" else np.minimum(it, min(length - 1, 127)) for name, it in cut.items()
            }
            began = time.process_time()
            self.run(case, cut, Variation(self.precisions[case.type]))
            return time.process_time() - began

        if key not in self.quadratic:
            try:
                short, long = (
                    min(seconds(length) for _ in range(2)) for length in (QUADRATIC_LENGTH // 8, QUADRATIC_LENGTH)
                )
            except Exception:  # noqa: BLE001 - it need not take lengths of our choosing
                return False
            self.quadratic[key] = long > max(20 * short, 0.01)
        return self.quadratic[key]
