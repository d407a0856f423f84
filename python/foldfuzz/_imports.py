"""Teaches a fork server the installed modules that its adapters import, so that later ones need not."""

from __future__ import annotations

import builtins
import contextlib
import importlib
import itertools
import os
import sys
import threading
import time
import traceback
from collections import defaultdict
from pathlib import Path
from typing import Any

from ._compilers import homes_of_kernels
from ._lines import package_of

# Imports that are quicker than this are left to each adapter.
LEAST_SECONDS = 0.3


def can_fork() -> bool:
    """A child has neither its parent's threads nor the use of a GPU that the parent has opened."""
    files = [os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")]
    return threading.active_count() == 1 and not any(
        it.startswith(("/dev/nvidia", "/dev/kfd", "/dev/dxg")) for it in files
    )


def is_installed(name: str) -> bool:
    file = vars(sys.modules[name]).get("__file__") if hasattr(sys.modules.get(name), "__dict__") else None
    return isinstance(file, str) and not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


class Watcher:
    """Notes after each import which modules were whole when this process could last have forked."""

    def __init__(self, lessons: Path) -> None:
        self.lessons, self.began, self.known = lessons, time.monotonic(), set(sys.modules)
        self.imported, self.unfinished = list[str](), set[str]()
        # The packages that have imported from each package.
        self.importers = defaultdict[str, set[str]](set)
        self.usual, builtins.__import__ = builtins.__import__, self.watch

    def watch(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        count = len(sys.modules)
        module = self.usual(name, *arguments, **keywords)
        self.importers[name.partition(".")[0]].add(package_of(sys._getframe(1)))
        if len(sys.modules) != count:
            self.note()
        return module

    def note(self) -> None:
        if can_fork():
            frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
            self.unfinished = {it.f_globals.get("__name__", "") for it in frames if it.f_code.co_name == "<module>"}
            self.imported = list(sys.modules)

    def leading_to_kernels(self, modules: list[str]) -> list[str]:
        """An adapter knows only the kernels that it has made itself. The modules are in the order that they finished."""
        homes = homes_of_kernels(modules)
        packages = list({it.partition(".")[0] for it in homes})
        for package in packages:
            packages += self.importers[package].difference(packages)
        return [it for it in modules[modules.index(homes[0]) :] if it.partition(".")[0] in packages] if homes else []

    def report(self) -> None:
        self.note()
        if builtins.__import__ == self.watch:
            builtins.__import__ = self.usual
        if time.monotonic() - self.began < LEAST_SECONDS:
            return
        new = [name for name in self.imported if name not in self.known and is_installed(name)]
        self.unfinished.update(self.leading_to_kernels(new))
        # Importing a module imports its packages too.
        whole = (it for it in new if self.unfinished.isdisjoint(itertools.accumulate(it.split("."), "{}.{}".format)))
        with contextlib.suppress(OSError), self.lessons.open("a") as file:
            file.write("".join(f"{name}\n" for name in whole))


def learn(lessons: Path) -> None:
    """Imports what adapters have reported since the last call."""
    with contextlib.suppress(FileNotFoundError):
        for name in lessons.replace(lessons.with_suffix(".read")).read_text().split():
            # An adapter that needs the module meets the error again, and reports it.
            with contextlib.suppress(Exception):
                importlib.import_module(name)
