"""Makes a foldfuzz adapter of a Python function."""

from __future__ import annotations

import contextlib
import functools
import gc
import json
import math
import mmap
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy

from . import _channel
from ._arrays import Arrays, arrays_of
from ._cases import DTYPES, WIDTHS, Case, parse
from ._channel import Resting, describe, say
from ._comparison import Comparison
from ._compilers import (
    Configurations,
    Monitor,
    SkippedError,
    keep_compiling,
    leave_dynamo_unloaded,
    specialisations,
    torch_compiled,
)
from ._effects import Effects, has_children, watch_effects
from ._libraries import library_of
from ._memory import Memory
from ._monitored import lines_for
from ._numbers import numbers_in
from ._output import keep_prints
from ._paths import CALLS_UNWATCHED, Paths
from ._referee import Signature
from ._reference import Reference
from ._results import (
    MAKING_INPUT,
    InputError,
    NoResultError,
    WrongResultError,
    cells_of,
    is_exhausted,
    kind_of,
    number_of,
)
from ._signature import guess_array, meanings

# Triton's error for a launch past the device's limits, and the libraries' error for a full device.
REFUSALS = {"OutOfResources", "OutOfMemoryError"}
MAX_MESSAGE = 15000
# A reference begins no further line of a request after this many seconds.
MOMENT = 0.2
LIBRARIES = ("torch", "triton", "cupy", "jax", "pyopencl")

Function = Callable[..., Any]


class ReturnedError(Exception):
    """Ends a call that was made only to learn what kind of result the function has."""


def versions(function: Function) -> str:
    """The versions of the function's own package and of the array libraries that are in use."""
    own = (getattr(function, "__module__", None) or "").split(".")[0]
    names = [name for name in LIBRARIES if name in sys.modules] or ["numpy"]
    modules = {name: sys.modules.get(name) for name in [own, *names]}
    found = {name: getattr(it, "__version__", getattr(it, "VERSION_TEXT", "")) for name, it in modules.items()}
    return ",".join(f"{name}-{''.join(str(version).split())}" for name, version in found.items() if version)


def reply_to(error: Exception, case: Case | None) -> str:
    name, text = type(error).__name__, str(error)[:MAX_MESSAGE]
    # NumPy, CuPy, PyTorch and pyopencl all document an error for the extreme of nothing.
    empty = case and 0 in (case.size, case.extent()) and case.op not in ("sum", "product", "count", "dot", "sumsq")
    words = {NoResultError: "invalid", WrongResultError: "wrong", ReturnedError: "returns"}
    if type(error) in words:
        return f"{words[type(error)]} {text}"
    if isinstance(error, NotImplementedError):
        return f"unsupported {text or 'the function raises NotImplementedError'}"
    if is_exhausted(error):
        return f"refused the function ran out of memory: {text or name}"
    if isinstance(error, (InputError, SkippedError)) or name in REFUSALS:
        return f"refused {text}"
    if empty:
        return "unsupported the function takes no empty input: " + text.partition("\n")[0]
    return f"error {name} {describe(error)[:MAX_MESSAGE]}"


