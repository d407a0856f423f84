"""Calls a target's `reference` on one line, and works out how far a sound function may be from its results."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy

from ._results import NoResultError
from ._signature import parameters_of
from ._tolerance import OUTSIDE_DOMAIN, Array, Precision, bounds

# The name of each output, and its number of results.
Outputs = list[tuple[str, int]]


def flattened(returned: Any, outputs: Outputs) -> Array:
    """What the reference returned for each output, end to end in f64."""
    named = returned if isinstance(returned, dict) else {outputs[0][0]: returned}
    parts = []
    for name, count in outputs:
        if name not in named:
            raise NoResultError(f"it returned no `{name}`; return a dict of {', '.join(it[0] for it in outputs)}")
        values = numpy.asarray(named[name])
        if values.dtype.kind not in "biuf":
            raise NoResultError(f"it returned {type(named[name]).__name__} for `{name}`, not a number or an array")
        if values.size != count:
            raise NoResultError(f"it returned {values.size} values for `{name}`, where a line has {count}")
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

    def answer(
        self,
        cells: Array,
        length: int,
        names: list[str],
        outputs: Outputs,
        scalars: dict[str, Any],
        precision: dict[str, Any] | None,
    ) -> Array:
        """`cells` start with the line and the other arrays of `names`. After those it stores the results and, with a
        `precision`, how far below and above them a sound function may be. It gives the cells that follow."""
        start, widths = len(names) * length, [count for _, count in outputs]
        others = self.taken((name, cells[at * length :][:length]) for at, name in enumerate(names) if at)
        arrays, scalars, count = [cells[:length], *others.values()], self.taken(scalars.items()), sum(widths)

        def call(arrays: list[Array]) -> Array:
            x, *copies = [array.copy() for array in arrays]
            return flattened(self.function(x, **scalars, **dict(zip(others, copies, strict=True))), outputs)

        end = start + count * (3 if precision else 1)
        try:
            truth = call(arrays)
        except OUTSIDE_DOMAIN:
            # If it raises for a line of positive fractions too, the reference is at fault.
            call([numpy.linspace(0.25, 0.75, length)] * len(arrays))
            cells[start:end] = numpy.nan
        else:
            cells[start : start + count] = truth
            if precision:
                cells[start + count : end] = numpy.ravel(bounds(call, arrays, truth, widths, Precision(**precision)))
        return cells[end:]
