#!/usr/bin/env python3
"""Holds each seeded fault to kernels/faulty/expected.toml: its budget, ids, minimum, rule and reproducer.

It is a script, not a Rust test, so that it also runs on a GPU machine that has only the binary.
"""

import argparse
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomllib

ROOT = Path(__file__).resolve().parent.parent

# The budget of a fault that states no other, and the cases that a rule must pass.
CASES = 500
SIMULATED_CASES = 20_000
# Whether a case meets a race is chance, so its budget is the time within which every fault must be found.
RACE_TIME = "30s"

Table = dict[str, Any]

EXPLANATIONS = tomllib.loads((ROOT / "kernels/faulty/explanations.toml").read_text())


@dataclass
class Result:
    line: str
    problem: str | None = None
    has_rule: bool = False


def run(options: argparse.Namespace, target: str | Path, out: Path, *flags: str) -> Table:
    command = [options.foldfuzz, "run", target, "--device", options.device, "--out", out, *flags]
    # An empty compiler makes the reproducer give up at once. Only that of a shrunk case is checked.
    environment = os.environ | ({"CC": "false"} if "--no-shrink" in flags else {})
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), done.stderr
    summary: Table = json.loads((out / "summary.json").read_text())
    return summary


def search(options: argparse.Namespace, name: str, expected: Table, out: Path) -> list[Table]:
    """Searches once. The search for a single rare fault ends when it is met."""
    cases, race = expected.get("cases", CASES), "hit_rate" in expected
    flags = ["--seed", str(options.seed), *(["--time", RACE_TIME] if race else ["--cases", str(cases)])]
    flags += ["--no-shrink", "--fail-fast"] * expected.get("only_detected", False)
    flags += ["--sanitize"] * expected.get("sanitize", False)
    flags += ["--fail-fast"] * ((race or cases > CASES) and "findings" not in expected and "--fail-fast" not in flags)
    findings: list[Table] = run(options, f"faulty/{name}", out, *flags)["findings"]
    return findings


def check_findings(findings: list[Table], expected: Table) -> None:
    assert len(findings) == expected.get("findings", 1), f"{len(findings)} findings"
    ids = sorted(finding["id"] for finding in findings)
    assert ids == expected.get("ids", ids), f"the ids are {expected['ids']}"
    minimum = expected.get("minimum", {})
    alike = [finding for finding in findings if finding["verdict"] == expected["verdict"]]
    assert alike, "another verdict"
    assert any(minimum.items() <= finding.items() for finding in alike), f"the minimum is {minimum}"
    rate = expected.get("hit_rate", 1)
    assert all(it["hits"] >= rate * it["tries"] for it in findings), f"the hit rate is at least {rate}"


def check_explanations(findings: list[Table], expected: Table) -> None:
    """No runtime is blamed, and each sentence is of a kind that fits the fault's."""
    own = {expected["kind"], expected.get("second_kind"), "*"}
    for finding in findings:
        assert finding["blame"] != "runtime", "it blames the runtime"
        for sentence in finding["explanation"]:
            fitting = [kinds for pattern, kinds in EXPLANATIONS.items() if re.search(pattern, sentence)]
            assert any(own.intersection(kinds) for kinds in fitting), f"this does not fit its kind: {sentence}"


def mended(source: str) -> str:
    """GLSL's version must stay in the first line."""
    return re.sub(r"^(#version.*\n)?", r"\g<0>#define MENDED\n", source)


def check_twin(options: argparse.Namespace, name: str, scratch: Path) -> None:
    kernels = shutil.copytree(ROOT / "kernels", scratch / "mended")
    target = kernels / "faulty" / f"{name}.toml"
    source = target.with_name(tomllib.loads(target.read_text())["source"])
    source.write_text(mended(source.read_text()))
    summary = run(options, target, scratch / "twin", "--seed", str(options.seed), "--cases", str(CASES), "--no-shrink")
    assert summary["cases"] > 0 and not summary["findings"], "its twin fails too"


def check_reproducer(finding: Table, out: Path) -> None:
    """foldfuzz has run it on the fault; here it runs on the mended kernel, in another folder."""
    assert finding["reproduced"] == "yes", "run.sh does not show the fault"
    folder = (out / "findings" / finding["id"]).rename(out.parent / "moved elsewhere")
    source = next(path for path in folder.glob("kernel.*") if path.suffix != ".inc")
    if source.suffix == ".wgsl":
        return
    source.write_text(mended(source.read_text()))
    done = subprocess.run(["sh", folder / "run.sh"], capture_output=True, check=False)
    assert done.returncode == 0, "run.sh does not pass the mended kernel"


def check_rule(options: argparse.Namespace, name: str, rule: str, scratch: Path) -> None:
    """Pastes the rule into `require`, which must leave cases and no finding."""
    original = ROOT / "kernels/faulty" / f"{name}.toml"
    target = shutil.copytree(ROOT / "kernels", scratch / "required") / "faulty" / f"{name}.toml"
    lines = [line for line in original.read_text().splitlines() if not line.startswith("require")]
    own = tomllib.loads(original.read_text()).get("require", "1")
    target.write_text("\n".join([f'require = "({own}) and ({rule})"', *lines]))
    flags = ["--seed", "99", "--cases", str(CASES), "--no-shrink"]
    # PoCL's build for each group size would take most of the time, and a rule is about shapes.
    flags += ["--axes", "specialise=off"] * ("pocl" in options.device)
    summary = run(options, target, scratch / "ruled", *flags)
    assert summary["cases"] > 0 and not summary["findings"], f"`{rule}` does not give a clean run"


