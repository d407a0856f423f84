#!/usr/bin/env python3
"""Counts the mutants of sound kernels and functions that a default run convicts, and those that `allclose` does."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import tomllib
from mutate import HERE, Mutant, mutants

# The devices of each file, which are those of a machine with no GPU, and the keys of its target. Its indices have 32 bits.
KERNEL = 'source = "{file}"\nkernel = "{function}"\ngroups = "rows"\nrequire = "rows * size < 2^30 and '
FILES = {
    "sound.cl": ("pocl oclgrind", KERNEL + 'size > 0"\nargs = ["in", "out[{count}]", "local[wg]", "size:u32"]'),
    "sound.cu": (
        "sim",
        KERNEL + 'size > 0 and wg % 32 == 0"\nargs = ["in", "out[{count}]", "size:u32"]\nshared = "wg"',
    ),
    "sound.py": ("host", 'python = "{file}:{function}"\narray = "numpy"\nrequire = "size > 0"'),
}
OPERATORS = {"total": "sum", "cumsum": "sum", "maximum": "max"}
KEYS = {
    "cumsum": 'gives = "scan"',
    "rms_norm": "eps = 1e-5",
    "layer_norm": "eps = 1e-5",
    "logsumexp": "infinities = false",
}
FOR_EACH_ELEMENT = {"cumsum", "softmax", "rms_norm", "layer_norm"}
STATUSES = {0: "passed", 1: "convicted", 2: "unusable"}


@dataclass
class Verdict:
    own: str
    # Whether `allclose` finds it. CUDA is left out, since a mutant may hang a GPU.
    usual: bool | None


def judge(options: argparse.Namespace, mutant: Mutant) -> Verdict:
    (device, keys), function = FILES[mutant.file], mutant.function
    keys = keys.format(
        file=mutant.file, function=function, count="rows * size" if function in FOR_EACH_ELEMENT else "rows"
    )
    keys += (
        f'\nshape = "rows"\ntypes = ["f32"]\nops = ["{OPERATORS.get(function, function)}"]\n{KEYS.get(function, "")}\n'
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, mutant.file).write_text(mutant.text)
        Path(folder, "k.toml").write_text(keys)
        # With no compiler, the reproducer is not tried.
        environment = os.environ | {"PYTHON": sys.executable, "CC": "false"}
        run = partial(subprocess.run, cwd=folder, env=environment, capture_output=True, text=True, check=False)
        command = [
            options.foldfuzz,
            "run",
            "k.toml",
            *(f"--device={it}" for it in device.split()),
            "--seed",
            str(options.seed),
            "--out",
            "out",
        ]
        done = run([*command, "--fail-fast", "--no-shrink"])
        verdict = Verdict(STATUSES.get(done.returncode, "undecided"), None if device == "sim" else True)
        with contextlib.suppress(subprocess.TimeoutExpired):
            if verdict.usual and verdict.own != "unusable":
                verdict.usual = (
                    run([sys.executable, HERE / "usual.py", mutant.file, function], timeout=10).returncode != 0
                )
    reason = "" if verdict.own in ("passed", "convicted") else f"  # {done.stderr.strip()[-200:]!r}"
    print(f"{verdict.own:9} {verdict.usual!s:5} {mutant.name}{reason}", file=sys.stderr, flush=True)
    return verdict


def report(verdicts: dict[Mutant, Verdict]) -> None:
    harmless = {name for names in tomllib.loads((HERE / "harmless.toml").read_text()).values() for name in names}
    counts: dict[str, Counter[str]] = {file: Counter() for file in FILES}
    for mutant, verdict in verdicts.items():
        own = counts[mutant.file]
        if mutant.kind == "sound" or mutant.name in harmless:
            own["harmless"] += mutant.kind != "sound"
            if verdict.own != "passed":
                print(f"{verdict.own}, though labelled harmless: {mutant.name}")
        elif verdict.own == "unusable":
            own["unusable"] += 1
        else:
            own.update({"wrong": 1, "convicted": verdict.own == "convicted", "allclose": bool(verdict.usual)})
            if verdict.own != "convicted":
                print(f"{verdict.own}: {mutant.name}")
    for file, own in [*counts.items(), ("all", sum(counts.values(), Counter[str]()))]:
        print(f"{file}: {', '.join(f'{count} {what}' for what, count in sorted(own.items()) if count)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="only mutants whose name holds one of these")
    parser.add_argument("--foldfuzz", default=str(HERE.parents[1] / "target/release/foldfuzz"))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    chosen = [it for file in FILES for it in mutants(file) if any(part in it.name for part in options.only or [""])]
    with ThreadPoolExecutor(options.jobs) as pool:
        report(dict(zip(chosen, pool.map(partial(judge, options), chosen), strict=True)))


if __name__ == "__main__":
    main()
