#!/usr/bin/env python3
"""Counts the seeded faults of fused operators that `allclose` finds on normal noise in three round shapes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
import tomllib

FAULTS = Path(__file__).resolve().parent.parent / "kernels/faulty"
SHAPES = [(4, 256), (32, 1024), (8, 4096)]
WG, EPS = 256, 1e-5
# Relative and absolute.
TOLERANCES = {"f32": (1e-4, 1e-5), "bf16": (1.6e-2, 1e-2)}


def logsumexp(x: Any) -> Any:
    return np.log(np.exp(x).sum(1))


def normalised(x: Any) -> Any:
    return x / np.sqrt((x * x).mean(1, keepdims=True) + EPS)


RIGHT: dict[str, Callable[[Any, dict[str, Any]], Any]] = {
    "mean": lambda x, _: x.mean(1),
    "norm": lambda x, _: np.linalg.norm(x, axis=1),
    "var": lambda x, _: x.var(1),
    "sample_var": lambda x, _: x.var(1, ddof=1),
    "logsumexp": lambda x, _: logsumexp(x),
    "softmax": lambda x, _: np.exp(x - logsumexp(x)[:, None]),
    "rms_norm": lambda x, given: normalised(x) * given["weight"],
    "layer_norm": lambda x, given: normalised(x - x.mean(1, keepdims=True)) * given["weight"] + given["bias"],
    "sum": lambda x, _: x.sum(1),
    "log_softmax": lambda x, _: x - logsumexp(x)[:, None],
    "logcumsumexp": lambda x, _: np.logaddexp.accumulate(x, 1),
    "tempered_softmax": lambda x, _: np.exp(x / 0.7 - logsumexp(x / 0.7)[:, None]),
    "absmax_scale": lambda x, _: x * 127 / np.abs(x).max(1, keepdims=True),
    "millionths": lambda x, _: x * 1e-6,
    "loss": lambda x, given: logsumexp(x) - x[np.arange(len(x)), given["label:u32"]],
}


def is_found(queue: Any, target: dict[str, Any], rows: int, size: int) -> bool:
    rng, (name,) = np.random.default_rng(1), target["types"]
    narrow = name == "bf16"

    def noise(*shape: int) -> Any:
        values = rng.standard_normal(shape, np.float32)
        return (values.view(np.uint32) >> 16 << 16).view(np.float32) if narrow else values

    def send(values: Any) -> Any:
        cells = (values.view(np.uint32) >> 16).astype(np.uint16) if narrow else values
        return cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=cells)

    given = {"in": noise(rows, size), "weight": noise(size), "bias": noise(size), "rstd=out[rows]": noise(rows)}
    given["label:u32"] = rng.integers(size, size=rows, dtype=np.uint32)
    if "weight" not in target["args"]:
        given |= {"weight": np.float32(1), "bias": np.float32(0)}
    right = RIGHT[target["ops"][0] if "ops" in target else target["reference"].split(":")[1]](
        given["in"].astype(np.float64), given
    )
    out = np.zeros(right.shape, np.uint16 if narrow else np.float32)
    taken = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, out.nbytes)
    others = {"size:u64": np.uint64(size), "eps:f32": np.float32(EPS), "local[wg]": cl.LocalMemory(4 * WG)}
    others |= {"temperature=0.7:f32": np.float32(0.7), "local:f32[wg]": others["local[wg]"]}
    args = [send(given[word]) if word in given else others.get(word, taken) for word in target["args"]]
    source = FAULTS / "opencl" / target["source"]
    options = [f"-I{source.parent}", f"-DT={'ushort' if narrow else 'float'}", f"-DTYPE_{name}"]
    cl.Program(queue.context, source.read_text()).build(options).fused(queue, (rows * WG,), (WG,), *args)
    cl.enqueue_copy(queue, out, taken)
    return not np.allclose((out.astype(np.uint32) << 16).view(np.float32) if narrow else out, right, *TOLERANCES[name])


def main() -> None:
    queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    targets = {path.stem: tomllib.loads(path.read_text()) for path in sorted(FAULTS.glob("opencl/*.toml"))}
    fused = {name: target for name, target in targets.items() if target["source"].startswith("../fused/")}
    found = [name for name, target in fused.items() if any(is_found(queue, target, *shape) for shape in SHAPES)]
    print(f"allclose finds {len(found)} of {len(fused)}:", *found)


if __name__ == "__main__":
    main()
