"""Runs the foldfuzz command for a caller in Python."""

from __future__ import annotations

import enum
import functools
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ._output import shown_prints
from ._report import Error
from ._servers import SPARES

# How long the command may take to end its workers once the caller has been interrupted.
STOP_SECONDS = 10


class Status(enum.IntEnum):
    PASSED = 0
    FOUND = 1
    BAD_INPUT = 2
    UNCHECKED = 3


class Run(NamedTuple):
    status: int
    # It is empty if the command ended before it had a folder.
    summary: dict[str, Any]
    # The message of the error that ended it, if one did.
    error: str


@functools.cache
def program() -> Path:
    """The command that was installed with this package."""
    # `pip install --target` puts it here, and records a path that leads nowhere.
    places = [Path(__file__).parent.parent / "bin" / "foldfuzz"]
    for distribution in importlib.metadata.distributions(name="foldfuzz"):
        places += [Path(file.locate()) for file in distribution.files or [] if file.name == "foldfuzz"]
    if found := next((place for place in places if place.is_file()), None):
        return found.absolute()
    raise Error(f"the foldfuzz command was not installed with the package in {Path(__file__).parent}")


def toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{toml(str(key))} = {toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "ndim", None) != 0:
        return "[" + ", ".join(map(toml, value)) + "]"
    # NumPy's numbers have `item`.
    return json.dumps(value.item() if hasattr(value, "item") else value, ensure_ascii=False)


def listed(value: Any) -> str:
    """Numbers as the command reads them."""
    if isinstance(value, range) and value.step == 1 and value:
        return f"{value.start}..{value.stop - 1}"
    return ",".join(map(str, value)) if isinstance(value, Iterable) and not isinstance(value, str) else str(value)


def flag(name: str, value: Any) -> str:
    option = f"--{name.replace('_', '-')}"
    return option if value is True else f"{option}={listed(value)}"


def run(words: list[str], flags: Mapping[str, Any], out: Path, server: Mapping[str, str]) -> Run:
    """Runs the command into a fresh folder. A flag that is None or False is left out."""
    shutil.rmtree(out, ignore_errors=True)
    given = [flag(name, value) for name, value in flags.items() if value is not None and value is not False]
    command = [str(program()), *words, *given, f"--out={out}"]
    # The command ends with the process that FOLDFUZZ_CALLER names, however that one ends.
    environment = os.environ | {"PYTHON": sys.executable, "FOLDFUZZ_CALLER": str(os.getpid()), **server}
    error_file = out.with_name("error")
    error_file.unlink(missing_ok=True)
    environment["FOLDFUZZ_ERROR_FILE"] = str(error_file)
    with (
        shown_prints(out.with_name("prints")) as prints,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=environment | prints,
            pass_fds=list(map(int, server.get(SPARES, "").split())),
        ) as process,
    ):
        try:
            printed = process.communicate()[1].decode(errors="replace")
        except BaseException:
            process.terminate()
            try:
                process.communicate(timeout=STOP_SECONDS)
            finally:
                process.kill()
            raise
    summary = out / "summary.json"
    # A command that rejects a flag, panics or is killed leaves only what it printed.
    printed = printed.removeprefix("error: ").partition("\n\nFor more information")[0]
    error = error_file.read_text("utf-8", "replace") if error_file.exists() else printed
    return Run(process.returncode, json.loads(summary.read_bytes()) if summary.exists() else {}, error)
