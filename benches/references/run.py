#!/usr/bin/env python3
"""Checks functions as users write them against the references of right.py, with default settings.

Those of in_*.py must pass, and those of wrong.py must be found out. Where a reference is a built-in
operator too, the function is checked as that as well.
"""

import argparse
import ast
import itertools
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
FILES = {"in_numpy": "numpy", "in_torch": "torch", "in_jax": "jax", "wrong": "numpy"}
OPERATORS = {"softmax", "log_softmax", "logsumexp", "layer_norm", "rms_norm", "var"}
# The references that give one result for a line.
TOTALS = {"logsumexp", "cross_entropy", "smoothed_cross_entropy", "entropy", "var", "deviation", "weighted_sum"}
TOTALS |= {"cosine", "huber", "mean_softplus", "geometric_mean"}


def targets() -> Iterator[tuple[str, str]]:
    """The name and the text of each target file. The sources are only parsed, since importing them is slow."""
    references = {it.name for it in ast.parse((HERE / "right.py").read_text()).body if hasattr(it, "name")}
    for file, array in FILES.items():
        body = ast.parse((HERE / f"{file}.py").read_text()).body
        types = next(ast.literal_eval(it.value) for it in body if isinstance(it, ast.Assign))
        for function in (it.name for it in body if isinstance(it, ast.FunctionDef)):
            name = function.split("__")[0]
            keys = {"python": f"{HERE / file}.py:{function}", "array": array, "shape": "rows", "empty": False}
            keys["types"] = ["f16"] if "end_of_long_rows" in function else types
            judges: dict[str, dict[str, object]] = {"op": {"ops": [name]}} if name in OPERATORS else {}
            if name in references:
                judges["reference"] = {
                    "reference": f"{HERE}/right.py:{name}",
                    "gives": "total" if name in TOTALS else "each",
                }
            for judge, more in judges.items():
                yield (
                    f"{file}.{function}.{judge}",
                    "".join(f"{k} = {json.dumps(v)}\n" for k, v in (keys | more).items()),
                )


def check(options: argparse.Namespace, name: str, text: str, seed: int) -> tuple[bool, int]:
    """Whether the verdict is the right one, and how many cases were judged."""
    with tempfile.TemporaryDirectory() as folder:
        target, out = Path(folder, "target.toml"), Path(folder, "out")
        target.write_text(text)
        command = [
            options.foldfuzz,
            "run",
            target,
            f"--seed={seed}",
            f"--out={out}",
            "--fail-fast",
            *options.flags.split(),
        ]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        summary = json.loads((out / "summary.json").read_text()) if (out / "summary.json").exists() else {}
    right = done.returncode == name.startswith("wrong.")
    print(f"{'ok    ' if right else 'FAILED'} {name:62} seed {seed}  {summary.get('verdicts')}", flush=True)
    if not right or options.verbose:
        print(done.stdout, done.stderr, sep="\n", flush=True)
    return right, summary.get("cases", 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="only targets whose name holds one of these")
    parser.add_argument("--foldfuzz", default=str(HERE.parent.parent / "target/release/foldfuzz"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--flags", default="--time 10s", help="further flags of `foldfuzz run`")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    chosen = [it for it in targets() if not options.only or any(part in it[0] for part in options.only)]
    results = [check(options, name, text, seed) for (name, text), seed in itertools.product(chosen, options.seeds)]
    failed = sum(not right for right, _ in results)
    print(
        f"{len(chosen)} targets, {sum(cases for _, cases in results)} cases: {len(results) - failed} runs right, {failed} not"
    )
    return int(failed > 0 or not results)


if __name__ == "__main__":
    sys.exit(main())
