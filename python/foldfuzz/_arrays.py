"""Gives a function its input as one library's arrays, and stores what it returns."""

from __future__ import annotations

import importlib
import inspect
import itertools
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy

from ._cases import DTYPES, Case
from ._results import cells_of, check_count

# The poisoned elements after each column of a transposed input whose rows were padded.
TRANSPOSED_GAP = 3


class Arrays:
    """NumPy's arrays. `flat` is always a one-dimensional array of this library."""

    device = "none"
    # Whether it can work on foldfuzz's own memory, as protocol 2 needs.
    batches = True
    module: Any = numpy

    def send(self, host: Any, type_name: str) -> Any:
        """A flat array of the host's cells, on the device if there is one."""
        if type_name == "bf16":
            raise NotImplementedError("only PyTorch and JAX have bf16")
        return host

    def fetch(self, host: Any, sent: Any, guard: slice) -> None:
        """Brings back a guard, so that a write outside the input is seen."""

    def typed(self, memory: Any, type_name: str) -> Any:
        """All of a memory, which is the host's or has `__cuda_array_interface__`, as a flat array."""
        return self.send(numpy.frombuffer(memory, DTYPES[type_name]), type_name)

    def window(self, flat: Any, first: int, case: Case) -> Any:
        """The elements as an array of one, two or three dimensions, without their padding."""
        flat = flat[first : first + case.extent()]
        if case.shape in ("whole", "segments"):
            return flat if case.step == 1 else flat[:: case.step]
        rows = flat.reshape(case.rows, case.pitch)[:, : case.size * case.step]
        if case.shape == "rows":
            return rows[:, :: case.step]
        return rows.reshape(case.rows, case.size, case.step)[:, :, : case.inner]

    def empty(self, shape: tuple[int, ...], like: Any) -> Any:
        return self.module.empty(shape, like.dtype)

    def view(self, flat: Any, first: int, case: Case) -> Any:
        x = self.window(flat, first, case)
        if case.view == "broadcast" and case.rows:
            return self.module.broadcast_to(x[:1], x.shape)
        if case.view != "transposed":
            return x
        flipped, end = x.swapaxes(0, -1), first + case.extent()
        gap = TRANSPOSED_GAP if case.pitch > case.size * case.step and end < len(flat) else 0
        cells = self.empty((*flipped.shape[:-1], case.rows + gap), x)
        if gap:
            cells[...] = flat[end]
        cells[..., : case.rows] = flipped
        return cells[..., : case.rows].swapaxes(0, -1)

    def given(self, array: Any, type_name: str) -> Any:
        """An input as the function gets it."""
        return array

    def store(self, result: Any, flats: Any, first: int, case: Case) -> None:
        """Leaves the results in `flats[case.result]`, by the time that `finish` returns."""
        out = flats["u16" if case.result == "bf16" else case.result]
        out[first : first + case.results] = self.module.asarray(cells_of(result, case.result, case.results))

    def finish(self) -> None:
        """Waits for the device, and raises what went wrong there."""

    def release(self) -> None:
        """Gives back the memory that the library keeps in a pool."""


class CuPyArrays(Arrays):
    device = "cuda"

    def __init__(self) -> None:
        self.module = importlib.import_module("cupy")
        if "FOLDFUZZ_SANITIZE" in os.environ:
            self.module.cuda.set_allocator(None)

    def send(self, host: Any, type_name: str) -> Any:
        return self.module.asarray(super().send(host, type_name))

    def fetch(self, host: Any, sent: Any, guard: slice) -> None:
        host[guard] = sent[guard].get()

    def typed(self, memory: Any, type_name: str) -> Any:
        return super().send(self.module.asarray(memory), type_name).view(DTYPES[type_name])

    def store(self, result: Any, flats: Any, first: int, case: Case) -> None:
        if not isinstance(result, self.module.ndarray) or case.result == "bf16":
            return super().store(result, flats, first, case)
        check_count(result.size, case.results)
        flats[case.result][first : first + case.results] = result.ravel()

    def finish(self) -> None:
        self.module.cuda.runtime.deviceSynchronize()

    def release(self) -> None:
        self.module.get_default_memory_pool().free_all_blocks()


