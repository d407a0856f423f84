"""Finds what a function and its callees name, above all integers, since those may decide which path a shape takes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from ._objects import is_kind
from ._signature import code_objects, is_module, is_plumbing, used_by

LARGEST, MOST = 2**26, 200
# How many objects are looked at, and how many items of each container.
MOST_OBJECTS, MOST_ITEMS = 5000, 64


def is_own(value: Any) -> bool:
    return not is_plumbing(str(getattr(value, "__module__", None)).partition(".")[0])


def parts_of(value: Any) -> list[Any]:
    """The constants, the variables and the functions that some object holds or names."""
    if isinstance(value, dict):
        return [it for pair in list(value.items())[:MOST_ITEMS] for it in pair]
    if isinstance(value, (tuple, list)):
        return list(value[:MOST_ITEMS])
    if isinstance(value, (set, frozenset)):
        return sorted(it for it in value if type(it) is int)[:MOST_ITEMS]
    if isinstance(value, range):
        return [value.start, value.stop, value.step]
    if isinstance(value, (staticmethod, classmethod)):
        return [value.__func__]
    if inspect.isfunction(value) and not is_own(value):
        return [getattr(value, "__wrapped__", None)]
    if inspect.isfunction(value):
        constants = [it for code in code_objects(value.__code__) for it in code.co_consts]
        return [*constants, value.__defaults__, value.__kwdefaults__, *used_by(value)]
    if inspect.isclass(value):
        return [it for name, it in vars(value).items() if name != "__firstlineno__"] if is_own(value) else []
    if is_kind(value, "triton", "KernelInterface", "Config", "constexpr"):
        return [vars(value).get(name) for name in ("fn", "configs", "kwargs", "values", "value")]
    if inspect.ismodule(value):
        return []
    if is_module(value) or is_own(type(value)):
        return [type(value), getattr(value, "__dict__", None)]
    return used_by(value) if callable(value) else []


def walk(function: Callable[..., Any]) -> Iterator[list[Any]]:
    """The parts of each object that a function leads to, the nearest first."""
    queue, seen = [function], {id(function)}
    for value in queue:
        yield (parts := parts_of(value))
        fresh = {id(it): it for it in parts if id(it) not in seen and not isinstance(it, (int, str, float))}
        seen |= fresh.keys()
        queue += list(fresh.values())[: MOST_OBJECTS - len(queue)]


def numbers_in(function: Callable[..., Any]) -> list[int]:
    groups = (
        sorted(abs(it) for it in parts if type(it) is int and 2 <= abs(it) <= LARGEST) for parts in walk(function)
    )
    return list(dict.fromkeys(number for group in groups for number in group))[:MOST]
