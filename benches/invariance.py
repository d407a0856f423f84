#!/usr/bin/env python3
"""Writes a table of which reductions of the array libraries keep their bits from run to run and for any batch."""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SIZES = "1024,4096,32768"
# Padding or an offset would change the alignment of the rows, on which the order may depend too.
DENSE = "offset=0 pitch-gap=0 step-gap=0"
POWERS = [2**bits for bits in range(1, 11)]
LINES = "sum,mean,norm,var,logsumexp,softmax,log_softmax,rms_norm,layer_norm"
# The target, its flags, the axes that keep it plain, and the counts of rows. JAX compiles for each count.
TARGETS = [
    ("lib/torch-rows", ["--op", LINES, "--type", "f32,bf16"], "compile=0", POWERS),
    ("lib/torch-scan", ["--op", "sum", "--type", "f32"], "", POWERS),
    ("lib/cupy-rows", ["--type", "f32"], "", POWERS),
    ("lib/jax", ["--op", "sum,softmax", "--type", "f32"], "", [4, 32, 256, 1024]),
    ("lib/cub-segments", ["--op", "sum", "--type", "f32"], "", POWERS),
    ("lib/cub", ["--op", "sum", "--type", "f32"], "", []),
    ("lib/cub-scan", ["--op", "sum", "--type", "f32"], "", []),
]

Row = dict[str, str]


def sweep(options: argparse.Namespace, target: str, flags: list[str], axes: str) -> tuple[str, list[Row]]:
    """The name of the device, and the cases that were judged."""
    with tempfile.TemporaryDirectory() as folder:
        command = [
            options.foldfuzz,
            "sweep",
            target,
            *flags,
            "--wg",
            "auto",
            "--axes",
            f"{axes} {DENSE}",
            "--no-shrink",
        ]
        command += ["--device", options.device, "--out", f"{folder}/out"]
        environment = os.environ | {"PYTHON": sys.executable}
        done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
        if done.returncode not in (0, 1):
            print(f"{target}: {done.stderr[-400:]}", file=sys.stderr)
            return "", []
        with open(f"{folder}/out/cases.csv", newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["verdict"] in ("pass", "varies")]
        (device,) = json.loads(Path(folder, "out/summary.json").read_text())["devices"]
        return str(device["name"]), rows


def batches(rows: list[Row]) -> str:
    """For each length of line, between which counts of rows the bits first change."""
    words = []
    for length in SIZES.split(",") if rows else ():
        own = [it for it in rows if it["size"] == length]
        if first := min((int(it["rows"]) for it in own if it["verdict"] == "varies"), default=0):
            last = max((int(it["rows"]) for it in own if int(it["rows"]) < first), default=1)
            words.append(f"size {length}: the same at {last}, not at {first}")
    return "; ".join(words) or ("yes" if rows else "")


def table(options: argparse.Namespace, target: str, flags: list[str], axes: str, counts: list[int]) -> list[str]:
    lines = ["--size", SIZES, "--rows", ",".join(map(str, counts))]
    long = ["--size", "4096,2^20+1", "--rows", "1,5"] if counts else ["--size", "4096,2^20+1,2^24"]
    device, runs = sweep(options, target, flags + long, f"{axes} versus=run repeats=4")
    pairs = sweep(options, target, flags + lines, f"{axes} versus=rows:1")[1] if counts else []
    groups: dict[tuple[str, str], tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for side, rows in enumerate((runs, pairs)):
        for row in rows:
            groups[row["op"], row["type"]][side].append(row)
    found = []
    for (op, type_name), (runs, pairs) in groups.items():
        varying = [int(it["size"]) for it in runs if it["verdict"] == "varies"]
        steady = f"no, at size {min(varying)}" if varying else "yes" if runs else ""
        found.append(f"| {target} | {op} | {type_name} | {steady} | {batches(pairs)} | {len(runs + pairs)} |")
    print(f"{target} on {device}: {len(found)} rows", file=sys.stderr)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="only targets whose name holds one of these")
    parser.add_argument("--foldfuzz", default=str(ROOT / "target/release/foldfuzz"))
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    chosen = [it for it in TARGETS if any(part in it[0] for part in options.only or [""])]
    print("| target | operator | type | the same from run to run | the same for any count of rows | pairs |")
    print("| --- | --- | --- | --- | --- | --- |")
    with ThreadPoolExecutor(len(chosen)) as pool:
        for rows in pool.map(lambda it: table(options, *it), chosen):
            print(*rows, sep="\n", flush=True)


if __name__ == "__main__":
    main()
