"""Works out from a function which kind of array it takes, and what its other parameters are given."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

GROUP_SIZES = ("wg", "block", "block_size", "group_size", "local_size", "work_group_size")
FURTHER = ("offsets", "start", "weight", "bias", "eps", "label")
WEIGHTED = {"rms_norm", "layer_norm", "reference", "unknown"}
# NumPy comes last, since code for the other libraries uses it too.
LIBRARIES = {
    "torch": "torch", "triton": "torch", "cupy": "cupy", "cupyx": "cupy", "jax": "jax", "jaxlib": "jax",
    "numpy": "numpy", "scipy": "numpy",
}  # fmt: skip
ANNOTATIONS = {
    "cupy": "cupy", "cp.": "cupy", "tensor": "torch", "pyopencl": "pyopencl", "jax": "jax", "jnp.": "jax",
    "ndarray": "numpy",
}  # fmt: skip
# How many calls deep the libraries that a function uses are looked for.
DEPTH = 4

Function = Callable[..., Any]


class SignatureError(TypeError):
    """The function has a parameter that foldfuzz cannot fill."""


def is_plumbing(package: str) -> bool:
    """Whether a package is Python's own, an array library or foldfuzz."""
    return package in sys.stdlib_module_names or package in LIBRARIES or package in ("foldfuzz", "None")


def is_module(function: Any) -> bool:
    return any(kind.__module__ == "torch.nn.modules.module" for kind in type(function).__mro__)


def parameters_of(function: Function) -> list[inspect.Parameter]:
    module: Any = function
    try:
        return list(inspect.signature(module.forward if is_module(module) else function).parameters.values())
    except ValueError:  # A function that is written in C may not tell.
        return [inspect.Parameter("x", inspect.Parameter.POSITIONAL_ONLY)]


def meanings(function: Function, params: Sequence[str], ops: Sequence[str]) -> dict[str, str]:
    """What each parameter after the first is given: `y`, `wg`, `op`, one of FURTHER, or one of the target's params."""
    parameters = parameters_of(function)
    if not parameters:
        raise SignatureError("the function must take the input as its first parameter")
    found: dict[str, str] = {}
    dot, fused = "dot" in ops, not WEIGHTED.isdisjoint(ops)
    bound = function.keywords if isinstance(function, functools.partial) else {}
    for parameter in parameters[1:]:
        name, needed = parameter.name, parameter.default is parameter.empty
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if name in params or name == "y" or (needed and name in FURTHER) or (fused and name in FURTHER[2:]):
            found[name] = name
        elif name in bound:
            continue
        elif name == "op":
            found[name] = name
        elif name.lower() in GROUP_SIZES:
            found[name] = "wg"
        elif needed and dot and "y" not in found.values():
            found[name] = "y"
        elif needed:
            raise SignatureError(
                f"foldfuzz has no value for the parameter `{name}`. It fills {', '.join(('y', 'op', *FURTHER))}, the "
                f"names in `params`, and for a group size {', '.join(GROUP_SIZES)}. Rename the parameter, give it a "
                "default, or wrap the function in one that has those names."
            )
    return found


def code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from code_objects(constant)


def names_in(code: types.CodeType) -> set[str]:
    """The globals, attributes and modules that some code names."""
    return {name for inner in code_objects(code) for name in inner.co_names}


def used_by(value: Any) -> list[Any]:
    """What a callable wraps, and what its code names."""
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if inspect.ismethod(value):
        return [value.__self__, value.__func__]
    if inspect.ismodule(value):
        return []
    if not inspect.isfunction(value):
        attributes = getattr(value, "__dict__", {}) if callable(value) else {}
        return [inspect.getattr_static(type(value), "__call__", None), *attributes.values()]
    names = names_in(value.__code__)
    used = [value.__globals__[name] for name in sorted(names) if name in value.__globals__]
    used += [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
    used += [
        vars(it)[name]
        for it in used
        if inspect.ismodule(it) and not libraries_of([it])
        for name in sorted(names & vars(it).keys())
    ]
    return [*used, *(types.ModuleType(name) for name in names if name.partition(".")[0] in LIBRARIES)]


def libraries_of(values: Iterable[Any]) -> set[str]:
    modules: list[Any] = []
    for value in values:
        modules += [kind.__module__ for kind in type(value).__mro__]
        if inspect.isfunction(value):
            modules.append(value.__globals__.get("__name__"))
        elif inspect.ismodule(value) or inspect.isroutine(value) or inspect.isclass(value):
            modules.append(value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None))
    return {str(module).partition(".")[0] for module in modules} & LIBRARIES.keys()


def guess_array(function: Function, *others: Function) -> str:
    """Reads the first parameter's annotation, or else the libraries that the function uses, or else its file does."""
    first = next(iter(parameters_of(function)), None)
    hint = str(first.annotation).lower() if first else ""
    if array := next((array for mark, array in ANNOTATIONS.items() if mark in hint), None):
        return array
    used, level, scope = set[str](), [function, *others], None
    for _ in range(DEPTH):
        used |= libraries_of(level)
        scope = scope or next((it.__globals__ for it in level if inspect.isfunction(it)), None)
        level = list({id(inner): inner for it in level if not libraries_of([it]) for inner in used_by(it)}.values())
        if used - {"numpy", "scipy"}:
            break
    used = used or libraries_of(it for it in (scope or {}).values() if inspect.ismodule(it))
    return next((array for library, array in LIBRARIES.items() if library in used), "numpy")
