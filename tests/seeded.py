#!/usr/bin/env python3
"""Holds each seeded fault to kernels/faulty/expected.toml: its findings, minimum, rule and reproducer.

It is a script, not a Rust test, so that it also runs on a GPU machine that has only the binary.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RULES_WANTED = 0.8


def run(options, target, out, *flags):
    command = [options.foldfuzz, "run", target, "--device", options.device, "--out", out, *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), done.stderr
    return json.loads((out / "summary.json").read_text())


def search(options, name, expected, scratch):
    """Searches for a fixed number of cases, and then for more until every fault has been met."""
    flags = ["--seed", str(options.seed)] + ["--sanitize"] * expected.get("sanitize", False)
    for cases in [40] if expected.get("sanitize") else [options.cases * times for times in (1, 10, 100)]:
        last = ["--fail-fast"] * (cases > options.cases and "findings" not in expected)
        summary = run(options, f"faulty/{name}", scratch / f"{cases}", "--cases", str(cases), *flags, *last)
        if len(summary["findings"]) >= expected.get("findings", 1):
            break
    return summary, scratch / f"{cases}"


def check_reproducer(folder, scratch):
    copy = shutil.copytree(folder, scratch / "a copy")

    def status():
        return subprocess.run(["sh", copy / "run.sh"], capture_output=True, check=False).returncode

    assert status() == 1, "run.sh does not show the fault"
    source = next(copy.glob("kernel.*"))
    source.write_text("#define MENDED\n" + source.read_text())
    assert status() == 0, "run.sh does not pass the mended kernel"


def check_rule(options, name, rule, scratch):
    """Pastes the rule into `require`, which must leave cases and no finding."""
    original = ROOT / "kernels/faulty" / f"{name}.toml"
    folder = shutil.copytree(original.parent, scratch / "required")
    lines = [line for line in original.read_text().splitlines() if not line.startswith("require")]
    own = tomllib.loads(original.read_text()).get("require", "1")
    (folder / original.name).write_text("\n".join([f'require = "({own}) and ({rule})"', *lines]))
    summary = run(
        options, folder / original.name, scratch / "ruled", "--seed", "99", "--cases", str(options.cases), "--no-shrink"
    )
    assert summary["cases"] > 0 and not summary["findings"], f"`{rule}` does not give a clean run"


def check(options, name, expected):
    """Gives a line for the report, what was wrong, and whether a rule was found."""
    line, rule = name, None
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        try:
            start = time.monotonic()
            summary, out = search(options, name, expected, scratch)
            triage = time.monotonic() - start - summary["seconds"]
            findings = summary["findings"]
            shown = (f"{f['id']} size {f['size']} wg {f['wg']} [{f['passes_when']}]" for f in findings)
            line = f"{name:30} {triage:4.1f} s  {'; '.join(shown)}"
            assert len(findings) == expected.get("findings", 1), f"{len(findings)} findings"
            assert expected["verdict"] in [finding["verdict"] for finding in findings], "another verdict"
            if len(findings) == 1:
                finding, rule = findings[0], findings[0]["passes_when"]
                least = {"size": finding["size"], "wg": finding["wg"]}
                assert least == expected.get("minimum", least), f"the minimum is {expected['minimum']}"
                if not options.quick:
                    check_reproducer(out / "findings" / finding["id"], scratch)
                if rule and expected.get("shape") and not expected.get("sanitize") and not options.quick:
                    check_rule(options, name, rule, scratch)
        except AssertionError as problem:
            return line, str(problem), rule
    return line, None, rule


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="only faults whose name holds one of these")
    parser.add_argument("--foldfuzz", default=str(ROOT / "target/release/foldfuzz"))
    parser.add_argument("--device", default="pocl", help="`cuda` takes the CUDA faults")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cases", type=int, default=1500)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--quick", action="store_true", help="leave out reproducers and rules")
    options = parser.parse_args()

    faults = tomllib.loads((ROOT / "kernels/faulty/expected.toml").read_text())
    names = [name for name in faults if name.startswith("cuda/") == ("cuda" in options.device)]
    names = [name for name in names if not options.only or any(part in name for part in options.only)]
    results = {}

    def note(name, result):
        results[name] = line, problem, _ = result
        print(f"FAILED {line}: {problem}" if problem else f"ok     {line}", flush=True)

    with ThreadPoolExecutor(options.jobs) as pool:
        runs = {pool.submit(check, options, name, faults[name]): name for name in names}
        for done in as_completed(runs):
            note(runs[done], done.result())
    # Shrinking has a time budget and a race needs idle cores, so a neighbour can spoil a check.
    for name in [name for name in names if results[name][1] and options.jobs > 1]:
        print(f"again, alone: {name}")
        note(name, check(options, name, faults[name]))

    failed = sum(problem is not None for _, problem, _ in results.values())
    shaped = [name for name in names if faults[name].get("shape") and "findings" not in faults[name]]
    ruled = [results[name][2] is not None for name in shaped]
    print(f"{sum(ruled)} of {len(ruled)} faults that depend on shape have a rule")
    too_few = not options.only and sum(ruled) < RULES_WANTED * len(ruled)
    print(f"seeded: {len(names) - failed} passed, {failed + too_few} failed")
    return int(failed > 0 or too_few)


if __name__ == "__main__":
    sys.exit(main())
