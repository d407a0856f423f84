"""What a user would write in place of foldfuzz: a loop that makes, copies, runs and checks each case."""

import itertools
import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
SECONDS = 4.0

# A size, a group size and a count of rows.
Shape = tuple[int, int, int]
Reducer = Callable[[Any, int], float]


def cupy_reducer() -> Reducer:
    import cupy

    kernel = cupy.RawKernel((HERE / "tree.cu").read_text(), "tree")

    def reduce(data: Any, wg: int) -> float:
        out = cupy.empty(-(-data.size // wg), np.float32)
        kernel((out.size,), (wg,), (cupy.asarray(data), out, np.uint32(data.size)), shared_mem=4 * wg)
        return float(out.get().sum(dtype=np.float64))

    return reduce


def pyopencl_reducer(platform: str) -> Reducer:
    import pyopencl as cl

    context = cl.Context(next(found for found in cl.get_platforms() if found.name == platform).get_devices()[:1])
    queue = cl.CommandQueue(context)
    kernel = cl.Program(context, (HERE / "tree.cl").read_text()).build(["-DT=float"]).tree

    def reduce(data: Any, wg: int) -> float:
        out = np.empty(-(-data.size // wg), np.float32)
        given = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=data)
        taken = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, out.nbytes)
        kernel(queue, (out.size * wg,), (wg,), given, taken, cl.LocalMemory(4 * wg), np.uint32(data.size))
        cl.enqueue_copy(queue, out, taken)
        return float(out.sum(dtype=np.float64))

    return reduce


def total(data: Any) -> Any:
    return data.sum()


def check(reduce: Reducer, data: Any, wg: int) -> None:
    assert np.isclose(reduce(data, wg), data.sum(dtype=np.float64), rtol=1e-4, atol=1e-3)


def rate(run: Callable[[Shape], None], shapes: Sequence[Shape]) -> float:
    """Cases a second over shapes spread evenly through the list."""
    run(shapes[0])
    order = np.random.default_rng(0).permutation(len(shapes))
    start, count = time.perf_counter(), 0
    for index in itertools.cycle(order):
        run(shapes[index])
        count += 1
        if time.perf_counter() - start > SECONDS:
            break
    return count / (time.perf_counter() - start)


def loop_rate(reduce: Reducer, shapes: Sequence[Shape]) -> float:
    """The rate of a loop that makes and checks each input with NumPy."""
    rng = np.random.default_rng(0)
    return rate(lambda shape: check(reduce, rng.random(shape[0], np.float32), shape[1]), shapes)


def torch_rate(shapes: Sequence[Shape], name: str) -> float:
    """The rate of a loop that makes and checks rows with PyTorch, all on the GPU."""
    import cupy
    import torch

    kernel = cupy.RawKernel((HERE / "tree.cu").read_text(), name)

    def run(shape: Shape) -> None:
        size, wg, rows = shape
        data = torch.randn(rows, size, device="cuda")
        right = data.sum(1) if name == "rows" else data.softmax(1)
        out = torch.empty_like(right)
        kernel((rows,), (wg,), (data.data_ptr(), out.data_ptr(), np.uint32(size)), shared_mem=4 * wg)
        assert torch.allclose(out, right, rtol=1e-3, atol=0.1)

    return rate(run, shapes)


def bare_torch_rate(shapes: Sequence[Shape]) -> float:
    """The rate of `torch.sum` on inputs that are there already, with nothing checked."""
    import torch

    data = torch.ones(max(size * rows for size, _, rows in shapes), device="cuda")
    inputs = [data[: size * rows].view(rows, size) for size, _, rows in shapes]
    torch.sum(inputs[0], 1).cpu()
    start = time.perf_counter()
    for x in inputs:
        torch.sum(x, 1)
    torch.cuda.synchronize()
    return len(inputs) / (time.perf_counter() - start)


def hypothesis_rate(reduce: Reducer, shape: Shape) -> float:
    """Cases a second when Hypothesis draws the input for one shape."""
    from hypothesis import HealthCheck, given, settings, strategies
    from hypothesis.extra.numpy import arrays

    count = 0

    @settings(max_examples=500, deadline=None, database=None, derandomize=True, suppress_health_check=list(HealthCheck))
    @given(arrays(np.float32, shape[0], elements=strategies.floats(0, 1, width=32)))
    def test(data: Any) -> None:
        nonlocal count
        count += 1
        check(reduce, data, shape[1])

    start = time.perf_counter()
    test()
    return count / (time.perf_counter() - start)


def build_all(texts: Sequence[str], platform: str | None, cache: str) -> float:
    """The seconds that it takes to build these texts with a cold cache, through OpenCL or else NVRTC."""
    os.environ.update(XDG_CACHE_HOME=cache, CUPY_CACHE_DIR=cache, CUDA_CACHE_DISABLE="1", PYOPENCL_NO_CACHE="1")
    if platform is None:
        import cupy

        start = time.perf_counter()
        for text in texts:
            cupy.RawKernel(text, "k").compile()
        return time.perf_counter() - start
    import pyopencl

    context = pyopencl.Context(next(it for it in pyopencl.get_platforms() if it.name == platform).get_devices()[:1])
    start = time.perf_counter()
    for text in texts:
        modern = "sub_group_" in text or "work_group_" in text
        pyopencl.Program(context, text).build("-cl-std=CL3.0" * modern)
    return time.perf_counter() - start


def build_rate(texts: Sequence[str], platform: str | None, scratch: Path) -> float:
    """Builds a second, with a process on each core."""
    cores = len(os.sched_getaffinity(0))
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        shares = [(texts[core::cores], platform, str(scratch / "bare")) for core in range(cores)]
        return len(texts) / max(pool.starmap(build_all, shares))