class Adapter:
    def __init__(
        self, function: Function, arrays: Arrays, arguments: dict[str, str], asks: bool, traces: bool, compares: bool
    ) -> None:
        self.function, self.arrays, self.arguments, self.asks = function, arrays, arguments, asks
        self.configurations, self.monitor = Configurations(function), Monitor(say)
        self.shared: Any = b""
        self.memory: Memory | None = None
        self.modules = 0
        self.comparison: Comparison | None = None
        self.paths = Paths(lines_for(self.tell, traces, compares), arrays.device == "cuda")
        # None if other adapters would only repeat this one's compilations.
        self.effects: Effects | None = None
        # What it has changed in this process.
        self.undo = contextlib.ExitStack()
        self.undo.enter_context(warnings.catch_warnings())
        self.undo.callback(numpy.seterr, **numpy.geterr())
        self.undo.callback(self.monitor.close)
        self.undo.callback(self.paths.lines.close)

    def tell(self, line: str) -> None:
        with self.monitor.lock:
            say(line)

    def choose(self, configuration: int | None) -> None:
        self.configurations.number = configuration
        # The last call may have imported a compiler.
        if self.modules != len(sys.modules):
            self.configurations.pin(self.undo)
            keep_compiling()
            leave_dynamo_unloaded()
            self.modules = len(sys.modules)

    def call(self, case: Case, find: Callable[[str, int, int], tuple[Any, int]]) -> Any:
        """`find` gives a flat array and the number of an input's first element in it.

        It takes the input's type, its length and its place. The length is -1 for one that is laid out as `x` is.
        """
        self.choose(case.params.get("config"))
        with MAKING_INPUT:
            x, further = self.inputs(case, find)
        try:
            if self.monitor.has_started:
                result = self.paths.call(self.function, x, **further)
            else:
                result = self.monitor.first_call(
                    lambda: self.paths.call(self.function, x, **further), case.size * case.rows > 0
                )
        finally:
            self.monitor.calls += 1
        if self.asks:
            raise ReturnedError(kind_of(result, case))
        return result

    def inputs(self, case: Case, find: Callable[[str, int, int], tuple[Any, int]]) -> tuple[Any, dict[str, Any]]:
        arrays, name = self.arrays, case.type
        flat, first = find(name, -1, case.x)
        x = arrays.given(arrays.view(flat, first, case), name)
        if not self.arguments:
            return x, {}
        values = {"wg": case.wg, "op": case.op, "eps": case.eps, "start": number_of(case.start, name), **case.params}
        for key, of, at, lengths in case.arrays:
            count = -1 if lengths is None else math.prod(lengths)
            flat, first = find(of, count, at)
            array = arrays.view(flat, first, case) if lengths is None else flat[first : first + count]
            values[key] = arrays.given(array, name)
        return x, {key: values.get(meaning) for key, meaning in self.arguments.items()}

    def map(self, length: int) -> None:
        if length != len(self.shared):
            self.shared = mmap.mmap(_channel.MEMORY, length)

    def refer(self, length: int, lines: list[list[Any]]) -> str:
        """Has the function say what is right for the first of some lines, as a `reference`, and says for how many."""
        self.map(length)
        cells, answered, end = numpy.frombuffer(self.shared), 0, time.monotonic() + MOMENT
        try:
            while answered < len(lines) and (not answered or time.monotonic() < end):
                cells = self.reference.answer(cells, *lines[answered])
                answered += 1
        except Exception as error:  # noqa: BLE001 - the function is the user's
            if not answered:
                is_invalid = isinstance(error, NoResultError)
                return (
                    f"invalid {error}"
                    if is_invalid
                    else f"error {type(error).__name__} {describe(error)[:MAX_MESSAGE]}"
                )
        return f"ok {answered}"

    def compare(self, length: int, requests: list[dict[str, Any]]) -> str:
        """Answers cases of named dimensions. With no function of its own, this adapter is a kernel's reference."""
        self.map(length)
        if self.comparison is None:
            reference, library = Signature(self.function, None, {}), library_of("numpy", self.arrays)
            self.comparison = Comparison(None, reference, library, [], self.monitor, self.choose)
        if self.comparison.function:
            self.monitor.busy.set()
        try:
            replies = self.comparison.answer_all(requests, self.shared, lambda error: reply_to(error, None))
        except Exception as error:  # noqa: BLE001 - the device has failed
            return f"error {type(error).__name__} {str(error)[:MAX_MESSAGE]}"
        finally:
            self.monitor.stop()
        return "replies " + json.dumps([it.replace("\n", "\t").rstrip() for it in replies], ensure_ascii=False)

    @functools.cached_property
    def reference(self) -> Reference:
        return Reference(self.function)

    def answer(self, line: str) -> str:
        """Runs one case of protocol 1, whose inputs are copied from the host."""
        case, lead, guard, length = parse(line)
        self.map(length)
        operands, end = [], lead + case.extent()

        def find(of: str, count: int, at: int) -> tuple[Any, int]:
            guarded = count < 0
            first, count = (lead, end + guard) if guarded else (0, count)
            host = numpy.frombuffer(self.shared, DTYPES[of], count, at - first * WIDTHS[of])
            sent = self.arrays.send(host, of)
            if guarded and guard:
                operands.append((host, sent))
            return sent, first

        self.monitor.busy.set()
        try:
            cells = cells_of(self.call(case, find), case)
            if case.out:
                numpy.frombuffer(self.shared, DTYPES[case.result], case.results, case.out)[:] = cells
            reply = f"ok {0 if case.out else int.from_bytes(cells.tobytes(), 'little')}"
            for host, sent in operands:
                for part in [slice(lead)] * (lead > 0) + [slice(end, None)]:
                    self.arrays.fetch(host, sent, part)
        except Exception as error:  # noqa: BLE001 - whatever a library raises is the outcome of the case
            reply = reply_to(error, case)
        self.monitor.stop()
        return reply

    def release(self) -> str:
        if self.memory is not None:
            self.memory.close()
        self.memory = None
        return "ok 0"

    def run_batch(self, name: str, length: int, cases: list[list[Any]]) -> str:
        """Runs cases of protocol 2 where they lie. Only those that fail get a reply of their own."""
        if self.memory is None or self.memory.name != name:
            self.release()
            try:
                self.memory = Memory(self.arrays, name, length)
            except OSError as error:
                return f"unshared {error}"
        flats, arrays, monitor = self.memory, self.arrays, self.monitor

        def find(of: str, _: int, at: int) -> tuple[Any, int]:
            return flats[of], at // WIDTHS[of]

        batch = list(map(Case._make, cases))
        numbers = {id(case): number for number, case in enumerate(batch)}

        def fail(case: Case, error: Exception) -> None:
            self.tell(f"case {numbers[id(case)]} {reply_to(error, case)}")

        monitor.busy.set()
        try:
            for case in batch:
                try:
                    arrays.store(self.call(case, find), flats, case.out // WIDTHS[case.result], case)
                except Exception as error:  # noqa: BLE001 - as above
                    # An error of the device may be that of any earlier case, and ends them all.
                    arrays.finish()
                    fail(case, error)
            arrays.finish()
            for case, wrong in arrays.wrong_results():
                fail(case, wrong)
        except Exception as error:  # noqa: BLE001 - as above
            monitor.stop()
            return f"error {type(error).__name__} {str(error)[:MAX_MESSAGE]}"
        return f"ok {round(1000 * monitor.stop())}"

    def rest(self) -> NoReturn:
        keep_prints()
        # They are in the worker's group, and would outlive the check with it.
        if has_children():
            os.killpg(0, signal.SIGKILL)
        # Neither CUPTI nor the list of autotuners can be started again.
        if self.configurations.tuners or self.paths.calls >= CALLS_UNWATCHED:
            os._exit(0)
        self.undo.close()
        # It is in a circle of references, which the collector does not look at.
        vars(self).clear()
        raise Resting

    def converse(self) -> None:
        with open(_channel.CHANNEL, encoding="utf-8", closefd=False) as requests:
            for line in requests:
                word, _, rest = line.strip().partition(" ")
                if word == "batch":
                    name, length, cases = rest.split(" ", 2)
                    say(self.run_batch(name, int(length), json.loads(cases)))
                elif word == "trace":
                    self.paths.begin()
                elif word == "path":
                    say(f"ok {self.paths.end()}")
                elif word == "others":
                    say(f"ok {int(bool(self.effects and self.effects.allow_others(self.arrays.held_bytes())))}")
                elif word == "rest":
                    self.rest()
                elif word in ("refer", "compare"):
                    length, request = rest.split(" ", 1)
                    say((self.refer if word == "refer" else self.compare)(int(length), json.loads(request)))
                else:
                    say(self.release() if word == "release" else self.answer(line))


def serve(
    function: Function,
    *,
    types: Sequence[str] = (),
    ops: Sequence[str] = (),
    params: Sequence[str] = (),
    array: str = "",
    device: str = "",
    asks: bool = False,
    traces: bool = False,
    reference: bool = False,
    comparison: dict[str, Any] | None = None,
    **policies: str | int | bool,
) -> NoReturn:
    """Answers foldfuzz's cases with `function`, which raises NotImplementedError to decline one.

    `array` is numpy, cupy, torch, jax or pyopencl. `policies` are further words of the handshake, such
    as `ties="first"` or `max_size=2**31 - 1`. With `asks`, each reply only says what kind of result the function has.
    With `traces`, it says which of the function's lines have run.
    A `reference` is given only those of its parameters that a request names. A `comparison` has the reference of
    a function of named dimensions, the `order` of their arguments, their `constants`, their `dims` and `grad`.
    """
    if _channel.CHANNEL < 0:
        sys.exit("This is an adapter; name it in a foldfuzz target file.")
    for descriptor in (_channel.CHANNEL, _channel.MEMORY):
        os.set_inheritable(descriptor, False)
    array = array or guess_array(function, *[comparison["reference"]] if comparison else [])
    arrays, arguments = arrays_of(array, device), {} if reference or comparison else meanings(function, params, ops)
    adapter, wg = Adapter(function, arrays, arguments, asks, traces, bool(comparison)), "wg" in arguments.values()
    if comparison:
        pair = function, comparison["reference"]
        own, theirs = (Signature(it, comparison["order"], comparison["constants"]) for it in pair)
        own.through = adapter.paths.call
        adapter.comparison = Comparison(
            own, theirs, library_of(array, arrays), comparison["grad"], adapter.monitor, adapter.choose
        )
        policies["modules"] = adapter.comparison.modules.describe(*pair)
        policies["arguments"] = ",".join(f"{name}:{name}" for name in params if name in own.names)
        policies["reference_arguments"] = ",".join(name for name in params if name in theirs.names)
    words = {
        "types": ",".join(types),
        "ops": ",".join(ops),
        "wg": "yes" if wg else "no",
        "device": arrays.device if arrays.foreign else device or arrays.device,
        "foreign": "yes" if arrays.foreign else "",
        "array": array,
        "arguments": ",".join(f"{name}:{meaning}" for name, meaning in arguments.items()),
        "named": "yes",
        "version": versions(function),
        "numbers": "" if reference else ";".join(map(str, numbers_in(function))),
        "configs": adapter.configurations.describe(),
        **specialisations(array, wg, comparison["dims"] if comparison else ()),
        **policies,
    }
    version = 2 if arrays.batches and words["device"] == arrays.device else 1
    say(f"adapter {version} " + " ".join(f"{key}={value}" for key, value in words.items() if value != ""))
    if array != "jax" and not torch_compiled():
        adapter.effects = watch_effects()
    # The collector would walk all of a library's objects again and again.
    gc.freeze()
    adapter.converse()
    sys.exit(0)
