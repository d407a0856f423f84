"""Notes which lines of the function under test, and of what it calls, have run."""

from __future__ import annotations

import dis
import json
import linecache
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from ._channel import TARGET
from ._compilers import COMPILER
from ._signature import is_plumbing

LONGEST_LINE = 200
DYNAMO = "/torch/_dynamo/"


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_compiler(code: CodeType) -> bool:
    """JAX's is left out, since the function runs within it."""
    return bool(COMPILER.search(code.co_filename)) and "/jax/" not in code.co_filename


def lines_of(code: CodeType) -> set[int]:
    """The lines that a trace would name, which leaves out that of the `def`."""
    steps = list(dis.get_instructions(code))
    first = next((it.offset for it in steps if it.opname == "RESUME"), -1)
    starts = ((offset, line) for offset, line in dis.findlinestarts(code) if line)
    return {line for offset, line in starts if offset > first or line != code.co_firstlineno}


class Lines:
    """Traces calls for as long as some line of a function that was entered has not run, or `arcs` are wanted."""

    def __init__(self, tell: Callable[[str], None], is_wanted: bool) -> None:
        self.tell, self.is_wanted = tell, is_wanted
        # Each function that was entered, by an id, since hashing code takes longer than most calls.
        self.entered: dict[int, CodeType] = {}
        # The file of each of them that is under test, and the lines of it that are left.
        self.files: dict[int, str] = {}
        self.left: dict[int, set[int]] = {}
        self.packages = set[str]()
        self.changed = set[int]()
        self.is_done = not is_wanted
        # Each step from one line to the next, while a case is traced.
        self.arcs: set[tuple[int, int]] | None = None
        self.last = 0

    def is_under_test(self, frame: FrameType) -> bool:
        """An installed package counts once the code under test has called it, and not if only a library has."""
        package, file = package_of(frame), frame.f_code.co_filename
        if is_plumbing(package) or not linecache.getline(file, 1):
            return False
        caller = frame.f_back
        is_called = caller and (id(caller.f_code) in self.files or caller.f_globals.get("__package__") == "foldfuzz")
        if is_called or "-packages/" not in file:
            self.packages.add(package)
        return package in self.packages

    def meet(self, frame: FrameType) -> bool:
        """Notes a function as it is first entered, and says whether it is under test."""
        code, key = frame.f_code, id(frame.f_code)
        self.entered[key] = code
        if self.is_under_test(frame):
            is_copy = frame.f_globals.get("__name__") == TARGET
            self.files[key] = frame.f_globals.get("__file__", code.co_filename) if is_copy else code.co_filename
            self.left[key] = lines_of(code)
            self.changed.add(key)
        return key in self.files

    def reach(self, key: int, line: int) -> None:
        if self.arcs is not None:
            self.arcs.add((self.last, line))
            self.last = line
        if line in self.left[key]:
            self.left[key].discard(line)
            self.changed.add(key)

    def give_up(self) -> None:
        """`torch.compile` runs a copy of the code, and would compile the tracer too. So nothing can be said."""
        self.is_wanted = False
        self.changed.update(self.files)
        for lines in self.left.values():
            lines.clear()

    def close(self) -> None:
        """Stops noting lines, so that another can."""

    def enter(self, frame: FrameType, _event: str, _: Any) -> Any:
        code = frame.f_code
        if (key := id(code)) not in self.entered:
            if DYNAMO in code.co_filename:
                self.give_up()
                return sys.settrace(None)
            if is_compiler(code):
                # A compiler would take twice as long. A later call of this kind needs none.
                frame.f_trace_lines = False
                sys.settrace(lambda *_: None)
                return self.resume
            self.meet(frame)
        return self.step if key in self.left and (self.left[key] or self.arcs is not None) else None

    def resume(self, _frame: FrameType, event: str, _: Any) -> Any:
        if event == "return":
            sys.settrace(self.enter)
        return self.resume

    def step(self, frame: FrameType, _event: str, _: Any) -> Any:
        self.reach(id(frame.f_code), frame.f_lineno)
        return self.step

    def report(self) -> None:
        while self.changed:
            code = self.entered[key := self.changed.pop()]
            texts = {line: linecache.getline(code.co_filename, line).rstrip() for line in lines_of(code)}
            lines = [[self.files[key], it, text[:LONGEST_LINE], it not in self.left[key]] for it, text in texts.items()]
            self.tell(f"lines {json.dumps(lines)}")

    def call(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        if self.is_done and self.arcs is None:
            return function(*arguments, **keywords)
        before, self.last = sys.gettrace(), 0
        sys.settrace(self.enter)
        try:
            return function(*arguments, **keywords)
        finally:
            sys.settrace(before)
            if self.changed or not self.files:
                self.is_done = not any(self.left.values())
                self.report()
