"""Runs the foldfuzz command on a Python callable, and turns its findings into an exception."""

from __future__ import annotations

import importlib.metadata
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ._arrays import guess_array

FLAGS = {"size", "wg", "rows", "inner", "seed", "cases", "time", "deadline", "timeout", "max_memory", "axes", "input"}
SWITCHES = {"sanitize", "no_shrink", "fail_fast"}
VIEWS = ["contiguous", "sliced", "strided", "transposed", "offset", "broadcast"]

LOADER = """\
import os
import pickle
import sys

sys.path[:0] = {paths!r}
# A finding's folder gets its own copy once the run is over.
beside = os.path.join(os.path.dirname(__file__), os.path.basename({file!r}))
with open(beside if os.path.exists(beside) else {file!r}, "rb") as file:
    {name} = pickle.load(file)
"""


class Finding(AssertionError):
    """The function gave a wrong result, raised, crashed or hung. `findings` has them as `summary.json` does."""

    def __init__(self, message: str, findings: Iterable[dict[str, Any]] = ()) -> None:
        super().__init__(message)
        self.findings = list(findings)


class Error(Exception):
    """The function could not be checked."""


def program() -> str:
    """The command that was installed with this package."""
    files = importlib.metadata.files("foldfuzz") or []
    return next(str(file.locate()) for file in files if file.name == "foldfuzz")


def toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{toml(str(key))} = {toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, (list, tuple, set, range)):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def flag(name: str, value: Any) -> str:
    if isinstance(value, range) and value.step == 1:
        value = f"{value.start}..{value.stop - 1}"
    elif isinstance(value, Iterable) and not isinstance(value, str):
        value = ",".join(map(str, value))
    elif name in ("time", "deadline", "timeout") and not isinstance(value, str):
        value = f"{round(1000 * value)}ms"
    return f"--{name.replace('_', '-')}={value}"


def send(function: Callable[..., Any], folder: Path, role: str) -> str:
    """Writes a file from which another process can import the callable, and gives its `file.py:name`."""
    import cloudpickle

    if not callable(function):
        raise TypeError(f"the {role} is {type(function).__name__}, which cannot be called")
    name = getattr(function, "__name__", "")
    name = (
        name
        if re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) and name not in ("beside", "file", "os", "pickle", "sys")
        else role
    )
    try:
        (folder / f"{role}.pickle").write_bytes(cloudpickle.dumps(function))
    except Exception as error:
        raise Error(f"the {role} cannot be sent to a worker: {error}") from error
    # pytest can import a test's module from a folder that is not on the path.
    module = inspect.getmodule(function)
    home = Path(getattr(module, "__file__", None) or ".").resolve().parents
    depth = getattr(module, "__name__", "").count(".")
    paths = [os.path.abspath(path) for path in sys.path] + [str(it) for it in home[depth : depth + 1]]
    (folder / f"sent_{role}.py").write_text(
        LOADER.format(paths=paths, file=str(folder / f"{role}.pickle"), name=name), "utf-8"
    )
    return f"sent_{role}.py:{name}"


def run(words: list[str], out: Path) -> dict[str, Any]:
    """Runs the command into a fresh folder, and gives its summary."""
    shutil.rmtree(out, ignore_errors=True)
    command, environment = [program(), *words, f"--out={out}"], os.environ | {"PYTHON": sys.executable}
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment, check=False)
    if done.returncode not in (0, 1, 3) or not (out / "summary.json").exists():
        raise Error(done.stderr.strip() or f"foldfuzz ended with status {done.returncode}")
    summary: dict[str, Any] = json.loads((out / "summary.json").read_text("utf-8"))
    return summary


def account(finding: dict[str, Any], folder: Path) -> str:
    rows = [(key.replace("_", " "), finding[key]) for key in ("input", "expected", "actual", "passes_when", "detail")]
    lines = [finding["title"], *(f"  {sentence}" for sentence in finding["explanation"])]
    lines += [f"  {key:12} {value}" for key, value in rows if value]
    test = folder / "findings" / finding["id"] / "test_case.py"
    return "\n".join(
        lines + (["", "To see it without foldfuzz:", "", test.read_text("utf-8")] if test.exists() else [])
    )


