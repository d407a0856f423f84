"""Answers a case of named dimensions: calls the reference, calls the function or reads a kernel's results, and judges."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ._bounds import Judge, Move, Result, UnjudgedError, Values, check_masks
from ._cases import WIDTHS
from ._channel import describe
from ._libraries import Call, Library, Named, Returned, leaves
from ._modules import Modules
from ._pairs import leave_results
from ._referee import Reference, Signature, Variation, label
from ._repeats import Law, extremes, laws_of, locate
from ._results import MAKING_INPUT, NoResultError, WrongResultError, is_exhausted
from ._rounding import Rounding
from ._tensors import FORMATS, TensorCase, bits_of, float_of, read

# A reference is called twice on this many cases that need experiments, to see whether it is random.
RANDOM_CHECKS = 32


class WrongShape(Exception):
    """The function returned an output of another shape than the reference."""


class Truth:
    """What the reference gives for one case, and for inputs near that case's."""

    def __init__(self, reference: Reference, case: TensorCase) -> None:
        self.reference, self.case, self.precision = reference, case, reference.precisions[case.type]
        self.is_wide = self.precision == "f64"
        self.laws: dict[str, Law] = {}
        self.level = frozenset[int]()
        returned, inputs, self.differentiated = reference.run(case, case.values, Variation(self.precision))
        reference.note_changes(case.values, inputs)
        self.paths, self.values = list(returned.outputs), reference.fetch(returned, inputs)
        if case.repeats > 1:
            self.find_laws(returned)

    def find_laws(self, returned: Returned) -> None:
        library, case = self.reference.library, self.case
        integers = {label(path) for path, it in returned.outputs.items() if library.type_of(it) not in FORMATS}
        forward = {label(path): self.values[label(path)] for path in self.paths}
        laws = laws_of(case, self.call, forward, integers) if self.differentiated else {}
        last = {
            turn: (laws[label(path)].axis, forward[label(path)].ndim - 1)
            for turn, path in enumerate(self.differentiated)
        }
        self.level = frozenset(turn for turn, (axis, end) in last.items() if axis == end)
        self.values = self.call(case.values)
        self.laws = laws_of(case, self.call, self.values, integers)
        self.values = self.scaled(self.values)

    def scaled(self, values: Values) -> Values:
        return (
            {name: it * self.case.repeats ** self.laws[name].power for name, it in values.items()}
            if self.laws
            else values
        )

    def call(
        self, values: Values, precision: str = "", rounding: Rounding | None = None, move: Move | None = None
    ) -> Values:
        variation = Variation(precision or self.precision, self.level, move, rounding)
        returned, inputs, _ = self.reference.run(self.case, values, variation)
        return self.reference.fetch(returned, inputs)

    def __call__(
        self, move: Move | None = None, *, own: bool = False, rounding: Rounding | None = None
    ) -> Values | None:
        # A kernel's reference has no 16-bit types to work in.
        precision = "" if not own else "own" if self.reference.signature.order is not None else "f32"
        try:
            return self.scaled(self.call(self.case.values, precision, rounding, move))
        except Exception:  # noqa: BLE001 - it need not take values of our choosing
            return None

    def is_random(self) -> bool:
        again, share = self() or {}, 1e-3 if self.precision == "f64" else 0.1
        scales = {name: np.abs(it[np.isfinite(it)]).max(initial=0.0) for name, it in self.values.items()}
        return any(
            it.shape != self.values[name].shape or (np.abs(it - self.values[name]) > share * scales[name] + 1e-9).any()
            for name, it in again.items()
        )


