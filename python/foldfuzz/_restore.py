"""Brings a worker into the state that a snapshot describes, and gives it the callable."""

from __future__ import annotations

import builtins
import importlib
import importlib.machinery
import importlib.util
import io
import linecache
import os
import pickle
import pkgutil
import sys
import types
from typing import Any

from ._objects import MISSING, SCALARS, Fingerprint, is_followed
from ._output import forward_prints
from ._reuse import HISTORY
from ._settings import apply_settings
from ._snapshot import CarryError, Holder, Snapshot


class Origins:
    """A finder that gives each module the file from which the caller has it."""

    def __init__(self, origins: dict[str, Any]) -> None:
        self.origins = origins

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name not in self.origins:
            return None
        if self.origins[name] is None:
            raise ModuleNotFoundError(f"the caller has blocked the import of {name}", name=name)
        file, search = self.origins[name]
        if file is None:
            spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = search
            return spec
        # A kept reproducer may have moved to another machine.
        if not os.path.exists(file):
            return None
        return importlib.util.spec_from_file_location(name, file, submodule_search_locations=search)


def open_holder(holder: Holder) -> Any:
    if holder.kind == "module":
        # Some modules of the frameworks, such as torch.ops.aten, are only attributes.
        return (importlib.import_module if is_followed(holder.module) else pkgutil.resolve_name)(holder.module)
    if holder.kind == "class":
        return pkgutil.resolve_name(f"{holder.module}:{holder.where}")
    if holder.kind == "extension":
        spec = importlib.util.spec_from_file_location(holder.module, holder.where)
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        module = types.ModuleType(holder.module)
        vars(module).update(__package__=holder.package, __builtins__=vars(builtins))
        vars(module).update({"__file__": holder.where} if holder.where else {})
    if holder.registered:
        sys.modules[holder.module] = module
    return module


class Restoration:
    """Keeps each imported object that is as the caller has it, and unpickles the others."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.holders: dict[int, Any] = {}
        self.objects: dict[int, Any] = {}
        # Whether it has changed an imported module or class, and whether a setting.
        self.has_patched = any(it.kind == "copy" and it.registered for it in snapshot.holders)
        self.has_set = False

    def open_holders(self) -> None:
        # A module that stands in for another must be there before anything imports that one.
        for number, holder in sorted(enumerate(self.snapshot.holders), key=lambda it: it[1].kind != "copy"):
            try:
                self.holders[number] = open_holder(holder)
            except BaseException as error:
                raise CarryError(f"importing `{holder}` again raised {type(error).__name__}: {error}") from error

    def keep_unchanged(self) -> None:
        kept: set[int] = set()
        # Two objects may look alike, as sentinels do. A name that was pointed at another's object has company, so
        # the objects with the fewest names choose first.
        for number, value in sorted(enumerate(self.snapshot.values), key=lambda it: len(it[1].places)):
            for holder, name in value.places:
                own = vars(self.holders[holder]).get(name, MISSING)
                if own is not MISSING and id(own) not in kept and Fingerprint(own).digest == value.digest:
                    kept.update([] if type(own) in SCALARS else [id(own)])
                    self.objects[number] = own
                    break

    def resolve(self, reference: tuple[str, int]) -> Any:
        kind, number = reference
        if kind == "value":
            return self.value(number)
        return vars(self.holders[number]) if kind == "globals" else self.holders[number]

    def value(self, number: int) -> Any:
        value, resolve = self.snapshot.values[number], self.resolve
        if number in self.objects:
            return self.objects[number]
        if value.pickled is None:
            imported = any(self.snapshot.holders[holder].kind != "copy" for holder, _ in value.places)
            raise CarryError(
                f"{value.label}{' has changed since its import, and' * imported} cannot be pickled: {value.why_not}"
            )

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, reference: Any) -> Any:
                return resolve(reference)

        try:
            self.objects[number] = Unpickler(io.BytesIO(value.pickled)).load()
        except CarryError:
            raise
        except Exception as error:
            raise CarryError(f"{value.label} cannot be unpickled: {type(error).__name__}: {error}") from error
        return self.objects[number]

    def bind(self, copies: bool) -> None:
        """Sets the attributes of the copied modules, or else of the other holders."""
        for number, value in enumerate(self.snapshot.values):
            for holder, name in value.places:
                is_due = (self.snapshot.holders[holder].kind == "copy") == copies
                if is_due and vars(self.holders[holder]).get(name, MISSING) is not self.value(number):
                    setattr(self.holders[holder], name, self.value(number))
                    self.has_patched |= not copies

    def run(self) -> Any:
        self.open_holders()
        self.keep_unchanged()
        # Unpickling may run code that needs its globals, and must still find what a patch has replaced.
        self.bind(copies=True)
        for number in range(len(self.snapshot.values)):
            self.value(number)
        self.bind(copies=False)
        for number, holder in enumerate(self.snapshot.holders):
            for name in holder.lacks & vars(self.holders[number]).keys():
                if not name.startswith("__") and not isinstance(vars(self.holders[number])[name], types.ModuleType):
                    delattr(self.holders[number], name)
                    self.has_patched = True
        for library, number in self.snapshot.settings.items():
            self.has_set |= apply_settings(library, self.value(number))
        return list(map(self.value, self.snapshot.roots))

    def close(self) -> None:
        """Lets go of its objects. They are in circles of references, which an adapter's collector does not look at."""
        sys.meta_path[:] = [it for it in sys.meta_path if not isinstance(it, Origins)]
        for number, holder in enumerate(self.snapshot.holders):
            if holder.kind == "copy":
                vars(self.holders[number]).clear()
        vars(self).clear()


def restore(path: str) -> Any:
    """The objects of the snapshot in a file."""
    with open(path, "rb") as file:
        snapshot: Snapshot = pickle.load(file)
    HISTORY.begin(snapshot)
    sys.meta_path.insert(0, Origins(snapshot.origins))
    linecache.cache.update(snapshot.sources)
    folder = snapshot.folder if os.path.isdir(snapshot.folder) else os.getcwd()
    environment, search = dict(os.environ), list(sys.path)
    os.chdir(folder)
    restoration = Restoration(snapshot)
    function = restoration.run()
    HISTORY.end(restoration, path)
    # The imports have done again what the caller may since have undone.
    os.chdir(folder)
    sys.path[:] = search
    os.environ.update(environment)
    for name in os.environ.keys() - environment.keys() - snapshot.variables:
        del os.environ[name]
    forward_prints()
    return function
