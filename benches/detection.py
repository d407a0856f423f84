#!/usr/bin/env python3
"""Prints the cases and seconds that a default run needs to find each seeded fault."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parent.parent


def first_finding(options: argparse.Namespace, name: str, sanitize: bool, seed: int) -> tuple[int, float] | None:
    """The judged cases and seconds of search up to the first finding, if there is one."""
    with tempfile.TemporaryDirectory() as out:
        command = [options.foldfuzz, "run", f"faulty/{name}", "--device", options.device, "--out", out]
        command += ["--seed", str(seed), "--time", options.time, "--fail-fast", "--no-shrink"]
        command += ["--sanitize"] if sanitize else []
        # An empty compiler makes the reproducer give up at once; it is not what is timed.
        run = subprocess.run(["env", "CC=false", "NVCC=false", *command], capture_output=True, text=True, check=False)
        if run.returncode not in (0, 1):
            sys.exit(f"{name}: {run.stderr}")
        findings = json.loads((Path(out) / "summary.json").read_text())["findings"]
    return (findings[0]["found_after_cases"], findings[0]["found_after_seconds"]) if findings else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="only faults whose name holds one of these")
    parser.add_argument("--foldfuzz", default=str(ROOT / "target/release/foldfuzz"))
    parser.add_argument("--device", default="pocl", help="`cuda` takes the CUDA faults")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--time", default="30s", help="when to give up on a seed")
    parser.add_argument("--jobs", type=int, default=1, help="faults measured side by side")
    options = parser.parse_args()

    expected = tomllib.loads((ROOT / "kernels/faulty/expected.toml").read_text())
    family = "cuda/" if "cuda" in options.device else "opencl/"
    names = [name for name in expected if name.startswith(family) and not expected[name].get("simulated")]
    names = [name for name in names if not options.only or any(part in name for part in options.only)]

    def measure(name: str) -> list[tuple[int, float]]:
        sanitize = expected[name].get("sanitize", False)
        runs = (first_finding(options, name, sanitize, seed) for seed in range(1, options.seeds + 1))
        return [run for run in runs if run]

    print(f"{'fault':32} {'found':>6} {'median cases':>13} {'most':>8} {'median s':>9} {'most':>6}")
    missed = 0
    with ThreadPoolExecutor(options.jobs) as pool:
        for name, found in zip(names, pool.map(measure, names), strict=True):
            missed += options.seeds - len(found)
            line = f"{name:32} {len(found):3}/{options.seeds:<2}"
            if found:
                cases, seconds = zip(*found, strict=True)
                line += f" {statistics.median(cases):13.0f} {max(cases):8} {statistics.median(seconds):9.2f} {max(seconds):6.2f}"
            print(line, flush=True)
    print(f"{len(names) * options.seeds - missed} of {len(names) * options.seeds} runs found their fault")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
