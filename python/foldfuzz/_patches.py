"""Finds the code that others have put into a framework's modules and classes."""

from __future__ import annotations

import functools
import operator
import sys
import types
from typing import Any, NamedTuple

from ._objects import is_followed, is_installed, module_of


class Contents(NamedTuple):
    """What a module or a class held when it was last looked through."""

    names: list[str]
    values: list[Any]
    patches: list[tuple[str, Any]]
    # Those of the same framework.
    classes: list[type]


# By the id of a class or of a module's globals. PyTorch has some 90,000 attributes, of which few ever change.
KNOWN: dict[int, Contents] = {}


def is_patch(value: Any, name: str, owner: str) -> bool:
    """Whether an attribute of a framework's module or class is code that someone else has put there."""
    kind = type(value)
    if kind in (staticmethod, classmethod, types.MethodType):
        return is_patch(value.__func__, name, owner)
    if kind in (functools.partial, functools.partialmethod):
        return is_patch(value.func, name, owner)
    if kind is property:
        return is_patch(value.fget, name, owner)
    if kind is types.FunctionType:
        namespace = value.__globals__
    elif callable(value):
        module = str(value.__module__ if issubclass(kind, type) else kind.__module__)
        if module == "unittest.mock":
            return not issubclass(kind, type)
        namespace = getattr(sys.modules.get(module), "__dict__", {})
    else:
        return False
    if not is_followed(module_of(namespace)) or not ("__file__" in namespace or module_of(namespace) == "__main__"):
        return False
    # Frameworks import from the packages that they depend on.
    return not is_installed(namespace) or kind is types.FunctionType and value.__name__ != name and "._" not in owner


def contents_of(source: type | dict[str, Any], owner: str) -> Contents:
    """`owner` is the name of the module that is the source, or that defines it."""
    attributes = source if isinstance(source, dict) else vars(source)
    names, values = list(attributes), list(attributes.values())
    known = KNOWN.get(id(source))
    if not known or known.names != names or not all(map(operator.is_, known.values, values)):
        library = owner.partition(".")[0]
        patches = [(name, it) for name, it in zip(names, values, strict=False) if is_patch(it, name, owner)]
        classes = [
            it for it in values if issubclass(type(it), type) and str(it.__module__).partition(".")[0] == library
        ]
        KNOWN[id(source)] = known = Contents(names, values, patches, classes)
    return known
