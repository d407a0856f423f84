"""Answers cases of named dimensions: calls the reference, calls the function or reads a kernel's results, and judges.

Each case is a generator that yields where it would wait for the device. Those of a batch take turns, and so wait together.
"""

from __future__ import annotations

import contextlib
import json
import math
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar

import numpy as np

from ._bounds import Judge, Result, UnjudgedError, check_masks
from ._cases import WIDTHS
from ._channel import describe
from ._compilers import Monitor
from ._libraries import Call, Library, Named, leaves
from ._modules import Modules
from ._pairs import leave_results
from ._referee import Reference, Signature, Variation, label
from ._repeats import extremes, locate
from ._results import MAKING_INPUT, NoResultError, WrongResultError, is_exhausted
from ._tensors import FORMATS, TensorCase, bits_of, float_of, read
from ._truth import Truth

T = TypeVar("T")
Steps = Generator[None, None, T]

# A reference is called twice on this many cases that need experiments, to see whether it is random.
RANDOM_CHECKS = 32


class WrongShape(Exception):
    """The function returned an output of another shape than the reference."""


class Comparison:
    """`monitor` is told whose turn it is, and `choose` gets the configuration of each case that takes one."""

    def __init__(
        self,
        function: Signature | None,
        reference: Signature,
        library: Library,
        grad: list[str],
        monitor: Monitor,
        choose: Callable[[int | None], None],
    ) -> None:
        self.function, self.library, self.monitor, self.choose = function, library, monitor, choose
        self.is_alone = True
        self.modules = Modules(function and function.function, reference.function, library)
        self.reference = Reference(reference, library, self.modules, grad)
        # The types in which a result has been called wrong.
        self.convicted, self.random_checks = set[str](), RANDOM_CHECKS
        # The worst error of each output so far, and those that the case which was judged last has set.
        self.worst: dict[str, float] = {}
        self.fresh: dict[str, float] = {}
        # Values overflow on purpose.
        np.seterr(all="ignore")

    def set_judging(self) -> None:
        if self.function:
            self.monitor.set_judging(True)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """The function's own time. In a batch that lasts until the reference is next needed."""
        with self.monitor.running():
            yield
        if self.is_alone:
            self.set_judging()

    def check_device(self, error: Exception) -> None:
        """After an error in the reference's time."""
        try:
            self.library.finish()
        except Exception:  # noqa: BLE001 - the device is lost
            raise NoResultError(
                f"the reference has broken the device; give its indices a range, as in `in 0..n-1`: {describe(error)}"
            ) from None

    def truth(self, case: TensorCase) -> Steps[Truth]:
        try:
            if case.type not in self.reference.precisions:
                self.reference.learn(case)
            if self.reference.is_too_long(case):
                raise NotImplementedError("the reference's work grows with the square of this length")
            truth = Truth(self.reference, case)
            yield
            self.set_judging()
            truth.values = dict(truth.values)
        except NoResultError as error:
            raise NoResultError(f"the reference cannot be used: {error}") from None
        except NotImplementedError:
            raise
        except Exception as error:
            self.check_device(error)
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
                if case.repeats == 1:
                    return library.lay_out(values, type_name, view, float_of(poison), kept[name])
                array = library.send(values, type_name)
                return library.tile(array, full) if full else array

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

    def compare(self, signature: Signature, case: TensorCase) -> Steps[str]:
        library, truth = self.library, (yield from self.truth(case))
        yield
        arrays, pairs, kept = self.call(signature, case, truth)
        results, gradients = {}, len(truth.values) - len(truth.paths) - len(self.reference.changed)
        for number, (name, array) in enumerate(arrays.items()):
            count, own = math.prod(self.check_shape(name, array, truth)), library.type_of(array)
            values = extremes(library, array, truth.laws[name].axis if truth.laws else None, case.repeats)
            results[name] = Result(values, own, count, number >= len(arrays) - gradients)
        # The values are taken at once, since the function may use their buffers again.
        copies = {name: library.fetch_all(dict(zip("<>", it.values, strict=False))) for name, it in results.items()}
        constant = [(name, pair) for name, own in kept.items() if name not in self.reference.changed for pair in own]
        changes = library.fetch_all({f"{name} {at}": library.differ(*pair) for at, (name, pair) in enumerate(constant)})
        yield
        with self.running():
            library.finish()
        yield
        self.set_judging()
        for name, result in results.items():
            self.check_type(name, result.type, truth)
            # A number of Python's own has been worked out in the case's type.
            is_number = result.type == "f64" and case.type in FORMATS and not hasattr(arrays[name], "dtype")
            own = case.type if is_number else result.type
            results[name] = result._replace(values=[*copies[name].values()], type=own)
        miss = yield from self.judge(case, truth, results)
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
        return next((f"changed {name}" for (name, _), it in zip(constant, changes.values(), strict=True) if it), "")

    def judge(self, case: TensorCase, truth: Truth, results: dict[str, Result]) -> Steps[dict[str, Any]]:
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
        try:
            yield from judge.run(lambda: case.type in self.convicted)
        except RuntimeError as error:
            self.check_device(error)
            raise
        wrong, is_hasty = judge.wrong(), case.type in self.convicted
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

    def give_results(self, signature: Signature, case: TensorCase) -> Steps[str]:
        try:
            return leave_results(signature, self.reference, case, self.running)
        except Exception:
            # A shape on which the reference raises too is outside the contract.
            if self.reference.signature.function is not signature.function:
                self.set_judging()
                yield from self.truth(case)
            raise

    def judge_kernel(self, case: TensorCase, memory: Any) -> Steps[str]:
        truth = yield from self.truth(case)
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
        miss = yield from self.judge(case, truth, results)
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

    def answer(self, request: dict[str, Any], memory: Any) -> Steps[str]:
        """The reply to a case that ends in no exception."""
        case = TensorCase(request, memory)
        self.set_judging()
        try:
            if self.function and request["is_pair"]:
                return (yield from self.give_results(self.function, case))
            reply = yield from self.compare(self.function, case) if self.function else self.judge_kernel(case, memory)
        except UnjudgedError as error:
            return f"inconclusive {error}"
        except WrongShape as error:
            raise NoResultError(error) if request["is_example"] else error from None
        finally:
            if case.repeats > 1:
                self.library.release()
        fresh, self.fresh = self.fresh, {}
        return reply or f"passed {json.dumps([(name, min(round(1000 * it), 2**60)) for name, it in fresh.items()])}"

    def answer_all(
        self, requests: list[dict[str, Any]], memory: Any, reply_to: Callable[[Exception], str]
    ) -> list[str]:
        """It raises if the device fails in a batch, since any of the cases may be the cause."""
        self.is_alone, replies = len(requests) == 1, dict[int, str]()
        while len(replies) < len(requests):
            lessons = self.reference.lessons()
            turns = deque((at, self.answer(it, memory)) for at, it in enumerate(requests) if at not in replies)
            while turns and lessons == self.reference.lessons():
                at, steps = turns.popleft()
                self.choose(requests[at]["numbers"].get("config"))
                try:
                    next(steps)
                    turns.append((at, steps))
                except StopIteration as end:
                    replies[at] = end.value
                except Retry:
                    pass
                except Exception as error:  # noqa: BLE001 - whatever a library raises is the outcome of the case
                    if not self.is_alone:
                        self.library.finish()
                    replies[at] = reply_to(error)
        return [replies[at] for at in range(len(requests))]


class Retry(Exception):
    """The function has shown that an output has no gradient, so the reference must leave that one out too."""
