"""Takes a snapshot of a callable, and of all the state in the caller's process that its code can reach."""

from __future__ import annotations

import contextlib
import importlib.machinery
import inspect
import io
import linecache
import os
import pkgutil
import sys
import types
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import cloudpickle

from ._objects import (
    FRAMEWORKS,
    SCALARS,
    Fingerprint,
    class_attributes,
    closure_of,
    has_own_name,
    is_followed,
    is_importable,
    is_installed,
    is_kind,
    is_registered,
    module_of,
    recipe_of,
)
from ._patches import contents_of
from ._settings import LIBRARIES, settings_of
from ._signature import code_objects, names_in
from ._snapshot import CarryError, Holder, Snapshot, Value

# Code that uses one of these may read attributes that it does not name.
REFLECTION = {
    "getattr", "hasattr", "globals", "vars", "eval", "__dict__", "attrgetter", "methodcaller", "import_module",
    "__import__", "modules",
}  # fmt: skip
EXTENSIONS = tuple(importlib.machinery.EXTENSION_SUFFIXES)
# Each import of a module has a spec of its own. They are kept so that their ids stay their own.
SPECS: dict[int, Any] = {}


def loaded_modules() -> Iterator[tuple[str, dict[str, Any]]]:
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), types.ModuleType):
            # This does not wake a module that loads lazily.
            yield name, object.__getattribute__(module, "__dict__")


def origins() -> dict[str, Any]:
    """Where the caller's modules came from, so that a worker finds no other of the same name."""
    found: dict[str, Any] = {name: None for name, module in list(sys.modules.items()) if module is None}
    for name, namespace in loaded_modules():
        if not is_followed(name) and name not in FRAMEWORKS:
            continue
        file, path = namespace.get("__file__"), namespace.get("__path__")
        if isinstance(file, str):
            plain = file.endswith((".py", *EXTENSIONS)) and os.path.isfile(file)
        else:
            plain = file is None and any(map(os.path.isdir, path or ()))
        if plain and module_of(namespace) == name != "__main__":
            found[name] = (file and os.path.abspath(file), None if path is None else list(map(os.path.abspath, path)))
    # pytest's importlib mode makes up the packages above a test's module.
    parents = {name.rsplit(".", up + 1)[0] for name, origin in found.items() if origin for up in range(name.count("."))}
    made_up = [name for name in parents if not hasattr(sys.modules.get(name), "__file__")]
    return {name: (None, []) for name in made_up} | found


def imports() -> dict[str, int]:
    specs = {name: namespace["__spec__"] for name, namespace in loaded_modules() if namespace.get("__spec__")}
    return {name: id(SPECS.setdefault(id(it), it)) for name, it in specs.items() if is_followed(name)}


def registers_operators(namespace: dict[str, Any]) -> bool:
    """Whether importing a module adds to `torch.ops`, so that code may need it without naming it."""
    is_own = is_followed(module_of(namespace)) and is_importable(namespace)
    return is_own and any(is_kind(it, "torch", "CustomOpDef", "Library") for it in list(namespace.values()))


