"""Writes the statements with which a test that is pasted beside the call of `check` gets the function."""

from __future__ import annotations

import ast
import base64
import functools
import inspect
import keyword
import linecache
import re
import textwrap
import types
from typing import Any

import cloudpickle

from ._objects import SCALARS, closure_of, has_own_name
from ._signature import names_in

# The names that a pasted test has a use for.
TAKEN = {"x", "y", "np", "torch", "jax", "cupy", "gc", "actual", "transposed", "weight", "bias", "label", "offsets"}
MAX_LITERAL = 400
MAX_PICKLE = 6000


class UnspeakableError(Exception):
    """No source text is known for an object."""


def global_name(value: Any, caller: types.FrameType) -> str | None:
    names = [name for name, it in caller.f_globals.items() if it is value and not name.startswith("_")]
    own = getattr(value, "__name__", None)
    return own if own in names else next(iter(names), None)


def name_of(function: Any, caller: types.FrameType) -> str:
    """What the function is called in reports and in the pasted test."""
    inner = function.func if isinstance(function, functools.partial) else function
    own = getattr(inner, "__name__", type(inner).__name__)
    name = global_name(function, caller) or (own if inner is function else f"partial_{own}")
    usable = isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w{,99}", name, re.ASCII)
    return name if usable and name not in TAKEN and not keyword.iskeyword(name) else "function"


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

    def __init__(self, caller: types.FrameType) -> None:
        self.caller = caller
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
        if hasattr(value, "__qualname__") and has_own_name(value):
            self.lines.append(f"from {value.__module__} import {value.__qualname__.partition('.')[0]}")
            return str(value.__qualname__)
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
        node, arguments = node_of(function), None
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

    def as_written(self, value: Any) -> str:
        """The expression that the caller wrote for an object: the argument of `check`, or what a variable was set to."""
        frame = self.caller
        nodes = list(ast.walk(tree_of(frame.f_code.co_filename, frame.f_globals)))
        calls = [it for it in nodes if isinstance(it, ast.Call) and it.args and ast.unparse(it.func).endswith("check")]
        found = [it.args[0] for it in calls if it.lineno <= frame.f_lineno <= (it.end_lineno or 0)]
        if len(found) != 1 or isinstance(found[0], (ast.Name, ast.Starred)):
            raise UnspeakableError
        scope = frame.f_globals | dict(frame.f_locals)
        for name in sorted({it.id for it in ast.walk(found[0]) if isinstance(it, ast.Name)} & scope.keys()):
            self.define(name, scope[name])
        return ast.unparse(found[0])

    def pickled(self, value: Any) -> str:
        try:
            text = base64.b64encode(cloudpickle.dumps(value)).decode()
        except Exception as error:
            raise UnspeakableError from error
        if len(text) > MAX_PICKLE:
            raise UnspeakableError
        self.lines += ["import base64, pickle", "# This is the function as it was checked. Put your own in its place."]
        return "pickle.loads(base64.b64decode(\n" + "".join(f'    "{it}"\n' for it in textwrap.wrap(text, 100)) + "))"


def definition(function: Any, name: str, caller: types.FrameType) -> str:
    """Statements that give the function its name. There are none if the caller's module has it by that name."""
    for spell in (Source.expression, Source.as_written, Source.pickled):
        source = Source(caller)
        try:
            text = spell(source, function)
        except (UnspeakableError, RecursionError):
            continue
        # The test would overwrite such a variable before it calls the function.
        if not any(it in TAKEN and not inspect.ismodule(value) for it, value in source.defined.items()):
            return "\n".join([*dict.fromkeys(source.lines), *[f"{name} = {text}"] * (text != name)])
    return f"{name} = ...  # Put the function here."
