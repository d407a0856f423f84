#!/usr/bin/env python3
"""Sets the speed of each interface beside the bare launch rate and beside a Python loop, on the same cases."""

import argparse
import csv
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import loops

HERE = Path(__file__).resolve().parent


@dataclass
class Bench:
    foldfuzz: str
    device: str
    scale: float
    scratch: Path

    def run(self, *words: object, status: int | None = 0) -> tuple[Any, Path, float]:
        """Runs foldfuzz with no build in any cache. Gives its summary, its folder and its wall time."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        command = [self.foldfuzz, *map(str, words), "--device", self.device, "--seed", "1", "--out", f"{folder}/out"]
        cold = {"XDG_CACHE_HOME": f"{folder}/cache", "CUDA_CACHE_DISABLE": "1", "PYTHON": sys.executable}
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | cold, check=False)
        seconds = time.perf_counter() - start
        if done.returncode not in ((0, 1) if status is None else (status,)):
            sys.exit(f"{' '.join(command)}\n{done.stdout}{done.stderr}")
        return json.loads((folder / "out/summary.json").read_text()), folder / "out", seconds

    def search(self, target: object, cases: int, *flags: str) -> tuple[Any, Path]:
        return self.run("run", target, "--cases", int(cases * self.scale), "--log", "all", *flags)[:2]

    def race(
        self, floor: list[str], target: str, sizes: str, wgs: str, cases: int, *flags: str
    ) -> tuple[float, list[loops.Shape]]:
        """Prints foldfuzz's rate beside the floor's. Returns that rate and the shapes."""
        words = "--size", sizes, "--wg", wgs, *flags
        seconds = self.run("run", HERE / target, "--cases", int(cases * self.scale), *words)[0]["seconds"]
        # A seed and a count give the same cases again.
        logged, out = self.search(HERE / target, cases, *words)
        with open(out / "cases.csv", newline="") as file:
            passes = (row for row in csv.DictReader(file) if row["verdict"] == "pass")
            rows = [(row["size"], row["wg"], row.get("rows", "1"), row["input"]) for row in passes]
        shapes = [(int(size), int(wg), int(count)) for size, wg, count, _ in rows]
        distinct = len(set(rows))
        lines = "".join(f"{size} {wg} {count}\n" for size, wg, count in shapes)
        bare = len(rows) / float(subprocess.run(floor, input=lines, text=True, check=True, capture_output=True).stdout)
        rate = distinct / seconds
        print(f"size {sizes}, wg {wgs}", *flags, end=": ")
        print(f"{len(rows):,} cases in {seconds:.1f} s, {distinct / len(rows):.0%} distinct")
        print(f"  foldfuzz    {rate:10,.0f}/s\n  floor       {bare:10,.0f}/s   foldfuzz is {rate / bare:.0%} of it")
        print(f"  --log all   {distinct / logged['seconds']:10,.0f}/s")
        return rate, shapes

    def cuda_floor(self, kernel: str) -> list[str]:
        floor = self.scratch / "floor"
        if not floor.exists():
            subprocess.run(["nvcc", "-O2", "-std=c++17", "-arch=native", "-o", floor, HERE / "floor.cu"], check=True)
        return [str(floor), kernel]

    def fact(self, key: str) -> str:
        """What `foldfuzz devices` says of the device."""
        command = [self.foldfuzz, "devices", "--json", "--device", self.device]
        return str(json.loads(subprocess.run(command, check=True, capture_output=True).stdout)[0][key])


def compare(name: str, other: float, rate: float) -> None:
    print(f"  {name:11} {other:10,.0f}/s   foldfuzz is {rate / other:.1f} times it")


def cuda_search(bench: Bench) -> None:
    reduce = loops.cupy_reducer()
    for bits, cases in [(12, 2_000_000), (20, 1_500_000), (24, 1_500_000)]:
        rate, shapes = bench.race(bench.cuda_floor("tree"), "tree-cuda.toml", f"1..2^{bits}", "1..1024", cases)
        compare("CuPy loop", loops.loop_rate(reduce, shapes), rate)


def cuda_stream(bench: Bench) -> None:
    bench.race(bench.cuda_floor("stream"), "stream-cuda.toml", "2^30", "256", 20_000)


def cuda_rows(bench: Bench) -> None:
    floor, small = bench.cuda_floor("rows"), ("--axes", "most=1048576")
    for side, cases in [("1..2^10", 3_000_000), ("1..2^20", 200_000)]:
        rate, shapes = bench.race(floor, "rows-cuda.toml", side, "1..1024", cases, "--rows", side, *small)
        compare("torch loop", loops.torch_rate(shapes, "rows"), rate)
    bench.race(floor, "rows-cuda.toml", "2^16", "256", 1000, "--rows", "2^16", "--axes", "most=4294967296")


def cuda_pairs(bench: Bench) -> None:
    """Each case is two launches, and the floor has both."""
    for versus in ("run", "rows:1"):
        flags = ["--size", "1..2^10", "--rows", "1..2^10", "--wg", "1..1024", "--axes", f"most=1048576 versus={versus}"]
        summary, out = bench.search(HERE / "rows-cuda.toml", 500_000, *flags)
        with open(out / "cases.csv", newline="") as file:
            shapes = [(row["size"], row["wg"], row["rows"]) for row in csv.DictReader(file) if row["verdict"] == "pass"]
        lines = "".join(f"{n} {wg} {rows}\n{n} {wg} {rows if versus == 'run' else 1}\n" for n, wg, rows in shapes)
        floor = subprocess.run(bench.cuda_floor("rows"), input=lines, text=True, check=True, capture_output=True)
        rate, bare = len(shapes) / summary["seconds"], len(shapes) / float(floor.stdout)
        print(f"pairs, versus={versus}: {len(shapes):,} in {summary['seconds']:.1f} s")
        print(f"  foldfuzz    {rate:10,.0f}/s\n  floor       {bare:10,.0f}/s   foldfuzz is {rate / bare:.0%} of it")


def cuda_softmax(bench: Bench) -> None:
    for side, cases in [("1..2^10", 1_000_000), ("1..2^20", 200_000)]:
        rate, shapes = bench.race(
            bench.cuda_floor("softmax"), "softmax-cuda.toml", side, "1..1024", cases, "--rows", side
        )
        compare("torch loop", loops.torch_rate(shapes, "softmax"), rate)


def cuda_torch(bench: Bench) -> None:
    """PyTorch's start is left out of both rates. foldfuzz's is the time of a run of next to no cases."""
    start = bench.search(HERE / "torch-sum.toml", 4, "--size", "8", "--rows", "2")[0]["seconds"]
    summary, out = bench.search(HERE / "torch-sum.toml", 600_000, "--size", "1..2^16", "--rows", "1..2^16")
    with open(out / "cases.csv", newline="") as file:
        shapes = [(int(row["size"]), 0, int(row["rows"])) for row in csv.DictReader(file) if row["verdict"] == "pass"]
    rate, bare = len(shapes) / (summary["seconds"] - start), loops.bare_torch_rate(shapes)
    print(f"torch.sum over rows: {len(shapes):,} cases in {summary['seconds']:.1f} s, less {start:.1f} s to start")
    print(f"  foldfuzz    {rate:10,.0f}/s\n  bare calls  {bare:10,.0f}/s   foldfuzz is {rate / bare:.0%} of it")


def vulkan_rows(bench: Bench) -> None:
    floor, code = bench.scratch / "floor", bench.scratch / "rows.inc"
    subprocess.run(["glslc", "-mfmt=c", "-o", code, HERE / "rows.comp"], check=True)
    subprocess.run(
        ["cc", "-O2", "-I", bench.scratch, "-o", floor, HERE / "floor-vulkan.c", "-l:libvulkan.so.1"], check=True
    )
    command = [str(floor), bench.fact("name")]
    bench.race(command, "rows-vulkan.toml", "1..2^10", "32,64,128,256", 1_000_000, "--rows", "1..2^10")


def generated(bench: Bench) -> None:
    """Kernels tried a minute, beside building the same texts on as many cores with nothing checked."""
    cuda = "cuda" in bench.device
    command = ["run", "gen/cuda" if cuda else "gen/opencl", "--cases", int(2400 * bench.scale), "--log", "all"]
    summary, out, _ = bench.run(*command, "--no-shrink", status=None)
    with open(out / "cases.csv", newline="") as file:
        texts = list({row["kernel_text"]: None for row in csv.DictReader(file) if row["verdict"] == "pass"})
    rate = 60 * len(texts) / summary["seconds"]
    bare = 60 * loops.build_rate(texts, None if cuda else bench.fact("platform"), bench.scratch)
    print(f"generated kernels: {len(texts):,} in {summary['seconds']:.1f} s")
    print(f"  foldfuzz    {rate:10,.0f}/min\n  bare builds {bare:10,.0f}/min   foldfuzz is {rate / bare:.0%} of it")


def cuda_sweep(bench: Bench) -> None:
    sizes = sorted({2**bits + step for bits in range(7, 21) for step in (-1, 0, 1)})[1:-1]
    grid = ["--size", ",".join(map(str, sizes)), "--wg", "1..1024"]
    summary, _, seconds = bench.run(
        "sweep", "cuda/tree", *grid, "--type", "i32,u64,f32,f64", "--op", "sum,product,min,max"
    )
    print(f"sweep of {len(sizes)} sizes, 1024 group sizes, 4 types and 4 operators:")
    print(f"  {summary['cases']:,} cases in {seconds:.1f} s")


def simulator(bench: Bench) -> None:
    """The same tree, sizes and groups on sim:0 and under Oclgrind, each with all its checks."""
    flags = ["--size", "1..4096", "--wg", "32,64,128,256"]
    ours, _ = replace(bench, device="sim").search(HERE / "tree-cuda.toml", 30_000, *flags)
    theirs, _ = replace(bench, device="oclgrind").search(HERE / "tree-opencl.toml", 600, *flags, "--sanitize")
    rate = ours["cases"] / ours["seconds"]
    print(f"simulator: {ours['cases']:,} cases\n  foldfuzz    {rate:10,.0f}/s")
    compare("Oclgrind", theirs["cases"] / theirs["seconds"], rate)


def opencl_search(bench: Bench) -> None:
    floor, platform = str(bench.scratch / "floor"), bench.fact("platform")
    subprocess.run(["cc", "-O2", "-o", floor, HERE / "floor.c", "-l:libOpenCL.so.1"], check=True)
    command = [floor, (HERE / "tree.cl").read_text(), platform]
    rate, shapes = bench.race(command, "tree-opencl.toml", "1000", "250", 1_500_000)
    reduce = loops.pyopencl_reducer(platform)
    compare("pyopencl", loops.loop_rate(reduce, shapes), rate)
    compare("Hypothesis", loops.hypothesis_rate(reduce, shapes[0]), rate)


def opencl_verdict(bench: Bench) -> None:
    for flags in (["--no-shrink"], []):
        summary, _, seconds = bench.run("run", "faulty/opencl/halving", "--fail-fast", *flags, status=1)
        met = summary["findings"][0]["found_after_seconds"]
        print(f"halving tree, {'not shrunk' if flags else 'shrunk and explained'}:", end=" ")
        print(f"fails after {met:.1f} s; exits after {seconds:.1f} s")


def opencl_adapter(bench: Bench) -> None:
    """An adapter that only sums in NumPy shows the protocol's cost, with generating and judging."""

    def microseconds(target: object, cases: int) -> float:
        # The difference of two runs leaves out starting and building.
        short, long = (
            bench.search(target, n, "--size", "1000", "--type", "f32", "--op", "sum")[0] for n in (cases, 5 * cases)
        )
        return 1e6 * float(long["seconds"] - short["seconds"]) / int(long["cases"] - short["cases"])

    whole, own = microseconds("lib/pyopencl", 6000), microseconds(HERE / "numpy-sum.toml", 30_000)
    print(f"adapters at size 1000:\n  pyopencl    {whole:7.0f} us a case")
    print(f"  NumPy       {own:7.0f} us a case   the protocol is at most {own / whole:.0%} of a pyopencl case")