class Comparison:
    """`running` is the context in which the function itself is called."""

    def __init__(
        self,
        function: Signature | None,
        reference: Signature,
        library: Library,
        grad: list[str],
        running: Callable[[], AbstractContextManager[Any]],
    ) -> None:
        self.function, self.library, self.running = function, library, running
        self.modules = Modules(function and function.function, reference.function, library)
        self.reference = Reference(reference, library, self.modules, grad)
        # The types in which a result has been called wrong.
        self.convicted, self.random_checks = set[str](), RANDOM_CHECKS
        # The worst error of each output so far, and those that the present case has set.
        self.worst: dict[str, float] = {}
        self.fresh: dict[str, float] = {}
        # Values overflow on purpose.
        np.seterr(all="ignore")

    def truth(self, case: TensorCase) -> Truth:
        try:
            if case.type not in self.reference.precisions:
                self.reference.learn(case)
            if self.reference.is_too_long(case):
                raise NotImplementedError("the reference's work grows with the square of this length")
            truth = Truth(self.reference, case)
        except NoResultError as error:
            raise NoResultError(f"the reference cannot be used: {error}") from None
        except NotImplementedError:
            raise
        except Exception as error:
            try:
                self.library.finish()
            except Exception:  # noqa: BLE001 - the device is lost
                raise NoResultError(
                    f"the reference has broken the device; give its indices a range, as in `in 0..n-1`: {describe(error)}"
                ) from None
            if is_exhausted(error):
                raise
            raise NotImplementedError(
                f"the reference raises {type(error).__name__}: {describe(error).partition(chr(10))[0]}"
            ) from None
        check_masks(case, truth, truth.values)
        return truth

    def pair(self, own: list[str], theirs: list[str]) -> dict[str, str]:
        """For each path of the reference's result, that of the function's."""
        if set(own) == set(theirs):
            return {path: path for path in theirs}
        if len(own) != len(theirs) or own[0].startswith("['") and theirs[0].startswith("['"):
            own_names, their_names = (", ".join(map(label, it)) or "nothing" for it in (own, theirs))
            raise NoResultError(f"the function returns {own_names}, and the reference {their_names}")
        return dict(zip(theirs, own, strict=True))

    def call(
        self, signature: Signature, case: TensorCase, truth: Truth
    ) -> tuple[Named, dict[str, str], dict[str, list[Any]]]:
        """The function's arrays by the names of the truth, the paths of its outputs, and the memory of each input."""
        library, reference, seen = self.library, self.reference, list[str]()
        kept: dict[str, list[Any]] = {name: [] for name in [*case.inputs, "upstream"]}

        def given(name: str, values: Any, type_name: str, view: str, poison: int, full: list[int]) -> Any:
            view = "contiguous" if view == "broadcast" and name in reference.changed else view
            with MAKING_INPUT:
                array = library.send(values, type_name)
                if case.repeats > 1:
                    return library.tile(array, full) if full else array
                return library.lay_out(array, view, float_of(poison), kept[name])

        def function(arrays: Named) -> Any:
            inputs.update(
                {
                    name: it.clone() if name in reference.changed and getattr(it, "requires_grad", False) else it
                    for name, it in arrays.items()
                }
            )
            result = signature.call(signature.function, inputs, case.numbers)
            seen.extend(leaves(result))
            return result

        def gradients(outputs: Named) -> Named:
            assert case.upstream
            pairs, made = self.pair(seen, truth.paths), {}
            lacking = {truth.paths.index(path) for path in truth.differentiated if pairs[path] not in outputs}
            if lacking:
                reference.constant |= lacking
                raise Retry
            for turn, path in enumerate(truth.differentiated):
                output = outputs[pairs[path]]
                shape = self.check_shape(label(path), output, truth)
                values = reference.upstream(case, shape, turn, turn in truth.level)
                values = values.reshape([1] * (len(shape) - values.ndim) + list(values.shape))
                made[pairs[path]] = given(
                    "upstream", values, library.type_of(output), case.upstream.view, case.upstream.poison, list(shape)
                )
            return made

        inputs: Named = {}
        parameters = self.modules.prepare("function", case.type, case.type)
        with library.precision(case.type, False):
            arrays = {
                name: given(name, case.values[name], it.type, it.view, it.poison, it.full)
                for name, it in case.inputs.items()
            }
            widths = {4, WIDTHS[case.type]}
            library.dirty([it.size * width for it in truth.values.values() for width in widths if case.repeats == 1])
            call = Call(
                function,
                arrays,
                reference.wanted(case),
                parameters if "parameters" in reference.grad else {},
                gradients,
            )
            with self.running():
                returned = library.run(call)
                library.finish()
        pairs = self.pair(seen, truth.paths)
        named = {name: inputs[name] for name in sorted(reference.changed)}
        named |= {label(path): returned.outputs[own] for path, own in pairs.items()}
        named |= {f"d{name}" + "'" * (f"d{name}" in named): it for name, it in returned.gradients.items()}
        return named, pairs, kept

    def check_shape(self, name: str, array: Any, truth: Truth) -> tuple[int, ...]:
        shape, right = tuple(getattr(array, "shape", ())), truth.values[name].shape
        right = truth.laws[name].shape(right, truth.case.repeats) if truth.laws else right
        if shape != right:
            inputs = ", ".join(f"{it.name}: {it.type}{it.full}" for it in truth.case.inputs.values())
            raise WrongShape(
                f"for {inputs} the function's `{name}` has the shape {list(shape)}, and the reference's {list(right)}"
            )
        return shape

    def check_type(self, name: str, own: str, truth: Truth) -> None:
        """A result in a coarser type would earn itself a wider tolerance."""
        case, coarseness = truth.case, FORMATS[own].roundoff if own in FORMATS else 0
        if coarseness <= max(
            [
                2**-24 * (case.type != "f64"),
                *(FORMATS[it.type].roundoff for it in case.inputs.values() if it.type in FORMATS),
            ]
        ):
            return
        try:
            outputs = self.reference.run(case, case.values, Variation("own"))[0].outputs
        except Exception:  # noqa: BLE001 - then it has no type to hold the function to
            return
        theirs = next((self.library.type_of(it) for path, it in outputs.items() if label(path) == name), own)
        if theirs in FORMATS and FORMATS[theirs].roundoff < coarseness:
            raise WrongResultError(f"the function's `{name}` is {own}, and the reference's {theirs}")

    def compare(self, signature: Signature, case: TensorCase) -> str:
        library, truth = self.library, self.truth(case)
        try:
            arrays, pairs, kept = self.call(signature, case, truth)
        except Retry:
            return self.compare(signature, case)
        results, gradients = {}, len(truth.values) - len(truth.paths) - len(self.reference.changed)
        for number, (name, array) in enumerate(arrays.items()):
            count, own = math.prod(self.check_shape(name, array, truth)), library.type_of(array)
            self.check_type(name, own, truth)
            # A number of Python's own has been worked out in the case's type.
            own = case.type if own == "f64" and case.type in FORMATS and not hasattr(array, "dtype") else own
            values = extremes(library, array, truth.laws[name].axis if truth.laws else None, case.repeats)
            results[name] = Result(values, own, count, number >= len(arrays) - gradients)
        # Each wait for a GPU takes long while other processes use it, so everything is fetched at once.
        constant = [(name, pair) for name, own in kept.items() if name not in self.reference.changed for pair in own]
        wanted = [values for result in results.values() for values in result.values]
        fetched = iter(library.fetch_all(wanted + [library.differ(*pair) for _, pair in constant]))
        results = {name: it._replace(values=[next(fetched) for _ in it.values]) for name, it in results.items()}
        miss = self.judge(case, truth, results)
        if miss:
            name, is_gradient = miss["output"], results[miss["output"]].is_gradient
            paths = truth.differentiated if is_gradient else [path for path in truth.paths if label(path) == name]
            miss["paths"] = [(pairs[path], path) for path in paths]
            miss["of"] = "gradient" if is_gradient else miss["of"] if paths else "input"
            if miss["of"] != "choice" and truth.laws and (axis := truth.laws[name].axis) is not None:
                miss["index"] = locate(
                    library,
                    arrays[name],
                    miss["index"],
                    axis,
                    truth.values[name].shape[axis],
                    float_of(miss["expected"]),
                )
            return f"missed {json.dumps(miss)}"
        return next((f"changed {name}" for (name, _), differs in zip(constant, fetched, strict=True) if differs), "")

    def judge(self, case: TensorCase, truth: Truth, results: dict[str, Result]) -> dict[str, Any]:
        """The plainest wrong result, if there is one."""
        if not results:
            raise UnjudgedError("the reference returns nothing, and changes no input")
        judge = Judge(case, truth, truth.values, results)
        if judge.wrong() and self.random_checks:
            self.random_checks -= 1
            if truth.is_random():
                raise NoResultError(
                    "the reference is random: it gives other results for the same inputs; turn off dropout, or pass the noise as an input"
                )
        is_hasty = case.type in self.convicted
        judge.run(is_hasty)
        wrong = judge.wrong()
        for name, output in wrong.items():
            self.convicted.add(case.type)
            at = output.furthest()
            numbers = {
                key: bits_of(it[at])
                for key, it in (("expected", output.truth), ("actual", output.actual), ("allowed", output.allowed))
            }
            index = [int(it) for it in np.unravel_index(output.places[at], output.shape)]
            counts = [len(output.places), math.prod(output.shape)]
            return {
                "output": name,
                "of": "output",
                "paths": [],
                "index": index,
                "counts": counts,
                "outputs": list(wrong),
                "is_hasty": is_hasty and any(it.is_plainly_wrong() for it in wrong.values()),
                **numbers,
            }
        for name in results:
            if (axis := judge.repeated_choice(name)) is not None:
                numbers = dict.fromkeys(("expected", "actual", "allowed"), 0)
                return {
                    "output": name,
                    "of": "choice",
                    "paths": [],
                    "index": [axis],
                    "counts": [0, 0],
                    "outputs": [name],
                    **numbers,
                }
        self.fresh = {name: it.worst for name, it in judge.outputs.items() if it.worst > self.worst.get(name, -1)}
        self.worst |= self.fresh
        return {}

    def give_results(self, signature: Signature, case: TensorCase) -> str:
        try:
            return leave_results(signature, self.reference, case, self.running)
        except Exception:
            # A shape on which the reference raises too is outside the contract.
            if self.reference.signature.function is not signature.function:
                self.truth(case)
            raise

    def judge_kernel(self, case: TensorCase, memory: Any) -> str:
        truth = self.truth(case)
        values, first = truth.values, next(iter(case.outputs))
        renamed = {"out": first} if "out" not in case.outputs and len(case.outputs) == 1 else {}
        renamed |= {
            label(f"[{number}]"): name
            for number, name in enumerate(case.outputs)
            if len(truth.paths) == len(case.outputs)
        }
        names = {renamed.get(name, name): name for name in values}
        results = {}
        for name, tensor in case.outputs.items():
            if name not in names and tensor.role == "out":
                raise NoResultError(f"the reference returns no `{name}`; return a dict of {', '.join(case.outputs)}")
            if name in names and (count := values[names[name]].size) != math.prod(tensor.shape):
                shape = list(values[names[name]].shape)
                raise NoResultError(
                    f"the reference's `{name}` has the shape {shape}, with {count} values, and the kernel's {tensor.shape}"
                )
            if name in names and tensor.result_at is not None:
                actual = read(memory, tensor.result_at, tensor.type, tensor.shape).astype("float64")
                results[names[name]] = Result([actual.reshape(values[names[name]].shape)], tensor.type, actual.size)
        if all(it.result_at is None for it in case.outputs.values()):
            return ""
        miss = self.judge(case, truth, results)
        self.fresh = {renamed.get(name, name): error for name, error in self.fresh.items()}
        if not miss:
            return ""
        is_place = miss["of"] == "output" and miss["index"]
        flat = np.ravel_multi_index(miss["index"], values[miss["output"]].shape) if is_place else 0
        miss |= {
            "output": renamed.get(miss["output"], miss["output"]),
            "outputs": [renamed.get(it, it) for it in miss["outputs"]],
        }
        miss["index"] = [int(it) for it in np.unravel_index(flat, case.outputs[miss["output"]].shape)]
        return f"missed {json.dumps(miss)}"

    def answer(self, request: dict[str, Any], memory: Any) -> str:
        """The reply to a case that ends in no exception."""
        case, self.fresh = TensorCase(request, memory), {}
        try:
            if self.function and request["is_pair"]:
                return self.give_results(self.function, case)
            reply = self.compare(self.function, case) if self.function else self.judge_kernel(case, memory)
        except UnjudgedError as error:
            return f"inconclusive {error}"
        except WrongShape as error:
            raise NoResultError(error) if request["is_example"] else error from None
        finally:
            if case.repeats > 1:
                self.library.release()
        return (
            reply
            or f"passed {json.dumps([(name, min(round(1000 * error), 2**60)) for name, error in self.fresh.items()])}"
        )


class Retry(Exception):
    """The function has shown that an output has no gradient, so the reference must leave that one out too."""
