"""Decides whether an adapter that has served one function is still as good as a new one for the next.

What the next function's code can reach is compared with the caller's state as it is restored. These are the tests for
what that comparison cannot see.
"""

from __future__ import annotations

import functools
import os
import re
import sys
import threading
from pathlib import Path
from typing import Any

from . import _restore
from ._capture import Capture
from ._objects import STANDARD_LIBRARY, Fingerprint

# The libraries whose own state is known to be caches or settings.
KNOWN = {"numpy", "torch", "triton"}
UNKNOWN = {"cupy", "jax", "numba", "pyopencl"}
# The driver's files, and those that Triton builds to call it.
DRIVER = re.compile(r"libcuda\.|libnvidia-|__triton_launcher\.|cuda_utils\.")


def machine_code() -> set[str]:
    """The files whose code this process can run."""
    return set(
        re.findall(r"^\S+ ..x. (?:\S+ +){3}(/.*)", os.fsdecode(Path("/proc/self/maps").read_bytes()), re.MULTILINE)
    )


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


def clear_caches(values: list[Any]) -> None:
    """A fingerprint leaves out what they hold."""
    for _, value in Fingerprint(values).seen.values():
        if type(value) is functools._lru_cache_wrapper:
            value.cache_clear()


def clear_up() -> bool:
    """Forgets the last function, and says whether nothing of it is left."""
    if (values := _restore.forget()) is None:
        return False
    clear_caches(values)
    del values
    torch = sys.modules.get("torch")
    return (
        threading.active_count() == 1
        and UNKNOWN.isdisjoint(sys.modules)
        and not (torch and torch.cuda.memory_allocated())
        and not has_foreign_code()
        and not has_patches()
    )
