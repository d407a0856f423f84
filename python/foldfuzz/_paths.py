"""Sums up which way the function under test went in a case."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable
from typing import Any

from ._launches import Launches
from ._lines import Lines


class Paths:
    def __init__(self, lines: Lines, is_on_gpu: bool) -> None:
        self.lines, self.is_on_gpu, self.is_tracing = lines, is_on_gpu, False

    @functools.cached_property
    def launches(self) -> Launches:
        return Launches()

    def begin(self) -> None:
        self.is_tracing, self.lines.arcs = True, set() if self.lines.is_wanted else None

    def call(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        if not (self.is_tracing and self.is_on_gpu):
            return self.lines.call(function, *arguments, **keywords)
        self.launches.watch(True)
        try:
            return self.lines.call(function, *arguments, **keywords)
        finally:
            self.launches.watch(False)

    def end(self) -> int:
        """A digest of the steps from line to line and of the launches, which is the same in every process."""
        arcs, launched = self.lines.arcs or (), self.launches.seen if self.is_on_gpu else set()
        digest = zlib.crc32(repr((sorted(arcs), sorted(launched))).encode())
        launched.clear()
        self.is_tracing, self.lines.arcs = False, None
        return digest