def campaign(bench: Bench) -> None:
    """A night beside a run of the same target, with default settings."""
    target, file = (
        HERE / ("rows-cuda.toml" if "cuda" in bench.device else "tree-opencl.toml"),
        bench.scratch / "night.toml",
    )
    file.write_text(f"targets = [{json.dumps(str(target))}]\ntime = '10s'\ndevices = [{json.dumps(bench.device)}]\n")
    summary, _, seconds = bench.run("run", target, "--time", "10s")
    cold, start = {"XDG_CACHE_HOME": str(bench.scratch / "cache"), "CUDA_CACHE_DISABLE": "1"}, time.perf_counter()
    subprocess.run(
        [bench.foldfuzz, "campaign", file, "--seed", "1"], check=True, capture_output=True, env=os.environ | cold
    )
    taken = time.perf_counter() - start
    night = json.loads(max(bench.scratch.glob("nights/*/summary.json")).read_text())
    print(
        f"a night of 10 s: {night['cases']:,} cases in {taken:.1f} s\n  foldfuzz    {night['cases'] / taken:10,.0f}/s"
    )
    compare("a run", summary["cases"] / seconds, night["cases"] / taken)


def in_python(name: str) -> Callable[[Bench], None]:
    """A part that calls the installed package, and needs PyTorch."""
    return lambda bench: getattr(importlib.import_module("functions"), name)(
        "cuda" if "cuda" in bench.device else "cpu"
    )


