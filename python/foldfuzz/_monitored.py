"""Notes lines through `sys.monitoring`, which Python has from 3.12 on. A line that has run then costs nothing."""

from __future__ import annotations

import atexit
import sys
import traceback
from collections.abc import Callable
from types import CodeType
from typing import Any

from ._lines import DYNAMO, Lines, is_compiler, package_of
from ._signature import is_plumbing

MONITORING: Any = getattr(sys, "monitoring", None)
# Python sets this id aside for no kind of tool.
TOOL = 4


class MonitoredLines(Lines):
    def __init__(self, tell: Callable[[str], None]) -> None:
        super().__init__(tell, True)
        self.is_calling = False
        # Whether a compiler has run code that the function may yet call itself.
        self.has_passed_over = False
        MONITORING.use_tool_id(TOOL, "foldfuzz")
        MONITORING.register_callback(TOOL, MONITORING.events.PY_START, self.on_start)
        MONITORING.register_callback(TOOL, MONITORING.events.LINE, self.on_line)
        MONITORING.set_events(TOOL, MONITORING.events.PY_START)
        # The callbacks would still be called once Python has cleared this module.
        for event in (MONITORING.events.PY_START, MONITORING.events.LINE):
            atexit.register(MONITORING.register_callback, TOOL, event, None)

    def stop(self) -> None:
        MONITORING.set_events(TOOL, 0)
        for key in self.files:
            MONITORING.set_local_events(TOOL, self.entered[key], 0)

    def close(self) -> None:
        self.stop()
        MONITORING.free_tool_id(TOOL)
        MONITORING.restart_events()

    def on_start(self, code: CodeType, _offset: int) -> Any:
        frame, is_dynamo = sys._getframe(1), DYNAMO in code.co_filename
        if id(code) in self.entered or is_plumbing(package_of(frame)) and not is_dynamo:
            return MONITORING.DISABLE
        if not self.is_calling:
            return None
        if any(is_compiler(caller.f_code) for caller, _ in traceback.walk_stack(frame.f_back)):
            self.has_passed_over = True
        elif is_dynamo:
            self.give_up()
            self.stop()
        elif self.meet(frame):
            MONITORING.set_local_events(TOOL, code, MONITORING.events.LINE)
        return MONITORING.DISABLE

    def on_line(self, code: CodeType, line: int) -> Any:
        self.reach(id(code), line)
        return MONITORING.DISABLE if self.arcs is None else None

    def call(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        if self.has_passed_over or self.arcs is not None:
            self.has_passed_over, self.last = False, 0
            MONITORING.restart_events()
        self.is_calling = True
        try:
            return function(*arguments, **keywords)
        finally:
            self.is_calling = False
            if self.changed:
                self.report()


def lines_for(tell: Callable[[str], None], is_wanted: bool, has_reference: bool) -> Lines:
    """Monitoring stays on between calls, where `torch.compile` in a reference would compile its callbacks."""
    can_monitor = MONITORING and MONITORING.get_tool(TOOL) is None
    return MonitoredLines(tell) if can_monitor and is_wanted and not has_reference else Lines(tell, is_wanted)
