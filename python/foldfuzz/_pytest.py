"""A pytest plugin that prints a line for each check in the closing summary."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from ._report import LISTENERS


class Summary:
    def __init__(self) -> None:
        self.pending: list[str] = []
        self.lines: list[str] = []

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        # A report's attributes travel with it from the workers of pytest-xdist.
        if self.pending:
            report.foldfuzz = self.pending[:]
            self.pending.clear()

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.lines += [f"{report.nodeid}  {line}" for line in getattr(report, "foldfuzz", ())]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.lines:
            terminalreporter.section("foldfuzz")
        for line in self.lines:
            terminalreporter.line(line)


def pytest_configure(config: Any) -> None:
    summary = Summary()
    config.pluginmanager.register(summary)
    LISTENERS.append(summary.pending.append)
    config.add_cleanup(lambda: LISTENERS.remove(summary.pending.append))
