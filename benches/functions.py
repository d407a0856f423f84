"""Times `check` and `compare` with default settings, beside bare calls and a plain loop on the same shapes."""

import json
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import foldfuzz
import numpy as np
import torch

Function = Callable[..., Any]
# The shapes of a case's inputs.
Shapes = list[list[int]]
# Cases, by the number of cases that each stands for.
Sample = dict[int, list[Shapes]]

# On a GPU it is the default, since opening the device takes a second.
SECONDS = {"cpu": 4, "cuda": 10}
SAMPLE = 2000
# From this many elements on, each case is timed. Past the second number, a part of it is.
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

    def search(self, function: Function, device: str, small: bool, **more: Any) -> foldfuzz.Report:
        more |= {"array": self.array, "device": device, "seed": 1, **self.keywords}
        if "inputs" in more:
            return foldfuzz.compare(function, self.reference, dims={"rows": SMALL, "n": SMALL} if small else {}, **more)
        more |= {"size": SMALL, "rows": SMALL} if small else {}
        return foldfuzz.check(function, shape="rows", **more)

    def shapes(self, device: str, small: bool, cases: int) -> tuple[int, Sample]:
        """The number of cases of a search, and a sample of them."""
        function = self.function
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder, "shapes")

            def logged(x: Any, *others: Any) -> Any:
                with log.open("a") as file:
                    print([list(it.shape) for it in (x, *others)], file=file)
                return function(x, *others)

            self.search(logged, device, small, cases=cases)
            shapes = sorted(map(json.loads, log.read_text().splitlines()), key=lambda it: np.prod(it[0]))
        few = [it for it in shapes if 0 < np.prod(it[0]) < LARGE]
        step = -(-len(few) // SAMPLE)
        sample = defaultdict(list, {step: few[step // 2 :: step]})
        for case in (it for it in shapes if np.prod(it[0]) >= LARGE):
            parts, longest = -(-int(np.prod(case[0])) // GIANT), max(case[0])
            sample[parts].append([[n // parts if n == longest else n for n in shape] for shape in case])
        return len(shapes), sample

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
        self.search(self.function, device, small, cases=1000 if small else 100)
        start = time.perf_counter()
        cases = self.search(self.function, device, small, time=SECONDS[device]).cases
        seconds = time.perf_counter() - start
        (count, sample), rate = self.shapes(device, small, min(cases, 20 * SAMPLE) if small else cases), cases / seconds
        # The libraries compile, and start their threads and their autograd, in the first pass.
        _, bare, loop = (
            count / sum(weight * timed(part, device) for weight, part in sample.items())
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
