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

# How often the line is nudged, to see how far the results move.
NUDGES = 2


class WrongShapeError(Exception):
    """The function returned something that does not fit the target."""


def load(file: str, source: str, name: str) -> Callable[..., Any]:
    if os.path.isabs(file):
        sys.path.insert(0, os.path.dirname(file))
    module = sys.modules["foldfuzz_reference"] = types.ModuleType("foldfuzz_reference")
    module.__file__ = file
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), module.__dict__)  # noqa: S102 - running it is the point
    function: Callable[..., Any] | None = getattr(module, name, None)
    if function is None or not callable(function):
        raise WrongShapeError(f"{os.path.basename(file)} has no function `{name}`")
    return function


def outputs_of(numpy: Any, returned: Any, wanted: list[tuple[str, int]]) -> list[Any]:
    """A flat f64 array for each wanted name and length."""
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
        outputs.append(values.astype("float64").ravel())
    return outputs


def answer(numpy: Any, function: Callable[..., Any], takes: set[str] | None, request: Any, channel: BinaryIO) -> bytes:
    """Each output's values, then how far rounding the line differently moves them."""
    line, *arrays = (numpy.frombuffer(channel.read(8 * request["len"])) for _ in range(1 + len(request["arrays"])))
    given = request["scalars"] | dict(zip(request["arrays"], arrays, strict=True))

    def call(x: Any) -> list[Any]:
        copies = {name: it.copy() if name in request["arrays"] else it for name, it in given.items()}
        keywords = {name: it for name, it in copies.items() if takes is None or name in takes}
        return outputs_of(numpy, function(x, **keywords), request["outputs"])

    values = call(line.copy())
    spreads = [numpy.zeros_like(it) for it in values]
    for turn in range(NUDGES):
        # The cosine differs for neighbours, and the turns go opposite ways.
        nudge = request["nudge"] * (-1) ** turn * numpy.sign(numpy.cos(2.4 * numpy.arange(len(line))))
        for spread, value, moved in zip(spreads, values, call(line * (1 + nudge)), strict=True):
            numpy.maximum(spread, numpy.where(moved == value, 0, abs(moved - value)), out=spread)
    return b"".join(part.tobytes() for pair in zip(values, spreads, strict=True) for part in pair)


def main() -> None:
    descriptor = int(os.environ["FOLDFUZZ_CHANNEL"])
    os.set_inheritable(descriptor, False)
    with open(descriptor, "rb", closefd=False) as requests, open(descriptor, "wb") as replies:
        try:
            function = load(**json.loads(requests.readline()))
            import numpy

            numpy.seterr(all="ignore")
            parameters = inspect.signature(function).parameters.values()
            takes = None if any(it.kind == it.VAR_KEYWORD for it in parameters) else {it.name for it in parameters}
            results = b""
            while True:
                replies.write(b"null\n" + results)
                replies.flush()
                if not (request := requests.readline()):
                    return
                results = answer(numpy, function, takes, json.loads(request), requests)
        except WrongShapeError as error:
            problem = str(error)
        except BaseException as error:  # noqa: BLE001 - the function is the user's
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != "<string>"]
            problem = "".join(["it raised\n", *traceback.format_list(frames), *traceback.format_exception_only(error)])
        replies.write(json.dumps(problem.rstrip()).encode() + b"\n")


main()
