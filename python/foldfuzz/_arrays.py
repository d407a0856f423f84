"""Gives a function its input as one library's arrays, and stores what it returns."""

from __future__ import annotations

import importlib
import math
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy

from ._cases import DTYPES, NARROW_FLOATS, TYPE_NAMES, Case
from ._results import FLOATS, WrongResultError, cells_of, check_range, check_shape, dtype_name, only_rounds

# The poisoned elements after each column of a transposed input whose rows were padded.
TRANSPOSED_GAP = 3


def dense_strides(shape: Sequence[int]) -> list[int]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * (shape[axis] or 1)
    return strides


class Arrays:
    """NumPy's arrays. `flat` is always a one-dimensional array of this library."""

    # The kind of device that foldfuzz is to open.
    device = "none"
    # Whether the arrays are on an accelerator that foldfuzz cannot open, such as one of AMD's.
    foreign = False
    # Whether it can work on foldfuzz's own memory, as protocol 2 needs.
    batches = True
    module: Any = numpy

    def use_foreign_device(self) -> None:
        self.device, self.foreign, self.batches = "none", True, False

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

    def broadcast(self, flat: Any, first: int, case: Case) -> Any:
        x = self.window(flat, first, case)
        return self.module.broadcast_to(x[:1], x.shape)

    def transposed(self, x: Any, gap: int, flat: Any, poison: int) -> Any:
        """A copy whose first and last axes have changed places in memory, with `flat[poison]` in the gaps."""
        flipped = x.swapaxes(0, -1)
        cells = self.module.empty((*flipped.shape[:-1], len(x) + gap), x.dtype)
        if gap:
            cells[...] = flat[poison]
        cells[..., : len(x)] = flipped
        return cells[..., : len(x)].swapaxes(0, -1)

    def view(self, flat: Any, first: int, case: Case) -> Any:
        if case.view == "broadcast" and case.rows:
            return self.broadcast(flat, first, case)
        x = self.window(flat, first, case)
        if case.view != "transposed":
            return x
        end = first + case.extent()
        return self.transposed(
            x, TRANSPOSED_GAP * (case.pitch > case.size * case.step and end < flat.shape[0]), flat, end
        )

    def given(self, array: Any, type_name: str) -> Any:
        """An input as the function gets it."""
        return array

    def store(self, result: Any, flats: Any, first: int, case: Case) -> None:
        """Copies the results to `flats[case.result]` at once, since the function may use their buffer again."""
        out = flats["u16" if case.result == "bf16" else case.result]
        out[first : first + case.results] = cells_of(result, case)

    def finish(self) -> None:
        """Waits for the device, and raises what went wrong there."""

    def wrong_results(self) -> Iterator[tuple[Case, WrongResultError]]:
        """After `finish`, the cases whose results have turned out not to fit their type."""
        return iter(())

    def held_bytes(self) -> int:
        """What the process's arrays take on an accelerator."""
        return 0

    def release(self) -> None:
        """Gives back the memory that the library keeps in a pool."""


class DeviceArrays(Arrays):
    """Arrays whose results are stored without waiting for the device."""

    def __init__(self, name: str) -> None:
        self.module = importlib.import_module(name)
        # Integer results of another type than the case's: the case, that type, and their extremes on the device.
        self.unread: list[tuple[Case, str, Any]] = []

    def is_on_device(self, result: Any) -> bool:
        raise NotImplementedError

    def extremes(self, result: Any) -> Any:
        return result.min(), result.max()

    def store(self, result: Any, flats: Any, first: int, case: Case) -> None:
        returned = TYPE_NAMES.get(dtype_name(result)) if self.is_on_device(result) else None
        if case.result in FLOATS:
            copies = returned == case.result or returned is not None and (returned not in FLOATS or only_rounds(case))
        else:
            # PyTorch has no extremes of the wider unsigned types.
            copies = returned in (case.result, "u8", "i8", "i16", "i32", "i64")
        if not copies or returned is None:
            self.copy(self.send(cells_of(result, case), case.result), flats[case.result], first, case)
            return
        check_shape(tuple(result.shape), case)
        self.copy(result, flats[case.result], first, case)
        if returned != case.result and case.result not in FLOATS and case.results:
            self.unread.append((case, returned, self.extremes(result)))

    def copy(self, result: Any, flat: Any, first: int, case: Case) -> None:
        flat[first : first + case.results] = result.ravel()

    def wrong_results(self) -> Iterator[tuple[Case, WrongResultError]]:
        unread, self.unread = self.unread, []
        extremes = self.module.stack([end for *_, ends in unread for end in ends]).tolist() if unread else []
        for (case, returned, _), least, most in zip(unread, extremes[::2], extremes[1::2], strict=True):
            try:
                check_range(least, most, returned, case)
            except WrongResultError as error:
                yield case, error