class Capture:
    """Follows the names that code uses through modules and classes, until no more of either turn up."""

    def __init__(self, objects: list[Any], role: str, libraries: set[str]) -> None:
        self.snapshot = Snapshot(os.getcwd(), set(os.environ), origins(), imports())
        # The names that any code uses, and for each holder those that code uses on it.
        self.names: set[str] = set()
        self.reads: defaultdict[int, set[str]] = defaultdict(set)
        # For each holder its class or its globals, and for each value its object.
        self.holders: list[Any] = []
        self.objects: list[Any] = []
        # The numbers of both, by id.
        self.holder_numbers: dict[int, int] = {}
        self.numbers: dict[int, int] = {}
        self.places: set[tuple[int, str]] = set()
        # The holders that any code may get hold of, those that reflection may read, and those that are only there
        # for a patch.
        self.loose: set[int] = set()
        self.open: set[int] = set()
        self.patched: set[int] = set()
        self.libraries, scanned = libraries, set[str]()
        for number, value in enumerate(objects):
            self.snapshot.roots.append(
                self.add_value(value, f"the {role}" if number == 0 else "an argument of `compare`")
            )
            if callable(value):
                self.find_home(value.__self__ if inspect.ismethod(value) else value)
        self.follow_names()
        while fresh := self.libraries - scanned:
            scanned |= fresh
            for library in sorted(fresh & sys.modules.keys()):
                self.add_library(library)
            self.follow_names()
        self.pickle_all()

    def find_home(self, value: Any) -> None:
        """A worker can import an object that cannot be pickled, if some module holds it."""
        own = getattr(value, "__module__", None)
        for name, namespace in sorted(loaded_modules(), key=lambda it: it[0] != own):
            if is_followed(name) and is_importable(namespace):
                for attribute in [key for key, it in list(namespace.items()) if it is value][:1]:
                    return self.add_place(self.add_namespace(namespace), attribute, value)
            if type(value) is types.FunctionType and not vars(value):
                return

    def add_holder(self, source: Any, holder: Holder) -> int:
        if id(source) not in self.holder_numbers:
            self.holder_numbers[id(source)] = len(self.holders)
            self.holders.append(source)
            self.snapshot.holders.append(holder)
        number = self.holder_numbers[id(source)]
        self.patched.discard(number)
        return number

    def add_namespace(self, namespace: dict[str, Any]) -> int:
        name, file = module_of(namespace), namespace.get("__file__")
        if not is_followed(name):
            self.libraries.add(name.partition(".")[0])
        if is_importable(namespace):
            return self.add_holder(namespace, Holder("module", name))
        holder = Holder("extension" if str(file).endswith(EXTENSIONS) else "copy", name, file)
        holder.registered = is_registered(namespace) and name != "__main__"
        holder.package = namespace.get("__package__")
        return self.add_holder(namespace, holder)

    def add_value(self, value: Any, label: str) -> int:
        if id(value) in self.numbers:
            return self.numbers[id(value)]
        number, entry = len(self.objects), Value(label)
        if type(value) not in SCALARS:
            self.numbers[id(value)] = number
        self.objects.append(value)
        self.snapshot.values.append(entry)
        try:
            is_module = isinstance(value, types.ModuleType)
            entry.digest = Fingerprint(value, self.meet_global if is_module else self.meet).digest
        except RecursionError as error:
            raise CarryError(f"{label} is nested too deeply") from error
        return number

    def add_place(self, holder: int, name: str, value: Any) -> None:
        if (holder, name) not in self.places:
            self.places.add((holder, name))
            number = self.add_value(value, f"`{self.snapshot.holders[holder]}.{name}`")
            self.snapshot.values[number].places.append((holder, name))

    def meet_global(self, module: types.ModuleType) -> None:
        """A module that a global holds is read only by the code that names that global."""
        self.add_namespace(vars(module))

    def meet(self, value: Any) -> None:
        if isinstance(value, types.ModuleType):
            self.loose.add(self.add_namespace(vars(value)))
        elif not isinstance(value, type):
            self.meet_function(value)
        else:
            for kind in value.__mro__:
                module = str(kind.__module__)
                if not is_followed(module):
                    self.libraries.update({module.partition(".")[0]} & FRAMEWORKS)
                elif has_own_name(kind):
                    self.add_holder(kind, Holder("class", module, kind.__qualname__))

    def meet_function(self, function: types.FunctionType) -> None:
        namespace, file = function.__globals__, function.__code__.co_filename
        if not is_followed(module_of(namespace)):
            self.libraries.update({module_of(namespace).partition(".")[0]} & FRAMEWORKS)
            return
        own, names = self.add_namespace(namespace), names_in(function.__code__)
        if not REFLECTION.isdisjoint(names):
            names |= {it for code in code_objects(function.__code__) for it in code.co_consts if isinstance(it, str)}
            named = [*map(namespace.get, names), *closure_of(function).values()]
            self.open.update(self.add_namespace(vars(it)) for it in named if isinstance(it, types.ModuleType))
            self.open.update([own] if {"globals", "eval", "modules"} & names else [])
        self.names |= names
        self.read(namespace, names)
        # The function may import a module when it is called.
        package = namespace.get("__package__") or ""
        for prefix in ["", *(f"{package.rsplit('.', up)[0]}." for up in range(package.count(".") + 1))]:
            for name in names:
                for module in (prefix + name, prefix + name.partition(".")[0]):
                    if isinstance(found := sys.modules.get(module), types.ModuleType):
                        self.read(vars(found), names)
        if not os.path.exists(file) and len(entry := linecache.cache.get(file, ())) == 4:
            self.snapshot.sources[file] = entry

    def read(self, namespace: dict[str, Any], names: set[str]) -> None:
        """Notes that code with these names reads a module, and the modules within it that it names."""
        number = self.add_namespace(namespace)
        if names <= self.reads[number]:
            return
        self.reads[number] |= names
        for module in [it for it in map(namespace.get, names) if issubclass(type(it), types.ModuleType)]:
            # Code that names none of a module's attributes hands it on.
            if names.isdisjoint(vars(module)):
                self.loose.add(self.add_namespace(vars(module)))
            self.read(vars(module), names)

    def names_for(self, number: int) -> set[str]:
        """The user's own modules are small, so every name is looked for in them."""
        source, holder = self.holders[number], self.snapshot.holders[number]
        is_own = holder.kind == "class" or is_followed(holder.module) and not is_installed(source)
        return self.names if is_own or number in self.loose else self.reads[number]

    def attributes(self, number: int) -> dict[str, Any]:
        """Those of a holder that the code met so far may read."""
        source, holder = self.holders[number], self.snapshot.holders[number]
        if number in self.patched:
            return {}
        if holder.kind == "class":
            return class_attributes(source)
        names = self.names_for(number)
        every = [(name, it) for name, it in list(source.items()) if isinstance(name, str) and not name.startswith("__")]
        if is_followed(holder.module):
            is_open = number in self.open
            return {name: it for name, it in every if name in names or type(it) in SCALARS or is_open and callable(it)}
        return {
            name: it
            for name, it in every
            if name in names and name[0] != "_" and (type(it) in SCALARS or callable(it) or inspect.ismodule(it))
        }

    def follow_names(self) -> None:
        before = None
        while before != (now := len(self.places)):
            before = now
            for number in range(len(self.holders)):
                for name, value in self.attributes(number).items():
                    self.add_place(number, name, value)

    def add_library(self, library: str) -> None:
        """Adds a framework's settings, and the patches to it and to its classes."""
        if library in LIBRARIES:
            self.snapshot.settings[library] = self.add_value(settings_of(library), f"a setting of {library}")
        if library not in FRAMEWORKS - {"pytest", "_pytest", "pluggy", "foldfuzz", "typing_extensions"}:
            return
        scanned: set[int] = set()
        for module, namespace in loaded_modules():
            if module.partition(".")[0] == library and module_of(namespace) == module:
                for kind in self.add_patches(namespace, Holder("module", module)):
                    if id(kind) not in scanned:
                        scanned.add(id(kind))
                        self.add_patches(kind, Holder("class", kind.__module__, kind.__qualname__))
            elif library == "torch" and "ops" in self.names and registers_operators(namespace):
                self.add_namespace(namespace)

    def add_patches(self, source: Any, holder: Holder) -> list[type]:
        """Gives the library's own classes in the holder."""
        contents = contents_of(source, holder.module)
        for name, value in contents.patches:
            if holder.kind != "class" or has_own_name(source):
                known = self.holder_numbers.get(id(source))
                number = self.add_holder(source, holder) if known is None else known
                self.patched.update([number] if known is None else [])
                self.add_place(number, name, value)
        return contents.classes

    def imported(self) -> set[str]:
        """The packages that a worker gets as it imports the user's modules again, as far as their globals show."""
        pairs = zip(self.holders, self.snapshot.holders, strict=True)
        values = [
            it for own, holder in pairs if holder.kind == "module" and is_followed(holder.module) for it in own.values()
        ]
        return self.libraries | {it.__name__.partition(".")[0] for it in values if type(it) is types.ModuleType}

    def pickle_all(self) -> None:
        for number, (source, holder) in enumerate(zip(self.holders, self.snapshot.holders, strict=True)):
            if is_followed(holder.module) and number not in self.patched:
                holder.lacks = self.names_for(number) - (vars(source) if holder.kind == "class" else source).keys()
        # The classes of a module that is copied cannot be pickled by their names.
        copied = {it.module for it in self.snapshot.holders if it.kind == "copy" and it.registered}
        with contextlib.ExitStack() as stack:
            for name in copied - cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(sys.modules[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
            for number in range(len(self.objects)):
                self.pickle(number, ())

    def pickle(self, number: int, waiting: tuple[int, ...]) -> None:
        entry, file = self.snapshot.values[number], io.BytesIO()
        if entry.pickled is None and not entry.why_not:
            try:
                ValuePickler(file, self, (*waiting, number)).dump(self.objects[number])
                entry.pickled = file.getvalue()
            except Exception as error:  # noqa: BLE001 - it matters only if the worker's own object is different
                entry.why_not = str(error) or type(error).__name__


class ValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles one value. Holders and other values go by their numbers, so that each stays one object."""

    def __init__(self, file: io.BytesIO, capture: Capture, waiting: tuple[int, ...]) -> None:
        super().__init__(file)
        # The values whose pickles wait for this one. A reference to one of them would close a circle.
        self.capture, self.waiting = capture, waiting

    def persistent_id(self, value: Any) -> tuple[str, int] | None:
        capture, is_module = self.capture, issubclass(type(value), types.ModuleType)
        holder = capture.holder_numbers.get(id(vars(value) if is_module else value))
        if holder is not None and is_followed(capture.snapshot.holders[holder].module):
            return ("globals" if type(value) is dict else "holder"), holder
        number = capture.numbers.get(id(value))
        if number is None or number in self.waiting:
            return None
        capture.pickle(number, self.waiting)
        return "value", number

    def reducer_override(self, value: Any) -> Any:
        if issubclass(type(value), types.ModuleType):
            return pkgutil.resolve_name, (value.__name__,)
        recipe = recipe_of(value)
        if recipe and type(value) is types.FunctionType and len(recipe) > 2:
            code, namespace, cells = recipe[1]
            if id(namespace) not in self.capture.holder_numbers or not is_followed(module_of(namespace)):
                # The function is a framework's, or only an annotation led to it.
                if not is_registered(namespace):
                    return super().reducer_override(value)
                recipe = (recipe[0], (code, Globals(module_of(namespace)), cells), *recipe[2:])
        return recipe or super().reducer_override(value)


class Globals:
    """Unpickles as the globals of a module."""

    def __init__(self, module: str) -> None:
        self.module = module

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{self.module}:__dict__",)
