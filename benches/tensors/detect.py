#!/usr/bin/env python3
"""Runs a default `compare` on each fault of faults.py and on its twin, beside `allclose` at three round shapes."""

import argparse
import functools
import re
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any

import foldfuzz
import torch
from faults import FAULTS, Fault

# The length of an input's last dimension, and that of the others.
SHAPES = [(256, 16), (1024, 32), (4096, 256)]
TOLERANCE = 1e-2
TYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def noise(fault: Fault, last: int, other: int) -> Iterator[torch.Tensor]:
    """The inputs that a test written by hand would draw."""
    parsed = [re.split(r"\[|\]", it) for it in fault.keywords["inputs"].values()]
    longest = parsed[0][1].split(", ")[-1]
    for kind, dims, _ in parsed:
        shape = [last if name == longest else other for name in dims.split(", ")]
        name = fault.keywords.get("types", ["f32"])[0] if kind == "T" else kind
        yield torch.randn(shape).to(TYPES[name]) if name in TYPES else torch.randint(last, shape)


def results(function: Any, fault: Fault, shape: tuple[int, int]) -> list[torch.Tensor]:
    torch.manual_seed(0)
    grad = fault.keywords.get("grad", False)
    inputs = [it.requires_grad_(grad) for it in noise(fault, *shape)]
    is_numpy = "Tensor" not in str(fault.reference.__annotations__)
    given = function(*(it.numpy() if is_numpy else it for it in inputs))
    outputs = [torch.as_tensor(it) for it in (given if isinstance(given, tuple) else [given])]
    gradients = torch.autograd.grad(outputs, inputs, [torch.randn_like(it) for it in outputs]) if grad else ()
    return [it.double() for it in (*outputs, *gradients)]


def allclose_fails(fault: Fault, switched_on: bool) -> bool:
    function = functools.partial(fault.function, fault=switched_on)
    return any(
        not torch.allclose(got, right, TOLERANCE, TOLERANCE)
        for shape in SHAPES
        for got, right in zip(results(function, fault, shape), results(fault.reference, fault, shape), strict=True)
    )


def verdict(fault: Fault, switched_on: bool, seed: int) -> str | None:
    """What a default `compare` finds, if anything."""
    function = functools.partial(fault.function, fault=switched_on)
    try:
        foldfuzz.compare(function, fault.reference, **fault.keywords, seed=seed)
    except foldfuzz.Finding as finding:
        return str(finding)
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"some of: {', '.join(FAULTS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    options = parser.parse_args()
    problems = 0
    for name in options.only or FAULTS:
        fault, seconds, explained = FAULTS[name], [], 0
        for seed in options.seeds:
            start = time.perf_counter()
            found = verdict(fault, True, seed)
            seconds.append(time.perf_counter() - start)
            if fault.says in (found or ""):
                explained += 1
            else:
                print(f"{name}, seed {seed}: {found or 'not found'}")
        accusation = verdict(fault, False, options.seeds[0])
        problems += len(options.seeds) - explained + (accusation is not None)
        by_hand = (
            "fails the twin"
            if allclose_fails(fault, False)
            else "finds it"
            if allclose_fails(fault, True)
            else "misses it"
        )
        print(f"{name:16} found and explained {explained} of {len(seconds)} times, typically in", end=" ")
        print(f"{statistics.median(seconds):.1f} s; its twin {accusation or 'passes'}; allclose {by_hand}", flush=True)
    return int(problems > 0)


if __name__ == "__main__":
    sys.exit(main())