ANYWHERE = {"generated": generated, "campaign": campaign}
PYTHON = {name: in_python(name) for name in ("start", "check", "reference", "compare", "failure")}
CUDA = {
    "search": cuda_search,
    "stream": cuda_stream,
    "rows": cuda_rows,
    "pairs": cuda_pairs,
    "softmax": cuda_softmax,
    "torch": cuda_torch,
    "sweep": cuda_sweep,
    "triton": in_python("triton"),
    **ANYWHERE,
    **PYTHON,
}
OPENCL = {
    "search": opencl_search,
    "verdict": opencl_verdict,
    "adapter": opencl_adapter,
    "simulator": simulator,
    **ANYWHERE,
    **PYTHON,
}
VULKAN = {"rows": vulkan_rows}


def main(words: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"CUDA: {', '.join(CUDA)}. OpenCL: {', '.join(OPENCL)}. Default: all")
    parser.add_argument("--foldfuzz", default=str(HERE.parent / "target/release/foldfuzz"))
    parser.add_argument("--device", default="pocl", help="one device; `cuda` and `vulkan` have benchmarks of their own")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of cases")
    options = parser.parse_args(words)
    by_api: Mapping[str, Mapping[str, Callable[[Bench], None]]] = {"cuda": CUDA, "vulkan": VULKAN}
    parts = by_api.get(options.device.split(":")[0], OPENCL)
    if unknown := set(options.parts) - set(parts):
        parser.error(f"{options.device} has no part {min(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts or parts:
            parts[part](Bench(options.foldfuzz, options.device, options.scale, Path(scratch)))
            sys.stdout.flush()


if __name__ == "__main__":
    main(sys.argv[1:])
