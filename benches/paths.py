#!/usr/bin/env python3
"""Seeds a row sum with a fault behind each of some conditions on the shape, and counts those that a default run finds."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Each is written so that both C and Python read it, but for `&&` and `/`.
CONDITIONS = [
    "n == 11008",
    "n == 4544",
    "rows == 577",
    "n == 3 * 1792",
    "n > 3000 && n < 3100",
    "n >= 20000 && n <= 20480",
    "rows > 1500 && rows < 1530",
    "n % 384 == 0 && n > 2000",
    "n % 1000 == 999",
    "n % 96 == 40 && n > 5000",
    "rows % 250 == 0 && rows > 600",
    "n / 128 == 37",
    "(n + 255) / 256 == 43",
    "rows / 48 == 21",
    "rows * n == 786432",
    "rows * n > 300000 && rows < 4",
    "rows * n == 12345 && rows > 1",
    "n == 5120 && rows == 3",
    "n > 5000 && n < 5500 && rows > 132",
    "n == 896 && rows % 7 == 0 && rows > 20",
    # These were written after the search.
    "n == 7 * 641 + 2",
    "n % 512 == 257 && n > 9000",
    "n / 1000 == 13 && n % 16 == 0",
    "rows == 2 * n && n > 100",
    "rows * n % 4096 == 1 && rows > 1 && n > 1",
    "rows > 300 && rows < 320 && n > 700 && n < 720",
    "n - rows == 1500",
    "(rows + 31) / 32 == 19 && n % 8 == 4",
    "rows * n >= 500000 && rows * n < 500500",
    "n * 4 > 49152 && n * 4 <= 50000",
]

PYTHON = """
def total(x):
    rows, n = x.shape
    if n > 0 and CONDITION:
        return x[:, :-1].sum(1)
    return x.sum(1)
"""
KERNEL = """
KERNEL void total(GLOBAL const float *in, GLOBAL float *out, unsigned long rows, unsigned long n) {
    const unsigned long row = ITEM, end = n - (n > 0 && CONDITION);
    if (row >= rows) return;
    float sum = 0;
    for (unsigned long i = 0; i < end; i++) sum += in[row * n + i];
    out[row] = sum;
}
"""
CALL = 'kernel = "total"\nargs = ["in", "out[rows]", "rows:u64", "size:u64"]\ngroups = "max(1, cdiv(rows, wg))"'
# The device, the file, its text, the words in that, and the keys of its target.
LANGUAGES = {
    "python": ("host", "k.py", PYTHON, {"&&": "and", "/": "//"}, 'python = "k.py:total"\narray = "numpy"'),
    "opencl": (
        "pocl",
        "k.cl",
        KERNEL,
        {"KERNEL": "kernel", "GLOBAL": "global", "ITEM": "get_global_id(0)"},
        f'source = "k.cl"\n{CALL}',
    ),
    "sim": (
        "sim",
        "k.cu",
        KERNEL,
        {"KERNEL": "__global__", "GLOBAL": "", "ITEM": "1ul * blockIdx.x * blockDim.x + threadIdx.x"},
        f'source = "k.cu"\n{CALL}',
    ),
}


def search(foldfuzz: str, language: str, condition: str, seed: int) -> float | None:
    """The seconds after which the fault was found."""
    device, file, text, words, keys = LANGUAGES[language]
    with tempfile.TemporaryDirectory() as folder:
        text = re.sub("|".join(words), lambda it: words[it[0]], text.replace("CONDITION", condition))
        Path(folder, file).write_text(text)
        Path(folder, "k.toml").write_text(f'{keys}\nshape = "rows"\ntypes = ["f32"]\nops = ["sum"]\n')
        command = [foldfuzz, "run", "k.toml", "--device", device, "--seed", str(seed), "--out", "out"]
        # With no compiler, the reproducer is not tried.
        environment = os.environ | {"PYTHON": sys.executable, "CC": "false"}
        command += ["--fail-fast", "--no-shrink"]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
        if done.returncode not in (0, 1):
            sys.exit(done.stderr)
        findings = json.loads(Path(folder, "out/summary.json").read_text())["findings"]
        return float(findings[0]["found_after_seconds"]) if findings else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("languages", nargs="*", default=list(LANGUAGES))
    parser.add_argument("--foldfuzz", default=str(ROOT / "target/release/foldfuzz"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--first", type=int, default=0, help="leave out this many conditions")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    conditions = CONDITIONS[options.first :]
    for language in options.languages:
        for seed in options.seeds:
            with ThreadPoolExecutor(options.jobs) as pool:
                runs = {it: pool.submit(search, options.foldfuzz, language, it, seed) for it in conditions}
            times = sorted(it for run in runs.values() if (it := run.result()) is not None)
            print(f"{language}, seed {seed}: {len(times)} of {len(runs)}", end="")
            print(f", typically in {times[len(times) // 2]:.1f} s and at most in {times[-1]:.1f}" if times else "")
            for condition in (it for it, run in runs.items() if run.result() is None):
                print(f"  missed: {condition}", flush=True)


if __name__ == "__main__":
    main()