class CuPyArrays(DeviceArrays):
    device = "cuda"

    def __init__(self) -> None:
        super().__init__("cupy")
        if self.module.cuda.runtime.is_hip:
            self.use_foreign_device()
        if "FOLDFUZZ_SANITIZE" in os.environ:
            self.module.cuda.set_allocator(None)

    def send(self, host: Any, type_name: str) -> Any:
        return self.module.asarray(super().send(host, type_name))

    def fetch(self, host: Any, sent: Any, guard: slice) -> None:
        host[guard] = sent[guard].get()

    def typed(self, memory: Any, type_name: str) -> Any:
        return super().send(self.module.asarray(memory), type_name).view(DTYPES[type_name])

    def is_on_device(self, result: Any) -> bool:
        return isinstance(result, self.module.ndarray)

    def store(self, result: Any, flats: Any, first: int, case: Case) -> None:
        if case.result == "bf16":
            flats["u16"][first : first + case.results] = self.module.asarray(cells_of(result, case))
        else:
            super().store(result, flats, first, case)

    def finish(self) -> None:
        self.module.cuda.runtime.deviceSynchronize()

    def held_bytes(self) -> int:
        return int(self.module.get_default_memory_pool().used_bytes())

    def release(self) -> None:
        self.module.get_default_memory_pool().free_all_blocks()


class TorchArrays(DeviceArrays):
    def __init__(self, device: str) -> None:
        super().__init__("torch")
        self.on_gpu = device == "cuda" if device else self.module.cuda.is_available()
        self.device = "cuda" if self.on_gpu else device or "none"
        if self.on_gpu and self.module.version.hip:
            self.use_foreign_device()

    def dtype(self, type_name: str) -> Any:
        return getattr(self.module, NARROW_FLOATS.get(type_name, DTYPES[type_name]))

    def send(self, host: Any, type_name: str) -> Any:
        tensor = self.module.from_numpy(host.view("int16") if type_name == "bf16" else host).view(self.dtype(type_name))
        return tensor.cuda() if self.on_gpu else tensor

    def fetch(self, host: Any, sent: Any, guard: slice) -> None:
        if sent.is_cuda:
            host[guard].view("uint8")[:] = sent[guard].view(self.module.uint8).cpu().numpy()

    def typed(self, memory: Any, type_name: str) -> Any:
        if not self.on_gpu:
            return super().typed(memory, type_name)
        return self.module.as_tensor(memory, device="cuda").view(self.dtype(type_name))

    def window(self, flat: Any, first: int, case: Case) -> Any:
        return flat.as_strided(*case.layout(), first)

    # Each of PyTorch's calls takes microseconds, so these work out the strides and make few.
    def broadcast(self, flat: Any, first: int, case: Case) -> Any:
        shape, strides = case.layout()
        return flat.as_strided(shape, (0, *strides[1:]), first)

    def transposed(self, x: Any, gap: int, flat: Any, poison: int) -> Any:
        shape = x.shape
        padded = (shape[0] + gap, *shape[1:])
        count = math.prod(padded)
        cells = flat.as_strided((count,), (0,), poison).clone() if gap else flat.new_empty(count)
        return cells.as_strided(shape, dense_strides(padded[::-1])[::-1]).copy_(x)

    def given(self, array: Any, type_name: str) -> Any:
        # torch.compile would trace a view's base too, and this one's is foldfuzz's whole arena.
        return array.detach() if "torch._dynamo" in sys.modules else array

    def is_on_device(self, result: Any) -> bool:
        return isinstance(result, self.module.Tensor)

    def extremes(self, result: Any) -> Any:
        return self.module.aminmax(
            result if result.is_cuda == self.on_gpu else result.to("cuda" if self.on_gpu else "cpu")
        )

    def copy(self, result: Any, flat: Any, first: int, case: Case) -> None:
        result = result.detach() if result.requires_grad else result
        shape = result.shape
        flat.as_strided(shape, dense_strides(shape), first).copy_(result)

    def finish(self) -> None:
        if self.on_gpu:
            self.module.cuda.synchronize()

    def held_bytes(self) -> int:
        return int(self.module.cuda.memory_allocated()) if self.on_gpu else 0

    def release(self) -> None:
        if self.on_gpu:
            self.module.cuda.empty_cache()


class JaxArrays(Arrays):
    """JAX has no views, so it gets a copy of what NumPy sees, on its own default device."""

    def __init__(self, device: str) -> None:
        self.jax = jax = importlib.import_module("jax")
        self.x64 = jax.config.jax_enable_x64
        if device:
            jax.config.update("jax_default_device", jax.devices("cuda" if device == "cuda" else "cpu")[0])
        (default,) = jax.device_put(0).devices()
        if default.platform == "gpu" and "cuda" in default.client.platform_version:
            self.device, self.batches = "cuda", False
        elif default.platform != "cpu":
            self.use_foreign_device()

    def send(self, host: Any, type_name: str) -> Any:
        return host.view(self.jax.numpy.bfloat16) if type_name == "bf16" else host

    def given(self, array: Any, type_name: str) -> Any:
        # Without x64, JAX would narrow a 64-bit input.
        if (x64 := self.x64 or type_name.endswith("64")) != self.jax.config.jax_enable_x64:
            self.jax.config.update("jax_enable_x64", x64)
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
    """With no `device`, the library's own default is taken."""
    if name in ("torch", "jax"):
        return TorchArrays(device) if name == "torch" else JaxArrays(device)
    return {"numpy": Arrays, "cupy": CuPyArrays, "pyopencl": PyOpenClArrays}[name]()
