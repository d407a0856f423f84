"""Takes Python objects apart, both to tell whether two processes hold the same one and to pickle it."""

from __future__ import annotations

import contextlib
import contextvars
import copyreg
import ctypes
import functools
import hashlib
import inspect
import marshal
import os
import pkgutil
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

import cloudpickle

# These have much private state that must not leave its process, such as whether CUDA has started. Of them and of the
# standard library, only settings and what the caller has patched are carried.
FRAMEWORKS = {
    "numpy", "torch", "functorch", "triton", "jax", "jaxlib", "ml_dtypes", "cupy", "cupyx", "cupy_backends", "cuda",
    "pyopencl", "numba", "llvmlite", "pytest", "_pytest", "pluggy", "cloudpickle", "typing_extensions", "foldfuzz",
}  # fmt: skip
STANDARD_LIBRARY = os.path.dirname(os.__file__)
SCALARS = (type(None), bool, int, float, complex, str, bytes)
LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}
# What an autotuner has learned by running.
TUNING = {"cache", "nargs", "best_config", "bench_time", "configs_timings", "do_bench", "restore_copies"}
MISSING: Any = object()

Recipe = tuple[Any, ...]


def is_followed(module: str) -> bool:
    """Whether a module's globals are carried: those of the user's own modules, and of most installed ones."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return not (getattr(sys.modules.get(package), "__file__", None) or STANDARD_LIBRARY).startswith(
            STANDARD_LIBRARY
        )
    return package not in FRAMEWORKS


def module_of(namespace: dict[str, Any]) -> str:
    """The name by which a module is imported, which an extension may not know."""
    name = getattr(namespace.get("__spec__"), "name", None)
    is_imported = isinstance(name, str) and getattr(sys.modules.get(name), "__dict__", None) is namespace
    return str(name if is_imported and namespace.get("__name__") != "__main__" else namespace.get("__name__"))


def is_installed(namespace: dict[str, Any]) -> bool:
    return "-packages" in str(namespace.get("__file__"))


def is_registered(namespace: dict[str, Any]) -> bool:
    return getattr(sys.modules.get(module_of(namespace)), "__dict__", None) is namespace


def is_importable(namespace: dict[str, Any]) -> bool:
    """Whether another process gets a module with these globals by importing its name."""
    name = module_of(namespace)
    if not is_followed(name):
        return True
    # Importing a script, or a module that calls `check` as it is imported, would start the check again.
    running = name == "__main__" or getattr(namespace.get("__spec__"), "_initializing", False)
    on_disk = os.path.exists(namespace.get("__file__") or "") or "__path__" in namespace
    return is_registered(namespace) and not running and (on_disk or namespace.get("__spec__") is not None)


def has_own_name(value: Any) -> bool:
    """Whether importing a function's or a class's name gives that very object."""
    found: Any = sys.modules.get(getattr(value, "__module__", None) or "")
    if found is None or not is_importable(vars(found)):
        return False
    for part in value.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is value


def is_kind(value: Any, package: str, *names: str) -> bool:
    """As `isinstance`, for a class of a package that may not be imported."""
    return any(it.__name__ in names and it.__module__.startswith(package) for it in type(value).__mro__)


def call(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return function(*arguments, **keywords)


def new_cell() -> types.CellType:
    return types.CellType()


def fill_cell(cell: types.CellType, contents: tuple[Any]) -> None:
    cell.cell_contents = contents[0]


def new_function(code: types.CodeType, namespace: dict[str, Any], cells: Any) -> types.FunctionType:
    return types.FunctionType(code, namespace, closure=cells)


def set_attributes(target: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def cached(parameters: dict[str, Any], function: Callable[..., Any], known: list[Any]) -> Any:
    def primed(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords) if arguments or keywords else known[0]

    return functools.lru_cache(**parameters)(functools.wraps(function)(primed) if known else function)


def cached_singleton(function: Any) -> list[Any]:
    """What a cached function of no parameters has returned, which the caller may have changed since."""
    with contextlib.suppress(Exception):
        if function.cache_info().currsize and not inspect.signature(function).parameters:
            # What cannot be pickled is computed again.
            cloudpickle.dumps(function())
            return [function()]
    return []


def context_variable(name: str, values: list[Any]) -> Any:
    return contextvars.ContextVar(name, default=values[0]) if values else contextvars.ContextVar(name)


def custom_operator(kind: Any, arguments: tuple[Any, ...], kernels: dict[Any, Any], attributes: dict[str, Any]) -> Any:
    operator = kind(*arguments)
    for device, kernel in kernels.items():
        operator.register_kernel(device)(kernel)
    set_attributes(operator, attributes)
    return operator


def closure_of(function: types.FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}


def compiler_of(value: Any) -> Any:
    """The context of the `torch.compile` that made a function, if one did."""
    if type(value) is not types.FunctionType or module_of(value.__globals__) != "torch._dynamo.eval_frame":
        return None
    context = closure_of(value).get("self")
    return context if is_kind(context, "torch", "OptimizeContext") else None


def function_recipe(function: types.FunctionType) -> Recipe | None:
    if (context := compiler_of(function)) is not None:
        return call, (context, (vars(function)["_torchdynamo_orig_callable"],), {})
    homes = (module_of(function.__globals__), function.__module__ or "")
    if not any(map(is_followed, homes)) and has_own_name(function):
        return None
    names = ("__name__", "__qualname__", "__module__", "__defaults__", "__kwdefaults__", "__annotations__", "__dict__")
    parts = (function.__code__, function.__globals__, function.__closure__)
    return new_function, parts, {name: getattr(function, name) for name in names}, None, None, set_attributes


def compiler_recipe(value: Any) -> Recipe | None:
    """Makes what a compiler wraps anew, without the code that it has compiled."""
    if is_kind(value, "triton", "JITFunction"):
        names = (
            "version",
            "do_not_specialize",
            "do_not_specialize_on_alignment",
            "debug",
            "noinline",
            "launch_metadata",
        )
        return call, (type(value), (value.fn,), {name: vars(value)[name] for name in names if name in vars(value)})
    if is_kind(value, "triton", "InterpretedFunction"):
        return call, (type(value), (value.fn,), value.kwargs)
    if is_kind(value, "triton", "Autotuner"):
        state = {name: it for name, it in vars(value).items() if name not in TUNING}
        return object.__new__, (type(value),), {**state, "cache": {}}
    if is_kind(value, "torch", "OptimizeContext"):
        backend = value.callback
        while inner := getattr(
            backend, "_torchdynamo_orig_backend", getattr(backend, "_torchdynamo_orig_callable", None)
        ):
            backend = inner
        options = {"nopython": getattr(value, "fullgraph", False), "dynamic": value._dynamic}
        return call, (sys.modules["torch._dynamo"].optimize, (backend,), options)
    if is_kind(value, "torch", "CustomOpDef"):
        kernels = {device: closure_of(inspect.unwrap(it))["fn"] for device, it in value._backend_fns.items()}
        arguments = (value._namespace, value._name, value._schema, value._init_fn)
        hooks = {name: it for name, it in vars(value).items() if name.endswith("_fn") or name == "_disabled_kernel"}
        return custom_operator, (type(value), arguments, kernels, hooks)
    if is_kind(value, "torch", "OpOverloadPacket", "OpOverload"):
        return pkgutil.resolve_name, (f"torch:ops.{value}",)
    return None


def recipe_of(value: Any) -> Recipe | None:
    """How to make an object again, as `__reduce__` says it, where pickle's own way fails or loses its state."""
    kind = type(value)
    if kind is types.FunctionType:
        return function_recipe(value)
    if kind is types.CellType:
        return (
            (new_cell, ())
            if value == types.CellType()
            else (new_cell, (), (value.cell_contents,), None, None, fill_cell)
        )
    if kind is types.CodeType:
        # cloudpickle drops the file's name, which tracebacks and Triton need.
        return marshal.loads, (marshal.dumps(value),)
    if kind in LOCKS:
        return LOCKS[kind], ()
    if kind is functools._lru_cache_wrapper:
        return cached, (value.cache_parameters(), value.__wrapped__, cached_singleton(value))
    if kind is contextvars.ContextVar:
        with contextlib.suppress(LookupError):
            return context_variable, (value.name, [value.get()])
        return context_variable, (value.name, [])
    if kind is threading.local:
        return threading.local, (), dict(vars(value)), None, None, set_attributes
    if issubclass(kind, ctypes.CDLL):
        return kind, (value._name,)
    if (
        kind is types.BuiltinFunctionType
        and isinstance(value.__self__, types.ModuleType)
        or is_kind(value, "numpy", "_ArrayFunctionDispatcher", "ufunc")
    ):
        # Pickle refuses a function whose name has been patched, but a patch often calls it.
        module = getattr(value, "__module__", None)
        return (pkgutil.resolve_name, (f"{module}:{value.__name__}",)) if module in sys.modules else None
    return compiler_recipe(value)


