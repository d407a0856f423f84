"""The usual test: `allclose` on normal noise at three round shapes. Exits with 0 if a function passes it."""

import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

SHAPES = [(4, 256), (32, 1024), (8, 4096)]
WG = 256

RIGHT: dict[str, Callable[[Any], Any]] = {
    "sum": lambda x: x.sum(1),
    "total": lambda x: x.sum(1),
    "mean": lambda x: x.mean(1),
    "var": lambda x: x.var(1),
    "maximum": lambda x: x.max(1),
    "absmax": lambda x: np.abs(x).max(1),
    "cumsum": lambda x: x.cumsum(1),
    "logsumexp": lambda x: np.log(np.exp(x).sum(1)),
    "softmax": lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True),
    "layer_norm": lambda x: (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5),
}


def launcher(source: Path, name: str) -> Callable[[Any], Any]:
    import pyopencl as cl

    pocl = next(it for it in cl.get_platforms() if "Portable" in it.name)
    queue = cl.CommandQueue(cl.Context(pocl.get_devices(cl.device_type.CPU)[:1]))
    kernel = getattr(cl.Program(queue.context, source.read_text()).build(), name)

    def launch(x: Any) -> Any:
        out = np.zeros_like(RIGHT[name](x))
        given, taken = (cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=it) for it in (x, out))
        kernel(queue, (len(x) * WG,), (WG,), given, taken, cl.LocalMemory(4 * WG), np.uint32(x.shape[1]))
        cl.enqueue_copy(queue, out, taken)
        return out

    return launch


if __name__ == "__main__":
    source, name = Path(sys.argv[1]), sys.argv[2]
    function = launcher(source, name) if source.suffix == ".cl" else runpy.run_path(str(source))[name]
    for shape in SHAPES:
        x = np.random.default_rng(1).standard_normal(shape, np.float32)
        np.testing.assert_allclose(
            function(x), RIGHT[name](x.astype(np.float64)), rtol=1e-3, atol=1e-3 / (1 + 999 * (name == "softmax"))
        )
