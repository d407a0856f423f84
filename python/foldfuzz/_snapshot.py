"""What a worker needs in order to run a callable as the caller's process would."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

# An adapter that has served another function makes a file of this name beside the snapshot.
REUSED = "reused"


class CarryError(Exception):
    """A part of the caller's state cannot be given to a worker."""


@dataclass
class Holder:
    """A module or a class, some of whose attributes are carried.

    A `module` or a `class` is imported, an `extension` is loaded from its file, and a `copy` starts empty.
    """

    kind: Literal["module", "class", "extension", "copy"]
    module: str
    # A class's qualified name, or the file of an extension or a copy.
    where: str | None = None
    # Whether `sys.modules` has it.
    registered: bool = True
    # Where the relative imports of a copy start.
    package: str | None = None
    # The names that the code uses and that it lacks, as after `delattr`.
    lacks: set[str] = field(default_factory=set)

    def __str__(self) -> str:
        return f"{self.module}.{self.where}" if self.kind == "class" else self.module


@dataclass
class Value:
    """One object, and every attribute that holds it."""

    label: str
    # The number of a holder, and a name in it.
    places: list[tuple[int, str]] = field(default_factory=list)
    digest: bytes = b""
    # It is needed only if the worker's own object is different.
    pickled: bytes | None = None
    why_not: str = ""


@dataclass
class Snapshot:
    folder: str
    variables: set[str]
    # The file and the search path of each module that the caller has imported; None for one that it has blocked.
    origins: dict[str, tuple[str | None, list[str] | None] | None]
    # For each of those modules, a number that changes when the caller imports or reloads it.
    imports: dict[str, int]
    holders: list[Holder] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    # The numbers of the values that were asked for: the callable, and whatever goes with it.
    roots: list[int] = field(default_factory=list)
    # The number of the value that holds each library's settings.
    settings: dict[str, int] = field(default_factory=dict)
    # The entries of `linecache` for code that has no file, such as a notebook's.
    sources: dict[str, Any] = field(default_factory=dict)
