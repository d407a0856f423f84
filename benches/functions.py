"""Times `check` and `compare` with default settings, beside bare calls and a plain loop on the same shapes."""

import csv
import inspect
import math
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import foldfuzz
import numpy as np
import torch
from foldfuzz._command import run

Function = Callable[..., Any]
# The shapes of a case's inputs.
Shapes = list[list[int]]
# Cases, by the number of cases that each stands for.
Sample = dict[int, list[Shapes]]

# On a GPU it is the default, since opening the device takes a second.
SECONDS = {"cpu": 4, "cuda": 10}
SAMPLE = 2000
# Cases of this many elements are sampled apart. Past the second number, a part of each is timed.
LARGE, GIANT = 2**22, 2**27
SMALL = "1..256"


def numpy_softmax(x: Any) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def numpy_layer_norm(x: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


def numpy_sum(x: Any) -> Any:
    return x.sum(-1)


def torch_softmax(x: Any) -> Any:
    return torch.softmax(x, -1)


def torch_sum(x: Any) -> Any:
    return x.sum(-1)


def torch_rms_norm(x: Any, w: Any) -> Any:
    return torch.nn.functional.rms_norm(x, w.shape, w, 1e-6)


def plain_rms_norm(x: Any, w: Any) -> Any:
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * w


def finish(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def sides_of(row: dict[str, str]) -> tuple[int, int]:
    named = dict(it.split("=") for it in row["axes"].split())
    return int(named.get("dims.rows", row["rows"])), int(named.get("dims.n", row["size"]))


def sample_of(cases: list[Shapes]) -> Sample:
    def elements(case: Shapes) -> int:
        return math.prod(case[0])

    cases, sample = sorted(cases, key=elements), defaultdict[int, list[Shapes]](list)
    for low, high, most in ((1, LARGE, SAMPLE), (LARGE, GIANT, SAMPLE // 10)):
        some = [it for it in cases if low <= elements(it) < high]
        step = len(some) // most + 1
        sample[step] += some[step // 2 :: step]
    for case in (it for it in cases if elements(it) >= GIANT):
        parts, longest = -(-elements(case) // GIANT), max(case[0])
        sample[parts].append([[n // parts if n == longest else n for n in shape] for shape in case])
    return {weight: part for weight, part in sample.items() if part}


@dataclass
class Subject:
    function: Function
    # What a plain loop would call in f64.
    reference: Function
    # Those of `compare` if they have `inputs`, and else of `check`.
    keywords: dict[str, Any] = field(default_factory=dict)

    @property
    def array(self) -> str:
        return self.function.__name__.partition("_")[0]

    def search(self, device: str, small: bool, **more: Any) -> foldfuzz.Report:
        more |= {"array": self.array, "device": device, "seed": 1, **self.keywords}
        if "inputs" in more:
            dims = {"rows": SMALL, "n": SMALL} if small else {}
            return foldfuzz.compare(self.function, self.reference, dims=dims, **more)
        more |= {"size": SMALL, "rows": SMALL} if small else {}
        return foldfuzz.check(self.function, shape="rows", **more)

    def timed(self, device: str, small: bool) -> tuple[float, list[Shapes]]:
        """The seconds of a default search that logs its cases, and their shapes."""
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder, "cases.csv")

            def logged(words: list[str], flags: dict[str, Any], out: Path, server: dict[str, str]) -> Any:
                done = run(words, flags | {"log": "all"}, out, server)
                (out / log.name).rename(log)
                return done

            with mock.patch("foldfuzz._search.run", logged):
                start = time.perf_counter()
                self.search(device, small, time=SECONDS[device])
                seconds = time.perf_counter() - start
            with log.open(newline="") as file:
                sides = [sides_of(row) for row in csv.DictReader(file) if row["verdict"] == "pass"]
        further = len(inspect.signature(self.function).parameters) - 1
        return seconds, [[[rows, size], *[[size]] * further] for rows, size in sides]

    def inputs(self, shapes: Shapes, device: str, random: np.random.Generator) -> list[Any]:
        if self.array == "numpy":
            return [random.standard_normal(it, np.float32) for it in shapes]
        return [torch.randn(it, device=device, requires_grad="grad" in self.keywords) for it in shapes]

    def results(self, function: Function, inputs: Sequence[Any], upstream: Any = None) -> list[Any]:
        out = function(*inputs)
        return [out, *torch.autograd.grad(out, inputs, upstream.to(out.dtype))] if "grad" in self.keywords else [out]

    def loop_seconds(self, sample: Sequence[Shapes], device: str) -> float:
        """Makes inputs, calls both sides and compares them with `allclose`."""
        random, library = np.random.default_rng(0), np if self.array == "numpy" else torch
        start = time.perf_counter()
        for shapes in sample:
            inputs = self.inputs(shapes, device, random)
            upstream = torch.randn_like(inputs[0]) if "grad" in self.keywords else None
            wide = [it.astype("float64") if library is np else it.double() for it in inputs]
            rights = self.results(self.reference, wide, upstream)
            for got, right in zip(self.results(self.function, inputs, upstream), rights, strict=True):
                assert library.allclose(got, right if library is np else right.float(), 1e-2, 1)
        return time.perf_counter() - start

    def bare_seconds(self, sample: Sequence[Shapes], device: str) -> float:
        """Calls the function on inputs that are there already, and checks nothing."""
        (flat,) = self.inputs([[max(int(np.prod(it[0])) for it in sample)]], device, np.random.default_rng(0))
        cases = [[flat[: np.prod(shape)].reshape(shape) for shape in shapes] for shapes in sample]
        finish(device)
        start = time.perf_counter()
        for inputs in cases:
            self.results(self.function, inputs, inputs[0])
        finish(device)
        return time.perf_counter() - start

    def race(self, device: str, small: bool) -> None:
        self.search(device, small, cases=100)
        seconds, shapes = self.timed(device, small)
        cases, sample, rate = len(shapes), sample_of(shapes), len(shapes) / seconds
        # The libraries compile, and start their threads and their autograd, in the first pass.
        _, bare, loop = (
            cases / sum(weight * timed(part, device) for weight, part in sample.items())
            for timed in (self.bare_seconds, self.bare_seconds, self.loop_seconds)
        )
        print(f"{self.function.__name__}, {'up to 256 x 256' if small else 'any shape'}:", end=" ")
        print(f"{cases:,} cases in {seconds:.1f} s for a time of {SECONDS[device]}")
        print(f"  foldfuzz    {rate:10,.0f}/s\n  bare calls  {bare:10,.0f}/s   foldfuzz is {rate / bare:.0%} of it")
        print(f"  plain loop  {loop:10,.0f}/s   foldfuzz is {rate / loop:.2f} times it", flush=True)


def race_all(subjects: Iterable[Subject], device: str) -> None:
    for subject in subjects:
        for small in (True, False) if device == "cpu" or subject.array != "numpy" else ():
            subject.race(device, small)


def check(device: str) -> None:
    pairs = {numpy_softmax: "softmax", numpy_sum: "sum", torch_softmax: "softmax", torch_sum: "sum"}
    race_all((Subject(it, it, {"op": op}) for it, op in pairs.items()), device)


def reference(device: str) -> None:
    pairs = {numpy_softmax: numpy_softmax, numpy_layer_norm: numpy_layer_norm, torch_softmax: numpy_softmax}
    race_all((Subject(it, it, {"reference": line}) for it, line in pairs.items()), device)


def compare(device: str) -> None:
    plain = Subject(numpy_softmax, numpy_softmax, {"inputs": {"x": "T[rows, n]"}})
    norm = Subject(torch_rms_norm, plain_rms_norm, {"inputs": {"x": "T[rows, n]", "w": "T[n]"}, "grad": True})
    race_all([plain, norm], device)


def triton(device: str) -> None:
    """Two published kernels, within what their wrappers take. Each is checked twice, since a first check compiles."""
    from conch.ops.normalization.rms_norm import rms_norm
    from liger_kernel.ops.layer_norm import layer_norm_forward

    def torch_conch(x: Any, weight: Any) -> Any:
        return rms_norm(x, weight, 1e-6)

    def torch_liger(x: Any, weight: Any, bias: Any) -> Any:
        return layer_norm_forward(x, weight, bias, 1e-6)[0]

    def plain_layer_norm(x: Any, weight: Any, bias: Any) -> Any:
        return torch.nn.functional.layer_norm(x, weight.shape, weight, bias, 1e-6)

    takes = {"eps": 1e-6, "views": ["contiguous"], "require": "size >= 1 and size <= 2^15 and rows * size < 2^31"}
    for subject in (
        Subject(torch_conch, plain_rms_norm, {"op": "rms_norm", **takes}),
        Subject(torch_liger, plain_layer_norm, {"op": "layer_norm", **takes}),
    ):
        seconds, shapes = subject.timed(device, False)
        print(f"{subject.function.__name__}, the first time: {len(shapes):,} cases in {seconds:.1f} s")
        subject.race(device, False)


def start(device: str) -> None:
    seconds = []
    for seed in range(21):
        began = time.perf_counter()
        foldfuzz.check(torch_softmax, op="softmax", shape="rows", array="torch", device=device, cases=200, seed=seed)
        seconds.append(time.perf_counter() - began)
    print(f"checks of 200 cases: the first takes {seconds[0]:.1f} s, and the next 20 take {sum(seconds[1:]):.1f} s")


def failure(device: str) -> None:
    for call in (0.0, 0.3):

        def lossy(x: Any, call: float = call) -> Any:
            time.sleep(call)
            return x[:, :100].sum(1)

        ends, reports = [], []
        for seed in range(3):
            began = time.perf_counter()
            try:
                foldfuzz.check(lossy, op="sum", shape="rows", array="torch", device=device, time=2, seed=seed)
            except foldfuzz.Finding as finding:
                ends.append(time.perf_counter() - began)
                reports.append(ends[-1] - finding.findings[0]["found_after_seconds"])
        print(f"a wrong function of {call} s a call, with a time of 2: {len(ends)} of 3 checks fail,", end=" ")
        print(f"within {max(ends):.1f} s; typically {statistics.median(reports):.1f} s from failure to report")