def class_attributes(kind: type) -> dict[str, Any]:
    """A class's own attributes, without those that Python keeps there for itself."""
    return {
        name: value
        for name, value in vars(kind).items()
        if name != "_abc_impl" and (not name.startswith("__") or callable(value))
    }


class Fingerprint:
    """A digest of all that an object holds. It is the same in two processes that made the object in the same way.

    Modules and importable classes count by their names alone. `meet` is told of each function, class and module.
    """

    def __init__(self, value: Any, meet: Callable[[Any], object] = lambda _: None) -> None:
        self.meet, self.hash = meet, hashlib.blake2b(digest_size=16)
        # The objects are kept so that their ids stay their own.
        self.seen: dict[int, tuple[int, Any]] = {}
        # Whether it could look into every object.
        self.is_whole = True
        self.add(value)
        self.digest = self.hash.digest()

    def write(self, *words: Any) -> None:
        self.hash.update(ascii(words).encode())

    def add_all(self, values: Any) -> None:
        self.write("(")
        for value in values:
            self.add(value)
        self.write(")")

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind in (bytes, bytearray):
            self.hash.update(value)
        elif kind in SCALARS:
            self.write(hex(value) if kind is int else value, kind.__name__)
        elif kind is tuple:
            self.add_all(value)
        elif id(value) in self.seen:
            self.write("again", self.seen[id(value)][0])
        else:
            self.seen[id(value)] = len(self.seen), value
            self.write(kind.__name__)
            self.add_contents(value, kind)

    def add_namespace(self, namespace: dict[str, Any]) -> None:
        # Nothing says that a module which cannot be imported is the same in another process.
        self.write(module_of(namespace) if is_importable(namespace) else os.urandom(16))

    def add_contents(self, value: Any, kind: type) -> None:
        if kind is list:
            self.add_all(value)
        elif kind in (dict, types.MappingProxyType):
            self.add_all(list(value.items()))
        elif kind in (set, frozenset):
            self.add_all(sorted(value, key=lambda it: repr(it) if type(it) in SCALARS else type(it).__name__))
        elif kind is types.CodeType:
            self.add_all((value.co_code, value.co_consts, value.co_names, value.co_varnames))
        elif issubclass(kind, types.ModuleType):
            self.meet(value)
            self.add_namespace(vars(value))
        elif issubclass(kind, type):
            self.meet(value)
            self.write(value.__module__, value.__qualname__)
            if is_followed(str(value.__module__)) and not has_own_name(value):
                self.add_all((value.__bases__, class_attributes(value)))
        elif kind is types.FunctionType and compiler_of(value) is None:
            self.meet(value)
            self.write(value.__module__, value.__qualname__)
            if function_recipe(value):
                self.add_namespace(value.__globals__)
                self.add_all((value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, vars(value)))
        else:
            self.add_parts(value, kind)

    def add_parts(self, value: Any, kind: type) -> None:
        self.add(kind)
        try:
            reducer = cloudpickle.Pickler.dispatch_table.get(kind) or copyreg.dispatch_table.get(kind)
            recipe = recipe_of(value) or (reducer(value) if reducer else value.__reduce_ex__(4))
        except Exception:  # noqa: BLE001 - whatever the object's own code raises, it cannot be pickled
            recipe, self.is_whole = None, False
        if isinstance(recipe, tuple):
            self.add_all([*recipe[:3], *(list(items or ()) for items in recipe[3:5])])
            return
        try:
            self.add_all((recipe, getattr(value, "__name__", None), getattr(value, "__dict__", None)))
        except (RuntimeError, ReferenceError):
            self.write("opaque")