def check_simulated(options: argparse.Namespace, name: str, expected: Table) -> Result:
    """The simulator may report the cause of a fault, where a GPU gives a wrong result."""
    start, flags = time.monotonic(), ["--seed", str(options.seed), "--no-shrink", "--fail-fast"]
    cases = expected["cases"] if expected.get("simulated") else max(SIMULATED_CASES, expected.get("cases", 0))
    with tempfile.TemporaryDirectory() as folder:
        findings = run(options, f"faulty/{name}", Path(folder) / "out", *flags, "--cases", str(cases))["findings"]
        result = Result("; ".join(map(describe, findings)))
        causes = [] if expected.get("simulated") else ["race", "bad-access"]
        if not any(finding["verdict"] in [expected["verdict"], *causes] for finding in findings):
            result.problem = f"no {expected['verdict']}"
        elif expected.get("simulated"):
            try:
                check_twin(options, name, Path(folder))
            except AssertionError as problem:
                result.problem = str(problem)
    return tell(name, start, result)


def tell(name: str, start: float, result: Result) -> Result:
    line = f"{name:30} {time.monotonic() - start:4.1f} s  {result.line}"
    print(f"FAILED {line}: {result.problem}" if result.problem else f"ok     {line}", flush=True)
    return result


def describe(finding: Table) -> str:
    text = "{id} after {found_after_cases}, size {size} wg {wg}, {hits} of {tries} [{passes_when}]"
    return text.format(**finding)


def check(options: argparse.Namespace, name: str, expected: Table) -> Result:
    if options.device == "sim":
        return check_simulated(options, name, expected)
    result, start = Result(""), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "the output"
        try:
            findings = search(options, name, expected, out)
            result.line = "; ".join(map(describe, findings))
            if expected.get("only_detected"):
                verdicts = [finding["verdict"] for finding in findings]
                assert expected["verdict"] in verdicts, f"no {expected['verdict']} among {verdicts}"
            else:
                check_findings(findings, expected)
                check_explanations(findings, expected)
            if len(findings) == 1 and not expected.get("only_detected"):
                rule = findings[0]["passes_when"] if expected.get("shape") else None
                result.has_rule = rule is not None
                assert rule or not expected.get("shape") or expected.get("no_rule"), "no rule"
                if not options.quick:
                    check_reproducer(findings[0], out)
                if name.startswith("vulkan/") and not options.quick:
                    check_twin(options, name, Path(folder))
                if rule and not expected.get("sanitize") and not options.quick:
                    check_rule(options, name, rule, Path(folder))
        except AssertionError as problem:
            result.problem = str(problem)
    return tell(name, start, result)


def least_subgroup(options: argparse.Namespace) -> int:
    command = [options.foldfuzz, "devices", "--json", "--device", options.device]
    return int(min(json.loads(subprocess.run(command, check=True, capture_output=True).stdout)[0]["subgroups"]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="only faults whose name holds one of these")
    parser.add_argument("--foldfuzz", default=str(ROOT / "target/release/foldfuzz"))
    parser.add_argument(
        "--device", default="pocl", help="`cuda` and `sim` take the CUDA faults, and `vulkan` the shaders"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--quick", action="store_true", help="leave out reproducers and rules")
    parser.add_argument("--races", choices=["too", "no", "only"], default="too", help="they need idle cores")
    parser.add_argument(
        "--sample",
        type=int,
        default=1,
        metavar="N",
        help="study every Nth fault; hold the others only to their verdict",
    )
    options = parser.parse_args()

    faults = tomllib.loads((ROOT / "kernels/faulty/expected.toml").read_text())
    is_simulated = options.device == "sim"
    api = "cuda" if is_simulated else next((it for it in ("cuda", "vulkan") if it in options.device), "opencl")
    names = [name for name in faults if name.split("/")[0].replace("two", "opencl") == api]
    names = [name for name in names if is_simulated or not faults[name].get("simulated")]
    for fault in faults.values() if is_simulated else ():
        fault.pop("hit_rate", None)
        fault.pop("shape", None)
        fault["vast"] = (
            fault.get("vast")
            or math.prod(max(1, fault.get("minimum", {}).get(it, 1)) for it in ("size", "rows")) >= 2**20
        )
    if api == "vulkan":
        least = least_subgroup(options)
        hidden = [name for name in names if least >= faults[name].get("subgroup_below", math.inf)]
        print(f"skipped, as subgroups here have at least {least} lanes:", *hidden)
        names = [name for name in names if name not in hidden]
        for fault in (it for it in faults.values() if it.get("one_past_subgroup")):
            fault["minimum"] = {"size": least + 1, "wg": least + 1}
    if options.only:
        names = [name for name in names if any(part in name for part in options.only)]
    else:
        print("skipped, as they need too many elements:", *(name for name in names if faults[name].get("vast")))
        names = [name for name in names if not faults[name].get("vast")]
    for number, name in enumerate(names):
        faults[name]["only_detected"] = number % options.sample > 0 and not {"ids", "findings"} & faults[name].keys()
    # A race needs idle cores, so those run one at a time, after the others.
    races = [name for name in names if "hit_rate" in faults[name] and options.races != "no"]
    names = [name for name in names if "hit_rate" not in faults[name] and options.races != "only"] + races
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = {name: pool.submit(check, options, name, faults[name]) for name in names if name not in races}
    results = {name: done.result() for name, done in runs.items()}
    results |= {name: check(options, name, faults[name]) for name in races}

    failed = sum(result.problem is not None for result in results.values())
    shaped = [
        results[name]
        for name in names
        if faults[name].get("shape") and not faults[name].get("findings") and not faults[name]["only_detected"]
    ]
    print(f"{sum(result.has_rule for result in shaped)} of {len(shaped)} faults that depend on shape have a rule")
    print(f"seeded: {len(names) - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
