"""Calls a function of named dimensions for one case of a pair, and hands foldfuzz all that it gave."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from . import _channel
from ._libraries import Call, Named, leaves
from ._referee import Reference, Signature, label
from ._results import MAKING_INPUT
from ._tensors import TensorCase, float_of


def leave_results(
    signature: Signature, reference: Reference, case: TensorCase, running: Callable[[], AbstractContextManager[Any]]
) -> str:
    """Writes the outputs, the gradients and the inputs that have changed to the shared memory, and describes them."""
    library, differentiated = reference.library, list[str]()

    def given(values: Any, type_name: str, view: str, poison: int) -> Any:
        with MAKING_INPUT:
            return library.lay_out(values, type_name, view, float_of(poison), [])

    def upstream(outputs: Named) -> Named:
        assert case.upstream
        differentiated.extend(outputs)
        view, poison = case.upstream.view, case.upstream.poison
        return {
            path: given(reference.upstream(case, tuple(it.shape), turn), library.type_of(it), view, poison)
            for turn, (path, it) in enumerate(outputs.items())
        }

    def function(arrays: Named) -> Any:
        result = signature.call(signature.function, arrays, case.numbers)
        # A function that works in place may return nothing.
        changed.update({} if leaves(result) else arrays)
        return result

    changed: Named = {}
    parameters = reference.modules.prepare("function", case.type, case.type)
    with library.precision(case.type, False):
        arrays = {name: given(case.values[name], it.type, it.view, it.poison) for name, it in case.inputs.items()}
        trained = parameters if "parameters" in reference.grad else {}
        with running():
            returned = library.run(Call(function, arrays, reference.wanted(case), trained, upstream))
            library.finish()
    found = [
        *((label(path), it, "output", [path]) for path, it in returned.outputs.items()),
        *((f"d{name}", it, "gradient", differentiated) for name, it in returned.gradients.items()),
        *((name, it, "input", []) for name, it in changed.items()),
    ]
    described, end = [], 0
    for name, array, of, paths in found:
        values = library.fetch(array)
        if of != "input" or not np.array_equal(values, case.values[name]):
            described.append([name, library.type_of(array), values.shape, of, paths])
            end += os.pwrite(_channel.MEMORY, values.tobytes(), end)
    return f"returned {json.dumps(described)}"
