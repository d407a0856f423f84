"""Writes the statements with which a test that is pasted beside the call of `check` gets the function."""

from __future__ import annotations

import ast
import base64
import functools
import inspect
import keyword
import linecache
import re
import sys
import textwrap
import types
from collections.abc import Iterable
from typing import Any

import cloudpickle

from ._objects import SCALARS, closure_of, is_followed, is_importable, is_installed
from ._signature import names_in

# The names that a pasted test has a use for.
TAKEN = {
    "x", "y", "weight", "bias", "label", "offsets", "actual", "np", "torch", "jax", "cupy", "gc", "transposed", "tuner",
    "expected", "outputs", "kept", "upstream", "laid_out", "float", "len", "range", "type",
}  # fmt: skip
MAX_LITERAL = 400
MAX_PICKLE = 6000


class UnspeakableError(Exception):
    """No source text is known for an object."""


def global_name(value: Any, caller: types.FrameType) -> str | None:
    names = [name for name, it in caller.f_globals.items() if it is value and not name.startswith("_")]
    own = getattr(value, "__name__", None)
    return own if own in names else next(iter(names), None)


def local_name(value: Any, caller: types.FrameType) -> str | None:
    return next((name for name, it in caller.f_locals.items() if it is value and name.isidentifier()), None)


def import_path(value: Any) -> tuple[str, str] | None:
    """A module that has an object, and its name there. A library's public modules come first."""
    own, found = getattr(value, "__name__", None), []
    for name, module in list(sys.modules.items()):
        namespace = object.__getattribute__(module, "__dict__") if issubclass(type(module), types.ModuleType) else {}
        if is_followed(name) and not is_installed(namespace):
            found += [(name, key) for key, it in list(namespace.items()) if it is value and is_importable(namespace)]
        elif isinstance(own, str) and namespace.get(own) is value:
            found.append((name, own))
    home = str(getattr(value, "__module__", ""))
    return min(
        found, key=lambda it: (not home.startswith(it[0].partition(".")[0]), "._" in it[0], len(it[0])), default=None
    )


def name_of(function: Any, caller: types.FrameType, taken: Iterable[str] = (), usual: str = "function") -> str:
    """What the function is called in reports and in the pasted test."""
    inner = function.func if isinstance(function, functools.partial) else function
    name = global_name(function, caller)
    if name is None:
        path = import_path(inner)
        name = path[1] if path else str(getattr(inner, "__name__", type(inner).__name__))
        # The test must not hide what it makes the function of.
        is_made = not path and (hasattr(function, "__wrapped__") or not inspect.isroutine(function))
        if inner is not function or is_made and name != local_name(function, caller) or name in caller.f_globals:
            name = f"{'checked' if inner is function else 'partial'}_{name}"
    usable = re.fullmatch(r"[A-Za-z]\w{,99}", name, re.ASCII)
    return name if usable and name not in {*TAKEN, *taken} and not keyword.iskeyword(name) else usual


def tree_of(file: str, namespace: dict[str, Any]) -> ast.AST:
    try:
        return ast.parse("".join(linecache.getlines(file, namespace)))
    except SyntaxError as error:
        raise UnspeakableError from error


def node_of(function: types.FunctionType) -> ast.Lambda | ast.FunctionDef:
    code = function.__code__
    found = [
        node
        for node in ast.walk(tree_of(code.co_filename, function.__globals__))
        if isinstance(node, (ast.Lambda, ast.FunctionDef))
        and getattr(node, "name", "<lambda>") == code.co_name
        and min(it.lineno for it in [node, *getattr(node, "decorator_list", [])]) == code.co_firstlineno
    ]
    if len(found) > 1:
        # Several lambdas share the line. One's code lies within its own body.
        places = [(line, column) for line, _, column, end in getattr(code, "co_positions", list)() if end]

        def holds(body: Any) -> bool:
            return all((body.lineno, body.col_offset) <= it <= (body.end_lineno, body.end_col_offset) for it in places)

        found = [node for node in found if places and holds(node.body)][-1:]
    if not found:
        raise UnspeakableError
    return found[0]


def is_literal(value: Any) -> bool:
    if type(value) in (tuple, list, dict):
        return all(map(is_literal, value.items() if type(value) is dict else value))
    return type(value) in SCALARS and value == value and value not in (float("inf"), float("-inf"))  # noqa: PLR0124


