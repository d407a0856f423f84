"""Calls a target's `reference` on one line, and works out how far a sound function may be from its results."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy

from ._results import NoResultError
from ._signature import parameters_of
from ._tolerance import Precision, bounds

Named = list[tuple[str, Any]]


def flattened(returned: Any, outputs: Named) -> Any:
    """What the reference returned for each output, end to end in f64."""
    named = returned if isinstance(returned, dict) else {outputs[0][0]: returned}
    parts = []
    for name, cells in outputs:
        if name not in named:
            raise NoResultError(f"it returned no `{name}`; return a dict of {', '.join(it[0] for it in outputs)}")
        values = numpy.asarray(named[name])
        if values.dtype.kind not in "biuf":
            raise NoResultError(f"it returned {type(named[name]).__name__} for `{name}`, not a number or an array")
        if values.size != len(cells):
            raise NoResultError(f"it returned {values.size} values for `{name}`, where a line has {len(cells)}")
        parts.append(values.ravel())
    return numpy.concatenate(parts, dtype="float64")


class Reference:
    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = parameters_of(function)
        self.function, self.names = function, {it.name for it in parameters}
        self.takes_all = any(it.kind == inspect.Parameter.VAR_KEYWORD for it in parameters)
        # It is called on values that overflow, on purpose.
        numpy.seterr(all="ignore")

    def taken(self, named: Any) -> dict[str, Any]:
        return {name: value for name, value in named if self.takes_all or name in self.names}

    def bound(self, inputs: Named, outputs: Named, scalars: dict[str, Any], precision: dict[str, Any]) -> None:
        """Stores each result in its output, with how far below it and how far above it a sound function may be."""
        others, scalars = self.taken(inputs[1:]), self.taken(scalars.items())

        def call(arrays: list[Any]) -> Any:
            x, *copies = (array.copy() for array in arrays)
            return flattened(self.function(x, **scalars, **dict(zip(others, copies, strict=True))), outputs)

        widths, start = [len(cells) for _, cells in outputs], 0
        found = bounds(call, [inputs[0][1], *others.values()], widths, Precision(**precision))
        for _, cells in outputs:
            part = slice(start, start := start + len(cells))
            cells[:, 0], cells[:, 1], cells[:, 2] = (column[part] for column in found)
