"""Sums up which way the function under test went in a case."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable
from typing import Any

from ._launches import Launches
from ._lines import Lines

# CUPTI takes about a second to start and slows each later launch, so a user's function gets it only after this many calls.
CALLS_UNWATCHED = 250_000


class Paths:
    def __init__(self, lines: Lines, is_on_gpu: bool) -> None:
        self.lines, self.is_on_gpu, self.is_watching = lines, is_on_gpu, False
        self.calls = 0 if lines.is_wanted else CALLS_UNWATCHED

    @functools.cached_property
    def launches(self) -> Launches:
        return Launches()

    def begin(self) -> None:
        self.is_watching = self.is_on_gpu and self.calls >= CALLS_UNWATCHED
        self.lines.arcs = set() if self.lines.is_wanted else None

    def call(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        self.calls += 1
        if not self.is_watching:
            return self.lines.call(function, *arguments, **keywords)
        self.launches.watch(True)
        try:
            return self.lines.call(function, *arguments, **keywords)
        finally:
            self.launches.watch(False)

    def end(self) -> int:
        """A digest of the steps from line to line and of the launches, which is the same in every process."""
        arcs, launched = self.lines.arcs or (), self.launches.seen if self.is_watching else set()
        digest = zlib.crc32(repr((sorted(arcs), sorted(launched))).encode())
        launched.clear()
        self.is_watching, self.lines.arcs = False, None
        return digest
