"""Decides whether an adapter that has served one function is as good as a new one for the next.

The next function's restoration compares all that its code can reach with the caller's state, and must find nothing to
change. These are the tests for what that comparison cannot see. In any doubt the adapter is not used again.
"""

from __future__ import annotations

import functools
import importlib
import linecache
import os
import re
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._capture import Capture
from ._channel import TARGET
from ._objects import STANDARD_LIBRARY, Fingerprint, has_own_name, is_followed, module_of
from ._snapshot import REUSED, CarryError, Snapshot

if TYPE_CHECKING:
    from ._restore import Restoration

# The libraries whose own state is known to be only caches and settings, and those whose is not.
KNOWN = {"numpy", "torch", "triton"}
UNKNOWN = {"cupy", "jax", "numba", "pyopencl"}
# The driver's files, and those that Triton builds to call it.
DRIVER = re.compile(r"libcuda\.|libnvidia-|__triton_launcher\.|cuda_utils\.")


def machine_code() -> set[str]:
    """The files whose code this process can run."""
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    return set(re.findall(r"^\S+ ..x. (?:\S+ +){3}(/.*)", maps, re.MULTILINE))


# The fork server imports this module after the array libraries, and before any other.
FIRST_CODE = machine_code()


def has_foreign_code() -> bool:
    """An extension may keep anything in its static variables."""
    packages = [os.path.dirname(str(sys.modules[name].__file__)) for name in KNOWN & sys.modules.keys()]
    folders = [*packages, *(os.path.join(it, "..", "nvidia") for it in packages), f"{STANDARD_LIBRARY}/lib-dynload"]
    known = tuple(os.path.realpath(it) + os.sep for it in folders)
    return not all(it.startswith(known) or DRIVER.match(os.path.basename(it)) for it in machine_code() - FIRST_CODE)


def has_patches() -> bool:
    """The caller may take back a patch to a library, and the next snapshot would not say so."""
    return any(value.places for value in Capture([], "function", set(KNOWN)).snapshot.values)


def hides_state(value: Any) -> bool:
    if type(value) is functools._lru_cache_wrapper:
        return bool(value.cache_info().currsize)
    # Unpickling such a class again gives the same object, with whatever attributes it has gained.
    return issubclass(type(value), type) and is_followed(str(value.__module__)) and not has_own_name(value)


def are_transparent(values: list[Any]) -> bool:
    """Whether a fingerprint would show any change to them."""
    fingerprint = Fingerprint(values)
    return fingerprint.is_whole and not any(hides_state(value) for _, value in fingerprint.seen.values())


class History:
    """What this process has restored."""

    def __init__(self) -> None:
        # The modules that it had before the first function.
        self.modules = set[str]()
        self.last: Restoration | None = None
        # Once it has rested, which of the caller's imports each of its modules stands for.
        self.imports: dict[str, int] | None = None

    def has_stale_module(self, snapshot: Snapshot, imports: dict[str, int]) -> bool:
        """Whether it has a module that the caller lacks, has blocked, or has imported anew."""
        for name in filter(is_followed, sys.modules.keys() - self.modules - {TARGET}):
            namespace = getattr(sys.modules[name], "__dict__", {})
            is_own = str(namespace.get("__file__")).endswith(".py") and module_of(namespace) == name
            if is_own and (name not in imports or imports[name] != snapshot.imports.get(name)):
                return True
        return any(origin is None and name in sys.modules for name, origin in snapshot.origins.items())

    def begin(self, snapshot: Snapshot) -> None:
        self.modules = self.modules or set(sys.modules)
        if self.imports is not None and self.has_stale_module(snapshot, self.imports):
            raise CarryError("this worker has other modules than the caller")

    def end(self, restoration: Restoration, file: str) -> None:
        self.last = restoration
        if self.imports is not None:
            if restoration.has_patched or restoration.has_set:
                raise CarryError("this worker has another state than the caller")
            Path(file).with_name(REUSED).touch()

    def clear_up(self) -> bool:
        """Forgets the last function, and says whether nothing of it is left."""
        last, self.last = self.last, None
        if last is None or last.has_patched or not are_transparent(list(last.objects.values())):
            return False
        self.imports = last.snapshot.imports
        last.close()
        vars(sys.modules.pop(TARGET)).clear()
        importlib.invalidate_caches()
        linecache.clearcache()
        torch = sys.modules.get("torch")
        return (
            threading.active_count() == 1
            and UNKNOWN.isdisjoint(sys.modules)
            and not (torch and torch.cuda.memory_allocated())
            and not has_foreign_code()
            and not has_patches()
        )


HISTORY = History()
