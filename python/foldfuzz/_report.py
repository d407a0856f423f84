"""What a check ends in: a report, a finding or an error."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

MOST_NAMED = 8
# Each is given one line for every check that ends.
LISTENERS: list[Callable[[str], None]] = []


@dataclass(frozen=True)
class Report:
    """What a check that passed has covered."""

    subject: str
    """The function, what it was held to, and the types and the kind of array that it was given."""
    cases: int
    """How many cases were run and judged."""
    untried: list[str]
    """What the pass says nothing about, a sentence each."""
    seed: int
    """The `seed` that gives the same cases again."""
    seconds: float
    """How long the search took."""
    worst_error: dict[str, float] = field(default_factory=dict)
    """From `compare`: each output's largest error, in units of the last place of the terms that went into it."""
    remarks: list[str] = field(default_factory=list)
    """What was worked out from an `example`."""
    unreached: list[str] = field(default_factory=list)
    """The `file:line` of each line that no case ran, in the function and in what it called."""

    def __str__(self) -> str:
        untried = [f"Untried: {'; '.join(self.untried)}."] if self.untried else []
        lines = [
            *map(os.path.basename, self.unreached[:MOST_NAMED]),
            *["and more"] * (len(self.unreached) > MOST_NAMED),
        ]
        untried += [f"Unreached: {', '.join(lines)}."] if lines else []
        return " ".join(
            [
                f"{self.subject}: passed {self.cases:,} cases in {self.seconds:.1f} s, seed {self.seed}.",
                *untried,
                *self.remarks,
            ]
        )


class Finding(AssertionError):
    """The function gave a wrong result, raised, crashed or hung. `findings` has them as `summary.json` does."""

    def __init__(self, message: str, findings: Iterable[dict[str, Any]] = ()) -> None:
        super().__init__(message)
        self.findings = list(findings)


class Error(Exception):
    """The function could not be checked, so nothing is known about it."""