class Source:
    """Statements that define objects by name."""

    def __init__(self, caller: types.FrameType, place: int) -> None:
        # The object is the argument at this place of the caller's call.
        self.caller, self.place = caller, place
        self.lines: list[str] = []
        self.defined: dict[str, Any] = {}

    def define(self, name: str, value: Any) -> None:
        if name in self.defined:
            if self.defined[name] is not value:
                raise UnspeakableError
            return
        self.defined[name] = value
        if inspect.ismodule(value):
            self.lines.append(f"import {value.__name__}" + f" as {name}" * (name != value.__name__))
        elif (text := self.expression(value)) != name:
            self.lines.append(f"{name} = {text}")

    def expression(self, value: Any) -> str:
        try:
            return self.by_value(value)
        except UnspeakableError:
            return self.as_assigned(value)

    def by_value(self, value: Any) -> str:
        kind, own = type(value), getattr(value, "__name__", None)
        if is_literal(value) and len(repr(value)) <= MAX_LITERAL:
            return repr(value)
        if name := global_name(value, self.caller):
            return name
        if kind is functools.partial:
            self.define("functools", functools)
            keywords = (f"{key}={self.expression(it)}" for key, it in value.keywords.items())
            return f"functools.partial({', '.join([*map(self.expression, (value.func, *value.args)), *keywords])})"
        if inspect.ismethod(value):
            return f"{self.expression(value.__self__)}.{own}"
        if callable(value) and (path := import_path(value)):
            self.lines.append(f"import {path[0]}")
            return ".".join(path)
        if kind is types.FunctionType and not vars(value):
            return self.function(value)
        if kind is float or kind.__module__ == "torch" and kind.__name__ == "dtype":
            return f"float('{value}')" if kind is float else repr(value)
        return self.array(value)

    def array(self, value: Any) -> str:
        kind = f"{type(value).__module__}.{type(value).__name__}"
        if kind not in ("numpy.ndarray", "torch.Tensor") or value.nbytes > MAX_LITERAL:
            raise UnspeakableError
        cells = self.expression(value.tolist())
        if kind == "numpy.ndarray":
            return f"np.array({cells}, '{value.dtype}')"
        return f"torch.tensor({cells}, dtype={value.dtype}, device='{value.device}')"

    def function(self, function: types.FunctionType) -> str:
        node = node_of(function)
        used = {
            name: function.__globals__[name]
            for name in sorted(names_in(function.__code__))
            if name in function.__globals__
        }
        for name, value in (used | closure_of(function)).items():
            if value is not function:
                self.define(name, value)
        # Defaults were worked out where the function was made, and annotations may name what is not here.
        arguments = node.args
        arguments.defaults = [ast.Name(self.expression(it)) for it in function.__defaults__ or ()]
        defaults = function.__kwdefaults__ or {}
        arguments.kw_defaults = [
            ast.Name(self.expression(defaults[it.arg])) if it.arg in defaults else None for it in arguments.kwonlyargs
        ]
        for argument in ast.walk(arguments):
            vars(argument).update({"annotation": None} if isinstance(argument, ast.arg) else {})
        if isinstance(node, ast.Lambda):
            return ast.unparse(node)
        node.decorator_list, node.returns = [], None
        self.lines.append(ast.unparse(node))
        return node.name

    def callers_nodes(self) -> list[Any]:
        return list(ast.walk(tree_of(self.caller.f_code.co_filename, self.caller.f_globals)))

    def copied(self, node: ast.AST) -> str:
        """Some of the caller's code, after the variables that it reads."""
        scope, inner = self.caller.f_globals | dict(self.caller.f_locals), list(ast.walk(node))
        own = {it.arg for it in inner if isinstance(it, ast.arg)} | {getattr(node, "name", "")}
        own |= {it.id for it in inner if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store)}
        for name in sorted(({it.id for it in inner if isinstance(it, ast.Name)} - own) & scope.keys()):
            self.define(name, scope[name])
        return ast.unparse(node)

    def as_assigned(self, value: Any) -> str:
        """How the caller made an object: by a decorated `def`, or by setting a variable that it has not used since."""
        name, code = local_name(value, self.caller), self.caller.f_code
        lines = range(code.co_firstlineno, self.caller.f_lineno)
        nodes = [it for it in self.callers_nodes() if getattr(it, "lineno", 0) in lines]
        uses = [it for it in nodes if isinstance(it, ast.Name) and it.id == name]
        for node in nodes:
            if isinstance(node, ast.Assign) and node.targets == uses:
                return self.copied(node.value)
            if (
                isinstance(node, ast.FunctionDef)
                and node.name == name
                and all(isinstance(it.ctx, ast.Load) for it in uses)
            ):
                self.lines.append(self.copied(node))
                return node.name
        raise UnspeakableError

    def as_written(self, value: Any) -> str:
        """The expression that the caller has given to `check` or `compare`."""
        calls = [it for it in self.callers_nodes() if isinstance(it, ast.Call) and it.args[self.place : 2]]
        calls = [it for it in calls if it.lineno <= self.caller.f_lineno <= (it.end_lineno or 0)]
        found = [it.args[self.place] for it in calls if ast.unparse(it.func).endswith(("check", "compare"))]
        if len(found) != 1 or isinstance(found[0], (ast.Name, ast.Starred)):
            raise UnspeakableError
        return self.copied(found[0])

    def pickled(self, value: Any) -> str:
        try:
            text = base64.b64encode(cloudpickle.dumps(value)).decode()
        except Exception as error:
            raise UnspeakableError from error
        if len(text) > MAX_PICKLE:
            raise UnspeakableError
        self.lines += ["import base64, pickle", "# This is the function as it was checked. Put your own in its place."]
        return "pickle.loads(base64.b64decode(\n" + "".join(f'    "{it}"\n' for it in textwrap.wrap(text, 100)) + "))"


def definition(function: Any, name: str, caller: types.FrameType, place: int) -> str:
    """Statements that give the function its name. There are none if the caller's module has it by that name."""
    for spell in (Source.expression, Source.as_written, Source.pickled):
        source = Source(caller, place)
        try:
            text = spell(source, function)
        except (UnspeakableError, RecursionError):
            continue
        # The test would overwrite such a variable before it calls the function.
        if not any(it in TAKEN and not inspect.ismodule(value) for it, value in source.defined.items()):
            return "\n".join([*dict.fromkeys(source.lines), *[f"{name} = {text}"] * (text != name)])
    return f"{name} = ...  # Put the function here."


def definitions(objects: dict[str, Any], caller: types.FrameType) -> str:
    each = (definition(value, name, caller, place) for place, (name, value) in enumerate(objects.items()))
    return "\n".join(filter(None, each))