def check(
    function: Callable[..., Any],
    *,
    op: str | None = None,
    reference: Callable[..., Any] | str | None = None,
    types: Iterable[str] | str = ("f32",),
    array: str | None = None,
    device: str | None = None,
    out: str | os.PathLike[str] | None = None,
    **keys: Any,
) -> None:
    """Fuzzes `function` in a process of its own, and raises `Finding` at its first fault.

    The function gets an array of the kind that `array` names, with the shape (size,), (rows, size) or
    (rows, size, inner). `op` or `reference` says what it must return. The other keywords are the keys
    of a library's target file, such as `shape`, `acc`, `views` and `require`, and the flags of
    `foldfuzz run`, such as `size`, `rows`, `seed`, `cases` and `time`. With `out`, the reports are kept
    in that folder, and the findings that it holds are tried first.
    """
    __tracebackhide__ = True
    switches = {name: keys.pop(name, name == "fail_fast") for name in SWITCHES}
    given = {name: keys.pop(name, None) for name in FLAGS}
    if isinstance(given["wg"], bool):
        keys["wg"] = given.pop("wg")
    if given["time"] is None and given["cases"] is None:
        given["time"] = "10s"
    common = [f"--{name.replace('_', '-')}" for name, on in switches.items() if on]
    if device in ("cpu", "none", "cuda", "opencl"):
        keys["device"] = "none" if device == "cpu" else device
    elif device:
        common.append(f"--device={device}")

    with tempfile.TemporaryDirectory(prefix="foldfuzz-") as scratch:
        folder, results = Path(scratch), Path(scratch, "out")
        keys["python"] = send(function, folder, "function")
        keys["array"] = array or guess_array(function)
        keys["types"] = [types] if isinstance(types, str) else list(types)
        keys.setdefault("views", ["contiguous"] if keys["array"] in ("jax", "pyopencl") else VIEWS)
        if op:
            keys["ops"] = [op]
        if reference:
            keys["reference"] = (
                os.path.abspath(reference) if isinstance(reference, str) else send(reference, folder, "reference")
            )
        target = folder / f"{keys['python'].split(':')[1]}.toml"

        def attempt(words: list[str]) -> dict[str, Any]:
            target.write_text("".join(f"{key} = {toml(it)}\n" for key, it in keys.items() if it is not None), "utf-8")
            try:
                return run(words + common, results)
            except Error as error:
                # A reference's first array shows that each element has a result.
                if "gives" in keys or "where a line has 1" not in str(error):
                    raise
            keys["gives"] = "each"
            return attempt(words)

        earlier = sorted(Path(out).glob("findings/*/case.toml")) if out else []
        summary = attempt(["replay", *map(str, earlier), f"--target={target}"]) if earlier else {"findings": []}
        if not summary["findings"]:
            summary = attempt(["run", str(target), *(flag(name, it) for name, it in given.items() if it is not None)])
        findings, verdicts = summary["findings"], summary["verdicts"]
        if (
            findings
            and not verdicts.get("pass")
            and not earlier
            and all(it["verdict"] == "api-error" for it in findings)
        ):
            raise Error(f"the function raises on every case: {findings[0]['error']}: {findings[0]['detail']}")
        if not findings and not summary["cases"]:
            raise Error("\n".join(["no case was judged", *summary["notes"]]))
        if out:
            for place in results.glob("findings/*"):
                shutil.copy(folder / "function.pickle", place)
            shutil.copytree(results, out, dirs_exist_ok=True)
        if findings:
            accounts = [account(finding, results) for finding in findings]
            raise Finding("\n\n".join(accounts) + f"\nThe seed was {summary['seed']}.", findings)