class TorchArrays(Arrays):
    def __init__(self, device: str) -> None:
        self.module = torch = importlib.import_module("torch")
        self.device = device or ("cuda" if torch.cuda.is_available() else "none")
        # For each flat array, the results that are still to be copied there: their place, their count and their tensor.
        self.waiting: dict[Any, list[tuple[int, int, Any]]] = {}

    def dtype(self, type_name: str) -> Any:
        return getattr(self.module, "bfloat16" if type_name == "bf16" else DTYPES[type_name])

    def send(self, host: Any, type_name: str) -> Any:
        tensor = self.module.from_numpy(host.view("int16") if type_name == "bf16" else host).view(self.dtype(type_name))
        return tensor.cuda() if self.device == "cuda" else tensor

    def fetch(self, host: Any, sent: Any, guard: slice) -> None:
        if sent.is_cuda:
            host[guard].view("uint8")[:] = sent[guard].view(self.module.uint8).cpu().numpy()

    def typed(self, memory: Any, type_name: str) -> Any:
        if self.device != "cuda":
            return super().typed(memory, type_name)
        return self.module.as_tensor(memory, device="cuda").view(self.dtype(type_name))

    def window(self, flat: Any, first: int, case: Case) -> Any:
        return flat.as_strided(*case.layout(), first)

    def empty(self, shape: tuple[int, ...], like: Any) -> Any:
        return like.new_empty(shape)

    def store(self, result: Any, flats: Any, first: int, case: Case) -> None:
        flat = flats[case.result]
        if not isinstance(result, self.module.Tensor):
            result = self.send(cells_of(result, case.result, case.results), case.result)
        check_count(result.numel(), case.results)
        # One kernel can copy many results, but only a tensor that nobody else holds is sure to last.
        lasts = result._base is None and result.is_cuda and sys.getrefcount(result) <= 2
        if result.requires_grad or result.dim() != 1:
            result = result.detach().reshape(-1)
        if lasts and result.dtype is flat.dtype and case.results <= 1 << 16:
            self.waiting.setdefault(flat, []).append((first, case.results, result))
        else:
            flat[first : first + case.results].copy_(result)

    def finish(self) -> None:
        waiting, self.waiting = self.waiting, {}
        for flat, results in waiting.items():
            ends = [0, *(end for first, count, _ in results for end in (first, first + count)), len(flat)]
            parts = flat.unsafe_split_with_sizes([end - start for start, end in itertools.pairwise(ends)])
            self.module._foreach_copy_(parts[1::2], [result[2] for result in results])
        if self.device == "cuda":
            self.module.cuda.synchronize()

    def release(self) -> None:
        if self.device == "cuda":
            self.module.cuda.empty_cache()


class JaxArrays(Arrays):
    """JAX has no views, so it gets a copy of what NumPy sees, on its own default device."""

    def __init__(self) -> None:
        self.jax = importlib.import_module("jax")

    def send(self, host: Any, type_name: str) -> Any:
        return host.view(self.jax.numpy.bfloat16) if type_name == "bf16" else host

    def given(self, array: Any, type_name: str) -> Any:
        if type_name.endswith("64") != self.jax.config.jax_enable_x64:
            self.jax.config.update("jax_enable_x64", type_name.endswith("64"))
        return self.jax.device_put(array.copy())


class PyOpenClArrays(Arrays):
    device = "opencl"
    batches = False

    def __init__(self) -> None:
        self.cl = importlib.import_module("pyopencl")
        self.array = importlib.import_module("pyopencl.array")
        self.queue: Any = None

    def open(self) -> Any:
        wanted = os.environ.get("FOLDFUZZ_DEVICE", "")
        ordinal = os.environ.get("FOLDFUZZ_ORDINAL")
        found = [
            (str(number) != ordinal, device)
            for platform in self.cl.get_platforms()
            if wanted.startswith(platform.name.strip())
            for number, device in enumerate(platform.get_devices())
            if wanted.endswith(device.name.strip())
        ]
        if not found:
            raise NotImplementedError("pyopencl does not see the device")
        return self.cl.CommandQueue(self.cl.Context([min(found, key=lambda pair: pair[0])[1]]))

    def send(self, host: Any, type_name: str) -> Any:
        self.queue = self.queue or self.open()
        return self.array.to_device(self.queue, super().send(host, type_name))

    def fetch(self, host: Any, sent: Any, guard: slice) -> None:
        host[guard] = sent[guard].get()


def arrays_of(name: str, device: str) -> Arrays:
    kinds = {"numpy": Arrays, "cupy": CuPyArrays, "jax": JaxArrays, "pyopencl": PyOpenClArrays}
    return TorchArrays(device) if name == "torch" else kinds[name]()


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # A function that is written in C may not tell.
        return [inspect.Parameter("x", inspect.Parameter.POSITIONAL_ONLY)]


def guess_array(function: Callable[..., Any]) -> str:
    """Reads the first parameter's annotation, or else the libraries that the function or its file uses."""
    first = next(iter(parameters_of(function)), None)
    hint = str(first.annotation).lower() if first else ""
    marks = {
        "cupy": "cupy", "cp.": "cupy", "tensor": "torch", "pyopencl": "pyopencl", "jax": "jax", "jnp.": "jax",
        "ndarray": "numpy",
    }  # fmt: skip
    for mark, array in marks.items():
        if mark in hint:
            return array
    inner = inspect.unwrap(getattr(function, "func", function))
    scope = getattr(inner, "__globals__", {})
    owners = [getattr(it, "__module__", None) or "" for it in (function, inner, *type(inner).__mro__)]
    used = [scope.get(name) for name in getattr(getattr(inner, "__code__", None), "co_names", ())]
    libraries = {"torch": "torch", "triton": "torch", "cupy": "cupy", "jax": "jax", "jaxlib": "jax"}
    for names in (owners, *([it.__name__ for it in some if inspect.ismodule(it)] for some in (used, scope.values()))):
        found = {name.split(".")[0] for name in names}
        if array := next((array for library, array in libraries.items() if library in found), ""):
            return array
    return "numpy"
