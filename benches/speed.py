#!/usr/bin/env python3
"""Sets foldfuzz's speed beside the bare launch rate and beside a Python loop, on the same cases."""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import loops

HERE = Path(__file__).resolve().parent


def foldfuzz(options: argparse.Namespace, out: Path, *words: object) -> Any:
    command = [options.foldfuzz, *map(str, words), "--device", options.device, "--seed", "1", "--out", str(out)]
    subprocess.run(command, check=True, capture_output=True)
    return json.loads((out / "summary.json").read_text())


def floor_seconds(command: list[str], shapes: list[loops.Shape]) -> float:
    lines = "".join(f"{size} {wg}\n" for size, wg in shapes)
    return float(subprocess.run(command, input=lines, text=True, check=True, capture_output=True).stdout)


def race(options: argparse.Namespace, floor: list[str], target: str, sizes: str, wgs: str, cases: int) -> Any:
    """Prints foldfuzz's rate beside the floor's. Returns that rate and the shapes."""
    with tempfile.TemporaryDirectory() as scratch:
        words = ["run", HERE / target, "--size", sizes, "--wg", wgs, "--cases", int(cases * options.scale)]
        seconds = foldfuzz(options, Path(scratch, "timed"), *words)["seconds"]
        # The same seed gives the same cases; this second run only writes them down.
        foldfuzz(options, Path(scratch, "logged"), *words, "--log", "all")
        with open(Path(scratch, "logged/cases.csv"), newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["verdict"] == "pass"]
    shapes = [(int(row["size"]), int(row["wg"])) for row in rows]
    rate = len({(row["size"], row["wg"], row["input"]) for row in rows}) / seconds
    bare = len(shapes) / floor_seconds(floor, shapes)
    print(f"size {sizes}, wg {wgs}: {len(rows)} cases in {seconds:.1f} s, {rate * seconds / len(rows):.0%} distinct")
    print(f"  foldfuzz    {rate:10,.0f}/s\n  floor       {bare:10,.0f}/s   foldfuzz is {rate / bare:.0%} of it")
    return rate, shapes


def compare(name: str, other: float, rate: float) -> None:
    print(f"  {name:11} {other:10,.0f}/s   foldfuzz is {rate / other:.1f} times it", flush=True)


def cuda(options: argparse.Namespace, scratch: Path) -> None:
    floor = str(scratch / "floor")
    subprocess.run(["nvcc", "-O2", "-std=c++17", "-arch=native", "-o", floor, str(HERE / "floor.cu")], check=True)
    reduce = loops.cupy_reducer()
    for bits, cases in [(12, 1_500_000), (20, 1_200_000), (24, 600_000)]:
        rate, shapes = race(options, [floor, "tree"], "tree-cuda.toml", f"1..2^{bits}", "1..1024", cases)
        compare("CuPy loop", loops.loop_rate(reduce, shapes), rate)
    race(options, [floor, "stream"], "stream-cuda.toml", "2^30", "256", 5000)

    sizes = sorted({2**bits + step for bits in range(7, 21) for step in (-1, 0, 1)})[1:-1]
    grid = [
        "--size",
        ",".join(map(str, sizes)),
        "--wg",
        "1..1024",
        "--type",
        "i32,u64,f32,f64",
        "--op",
        "sum,product,min,max",
    ]
    start = time.perf_counter()
    cases = foldfuzz(options, scratch / "sweep", "sweep", "cuda/tree", *grid)["cases"]
    print(
        f"sweep of {len(sizes)} sizes, 1024 group sizes, 4 types, 4 operators: {cases} cases in {time.perf_counter() - start:.1f} s"
    )


def opencl(options: argparse.Namespace, scratch: Path) -> None:
    listing = subprocess.run(
        [options.foldfuzz, "devices", "--json", "--device", options.device], check=True, capture_output=True
    )
    platform = json.loads(listing.stdout)[0]["platform"]
    floor = str(scratch / "floor")
    subprocess.run(["cc", "-O2", "-o", floor, str(HERE / "floor.c"), "-l:libOpenCL.so.1"], check=True)
    rate, shapes = race(
        options, [floor, (HERE / "tree.cl").read_text(), platform], "tree-opencl.toml", "1000", "250", 200_000
    )
    reduce = loops.pyopencl_reducer(platform)
    compare("pyopencl", loops.loop_rate(reduce, shapes), rate)
    compare("Hypothesis", loops.hypothesis_rate(reduce, shapes[0]), rate)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--foldfuzz", default=str(HERE.parent / "target/release/foldfuzz"))
    parser.add_argument("--device", default="pocl", help="one device; `cuda` runs the CUDA benchmarks")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of cases")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (cuda if "cuda" in options.device else opencl)(options, Path(scratch))
    return 0


if __name__ == "__main__":
    sys.exit(main())
