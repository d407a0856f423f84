"""Has the command search a described function, and turns its summary into a report, a finding or an error."""

from __future__ import annotations

import functools
import os
import pickle
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import _folder
from ._capture import Capture
from ._command import Run, Status, run, toml
from ._paste import definitions, name_of
from ._report import LISTENERS, Error, Finding, Report
from ._servers import server_for, spares_for
from ._snapshot import REUSED, CarryError

LOADER = """\
# Gives the {role} as the process that checked it had it. That takes the foldfuzz package.
def _load():
    import os
    import sys

    sys.path[:] = {paths!r} + sys.path * ("FOLDFUZZ_CHANNEL" not in os.environ)
    from foldfuzz._restore import restore

    # A finding's folder gets its own copy once the run is over.
    beside = os.path.join(os.path.dirname(__file__), "{role}.pickle")
    return restore(beside if os.path.exists(beside) else {file!r})


{names} = _load()
"""
# The flags that apply to the cases of earlier findings too.
REPLAY_FLAGS = ("device", "timeout", "deadline", "max_memory", "sanitize", "no_shrink", "fail_fast", "risk_hangs")
RAISED_OR_SKIPPED = {"api-error", "excluded", "unsupported", "inconclusive", "refused"}
SURVEY_CASES = 100


@dataclass
class Search:
    """One call of `check` or `compare`."""

    function: Callable[..., Any]
    # A callable, a `file.py:function`, or None.
    reference: Callable[..., Any] | str | None
    # The keys of a target file, `array` among them, and the flags of `run`.
    keys: dict[str, Any]
    flags: dict[str, Any]
    out: str | os.PathLike[str] | None
    # What the function is held to, for reports.
    claim: str
    # The frame of the call, where a pasted test will stand.
    caller: Any
    # What `compare` passes as it is, by name. Its reference is then called beside the function, in one process.
    constants: dict[str, Any] | None = None
    # What was worked out for the caller, a sentence each.
    remarks: list[str] = field(default_factory=list)
    # The array libraries that the files of the function and of its reference import.
    imported: set[str] = field(default_factory=set)

    @functools.cached_property
    def name(self) -> str:
        return name_of(self.function, self.caller, self.keys.get("inputs", ()))

    @property
    def subject(self) -> str:
        entries = self.keys["invariant"] and f"the same bits for any {', '.join(self.keys['invariant'])}"
        return f"{self.name} ({'; '.join(filter(None, [self.claim, entries]))}; {self.keys['array']} {', '.join(self.keys['types'])})"

    @functools.cached_property
    def server(self) -> dict[str, str]:
        return server_for({self.keys["array"], *self.imported}, self.constants is not None)

    def send(self, objects: dict[str, Any], role: str, folder: Path) -> str:
        """Writes a file from which a worker can import some objects by name, and gives the file's name."""
        libraries = {"numpy", self.keys["array"] if role == "function" else "numpy"}
        try:
            capture = Capture(list(objects.values()), role, libraries)
        except CarryError as error:
            raise Error(f"the {role} cannot be sent to a worker: {error}") from None
        self.imported |= capture.imported() & {"torch", "jax", "cupy"}
        file = folder / f"{role}.pickle"
        file.write_bytes(pickle.dumps(capture.snapshot))
        paths = [*map(os.path.abspath, sys.path), str(Path(__file__).parent.parent)]
        loader = LOADER.format(role=role, paths=paths, file=str(file), names=f"[{', '.join(objects)}]")
        (folder / f"sent_{role}.py").write_text(loader, "utf-8")
        return f"sent_{role}.py"

    def write_target(self, folder: Path) -> Path:
        objects: dict[str, Any] = {self.name: self.function}
        keys = dict(self.keys)
        if self.constants is not None and self.reference is None:
            objects |= self.constants
        elif self.constants is not None:
            name = name_of(self.reference, self.caller, [self.name, *keys["inputs"]], "reference")
            objects |= {name: self.reference} | self.constants
            keys["reference"] = f"sent_function.py:{name}"
        elif isinstance(self.reference, str):
            keys["reference"] = os.path.abspath(self.reference)
        elif self.reference is not None:
            keys["reference"] = self.send({"reference": self.reference}, "reference", folder) + ":reference"
        keys["python"] = f"{self.send(objects, 'function', folder)}:{self.name}"
        keys["definition"] = definitions(objects, self.caller) or None
        # Each input has a line of its own, at which a message can point.
        inputs = {f"inputs.{toml(name)}": it for name, it in keys.pop("inputs", {}).items()}
        target = folder / f"{self.name}.toml"
        target.write_text(
            "".join(f"{key} = {toml(it)}\n" for key, it in (keys | inputs).items() if it is not None), "utf-8"
        )
        return target

    def replay(self, cases: list[Path], target: Path, results: Path) -> Run | None:
        """The run in which one of some earlier findings shows again, if one does."""
        flags = {name: self.flags.get(name) for name in REPLAY_FLAGS}
        done = run(["replay", *map(str, cases), f"--target={target}"], flags, results, self.server)
        if done.summary.get("findings"):
            return done
        # One case that this function cannot take, such as one of another type, has them all refused.
        for case in cases if done.status == Status.BAD_INPUT and len(cases) > 1 else ():
            if found := self.replay([case], target, results):
                return found
        return None

    def search(self, target: Path, results: Path) -> Run:
        """An error that only an earlier function's adapter raises may be that function's doing, so a new one decides."""
        spares = self.server and spares_for(self.keys["array"], self.keys["device"])
        done = run(["run", str(target)], self.flags, results, self.server | spares)
        # A wrong result, a crash or the device's error may be a rare race, which a second search would lose.
        is_own = (
            not it["unconfirmed"] or it["verdict"] != "api-error" or "CUDA" in it["detail"]
            for it in done.summary.get("findings", ())
        )
        if done.status == Status.PASSED or any(is_own) or not target.with_name(REUSED).exists():
            return done
        return run(["run", str(target)], self.flags, results, self.server)

    def in_callers_words(self, text: str, target: Path) -> str:
        """Rewords a message of the command for someone who wrote a call, and never saw the files that it made."""
        text = re.sub(rf"({re.escape(str(target.parent))}/)?sent_reference\.py:reference ", "", text)
        text = text.replace(str(target), self.name).replace(" in its target file", "")
        text = re.sub(r"add a line such as: (\w+) = ", r"pass \1=", text)
        names = "|".join(name.replace("_", "-") for name in self.flags)
        return re.sub(rf"'?--({names})\b( <\w+>')?", lambda it: f"`{it[1].replace('-', '_')}`", text).strip()

    def account(self, finding: dict[str, Any], target: Path, results: Path) -> str:
        rule = "the same while" if finding["verdict"] == "varies" else "passes when"
        rows = [(key, finding[key]) for key in ("input", "expected", "actual")]
        rows += [(rule, finding["passes_when"]), ("detail", finding["detail"])]
        lines = [finding["title"], *(f"  {self.in_callers_words(it, target)}" for it in finding["explanation"])]
        # The detail and the test to paste say the same of several tensors, and more plainly.
        lines += [f"  {key:14} {value}" for key, value in rows[3 * bool(finding["dims"]) :] if value]
        test = results / "findings" / finding["id"] / "test_case.py"
        return "\n".join(
            lines + (["", "To see it without foldfuzz:", "", test.read_text("utf-8")] if test.exists() else [])
        )

    def always_raises(self, summary: dict[str, Any], target: Path) -> bool:
        """Whether no case gets a result. A search that stops at its first finding has seen too few to tell."""
        if not RAISED_OR_SKIPPED.issuperset(summary["verdicts"]) or summary["findings"][0]["passes_when"]:
            return False
        flags = self.flags | {"time": None, "cases": SURVEY_CASES, "fail_fast": False, "no_shrink": True}
        survey = run(["run", str(target)], flags, target.with_name("survey"), self.server).summary
        return RAISED_OR_SKIPPED.issuperset(survey.get("verdicts", ()))

    def conclude(self, done: Run, target: Path, results: Path, replayed: bool) -> Report:
        __tracebackhide__ = True
        summary = done.summary
        if findings := summary.get("findings"):
            if not replayed and self.always_raises(summary, target):
                given = " and ".join(f"{key}={self.keys[key]!r}" for key in ("array", "shape") if key in self.keys)
                raised = f"{findings[0]['error']}: {findings[0]['detail']}"
                if findings[0]["error"] == "WrongShape":
                    raise Error(f"{self.name} does not return what its reference does: {findings[0]['detail']}")
                raise Error(f"{self.name} raises on every case, with {given}: {raised}")
            accounts = "\n\n".join(self.account(finding, target, results) for finding in findings)
            seed = [] if replayed else [f"The seed was {summary['seed']}."]
            raise Finding("\n".join([accounts, *self.remarks, *seed]), findings)
        if done.status == Status.UNCHECKED and summary:
            reasons = summary.get("unchecked") or ["no case was judged", *summary["notes"]]
            reasons = [self.in_callers_words(reason, target) for reason in reasons]
            raise Error("\n  ".join([f"{self.name} could not be checked:", *reasons, *self.remarks]))
        if done.status != Status.PASSED:
            raise Error(self.in_callers_words(done.error, target) or f"foldfuzz ended with status {done.status}")
        untried = [self.in_callers_words(sentence, target) for sentence in summary.get("untried", [])]
        return Report(
            self.subject,
            summary["cases"],
            untried,
            summary["seed"],
            summary["seconds"],
            summary["worst_error"],
            self.remarks,
            summary["unreached"],
        )

    def run_in(self, folder: Path) -> Report:
        __tracebackhide__ = True
        out = None if self.out is None else Path(self.out).absolute()
        if out and any(path.exists() and not path.is_dir() for path in (out, *out.parents)):
            raise Error(f"`out` must be a folder, and {out} cannot be one")
        target, results = self.write_target(folder), folder / "out"
        origin = {"claim": self.claim, "shape": self.keys.get("shape") or list(self.keys["inputs"])}
        earlier = _folder.earlier_cases(out, origin) if out else []
        replayed = self.replay(earlier, target, results) if earlier else None
        done = replayed or self.search(target, results)
        if out and done.summary:
            for place in results.glob("findings/*"):
                shutil.copy(folder / "function.pickle", place)
            _folder.keep(results, out, origin)
        return self.conclude(done, target, results, replayed is not None)

    def run(self) -> Report:
        __tracebackhide__ = True
        line = f"{self.subject}: could not be checked."
        try:
            with tempfile.TemporaryDirectory(prefix="foldfuzz-") as folder:
                report = self.run_in(Path(folder))
            line = str(report)
            return report
        except Finding as finding:
            line = f"{self.subject}: failed, {finding.findings[0]['title'].removeprefix(f'{self.name}: ')}."
            raise
        finally:
            for listener in LISTENERS:
                listener(line)
