"""Calls a target's `reference` for foldfuzz, which sends it lines and reads back the results.

Each message is a line of JSON, followed by the f64 arrays that it announces.
"""

from __future__ import annotations

import inspect
import json
import linecache
import os
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any, BinaryIO

# A traceback shows only the user's code.
OWN_FILES = ("<string>", "<tolerance>")


class WrongShapeError(Exception):
    """The function returned something that does not fit the target."""


def run_as_module(name: str, file: str, source: str) -> Any:
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = file
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), module.__dict__)  # noqa: S102 - running it is the point
    return module


def load(file: str, source: str, name: str) -> Callable[..., Any]:
    if os.path.isabs(file):
        sys.path.insert(0, os.path.dirname(file))
    function: Callable[..., Any] | None = getattr(run_as_module("foldfuzz_reference", file, source), name, None)
    if function is None or not callable(function):
        raise WrongShapeError(f"{os.path.basename(file)} has no function `{name}`")
    return function


def outputs_of(numpy: Any, returned: Any, wanted: list[tuple[str, int]]) -> Any:
    """The outputs of the wanted names and lengths, end to end in f64."""
    named = returned if isinstance(returned, dict) else {wanted[0][0]: returned}
    outputs = []
    for name, length in wanted:
        if name not in named:
            raise WrongShapeError(f"it returned no `{name}`; return a dict of {', '.join(it[0] for it in wanted)}")
        values = numpy.asarray(named[name])
        if values.dtype.kind not in "biuf":
            raise WrongShapeError(f"it returned {type(named[name]).__name__} for `{name}`, not a number or an array")
        if values.size != length:
            raise WrongShapeError(f"it returned {values.size} values for `{name}`, where a line has {length}")
        outputs.append(values.ravel())
    return numpy.concatenate(outputs, dtype="float64")


def answer(
    tolerance: Any, function: Callable[..., Any], takes: set[str] | None, request: Any, channel: BinaryIO
) -> bytes:
    """The results of all outputs, then how far below each a sound function may be, then how far above."""
    numpy = tolerance.np
    line, *others = (numpy.frombuffer(channel.read(8 * request["len"])) for _ in range(1 + len(request["arrays"])))
    scalars = {name: it for name, it in request["scalars"].items() if takes is None or name in takes}
    taken = {name: it for name, it in zip(request["arrays"], others, strict=True) if takes is None or name in takes}

    def call(arrays: list[Any]) -> Any:
        x, *copies = (array.copy() for array in arrays)
        return outputs_of(numpy, function(x, **scalars, **dict(zip(taken, copies, strict=True))), request["outputs"])

    widths, precision = [width for _, width in request["outputs"]], tolerance.Precision(**request["precision"])
    return b"".join(part.tobytes() for part in tolerance.bounds(call, [line, *taken.values()], widths, precision))


def main() -> None:
    descriptor = int(os.environ["FOLDFUZZ_CHANNEL"])
    os.set_inheritable(descriptor, False)
    with open(descriptor, "rb", closefd=False) as requests, open(descriptor, "wb") as replies:
        try:
            start = json.loads(requests.readline())
            function = load(**start["reference"])
            tolerance = run_as_module("foldfuzz_tolerance", OWN_FILES[1], start["tolerance"])
            tolerance.np.seterr(all="ignore")
            parameters = inspect.signature(function).parameters.values()
            takes = None if any(it.kind == it.VAR_KEYWORD for it in parameters) else {it.name for it in parameters}
            results = b""
            while True:
                replies.write(b"null\n" + results)
                replies.flush()
                if not (request := requests.readline()):
                    return
                results = answer(tolerance, function, takes, json.loads(request), requests)
        except WrongShapeError as error:
            problem = str(error)
        except BaseException as error:  # noqa: BLE001 - the function is the user's
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename not in OWN_FILES]
            problem = "".join(["it raised\n", *traceback.format_list(frames), *traceback.format_exception_only(error)])
        replies.write(json.dumps(problem.rstrip()).encode() + b"\n")


main()
