"""Makes a foldfuzz adapter of a Python function.

A target file with `python = "file.py:function"` runs this module by itself. A program named by
`command` calls it:

    import foldfuzz
    foldfuzz.serve(lambda x: x.sum(), types=["f32", "i32"], ops=["sum"])
"""

from __future__ import annotations

import importlib.util
import inspect
import math
import mmap
import os
import struct
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

CHANNEL = int(os.environ.get("FOLDFUZZ_CHANNEL", "-1"))
MEMORY = int(os.environ.get("FOLDFUZZ_MEMORY", "-1"))

# NumPy has no bfloat16, so those travel as their bits.
DTYPES = {
    "i8": "int8", "u8": "uint8", "i16": "int16", "u16": "uint16", "i32": "int32", "u32": "uint32",
    "i64": "int64", "u64": "uint64", "f16": "float16", "bf16": "uint16", "f32": "float32",
    "f64": "float64", "bool": "bool",
}  # fmt: skip
FLOATS = {"f16": "<e", "f32": "<f", "f64": "<d"}
GROUP_SIZES = {"wg", "block", "block_size", "group_size", "local_size", "work_group_size"}
FURTHER = ("offsets", "start", "weight", "bias", "eps", "label")
WEIGHTED = {"rms_norm", "layer_norm", "reference"}

Function = Callable[..., Any]


class Lines(NamedTuple):
    """What a request for lines adds. `out` and `offsets` are bytes into the shared memory."""

    shape: str
    gives: str
    rows: int
    inner: int
    pitch: int
    step: int
    start: int
    out: int
    results: int
    offsets: int

    def extent(self, size: int) -> int:
        return size if self.shape == "segments" else self.rows * self.pitch

    def view(self, flat: Any, size: int) -> Any:
        """The elements as an array of one, two or three dimensions, without their padding."""
        if self.shape in ("whole", "segments"):
            return flat[:: self.step]
        rows = flat.reshape(self.rows, self.pitch)[:, : size * self.step]
        if self.shape == "rows":
            return rows[:, :: self.step]
        return rows.reshape(self.rows, size, self.step)[:, :, : self.inner]


class Arrays:
    """Gives a function its input as one library's arrays. This one is NumPy's."""

    device = "none"

    def send(self, host: Any, type_name: str) -> Any:
        if type_name == "bf16":
            raise NotImplementedError("only PyTorch has bf16")
        return self.copy(host)

    def copy(self, host: Any) -> Any:
        return host

    def fetch(self, host: Any, sent: Any, start: int) -> None:
        """Brings back the guard, from `start` on, so that a write past the end is seen."""


class CuPyArrays(Arrays):
    device = "cuda"

    def __init__(self) -> None:
        self.cupy = importlib.import_module("cupy")
        if "FOLDFUZZ_SANITIZE" in os.environ:
            self.cupy.cuda.set_allocator(None)

    def copy(self, host: Any) -> Any:
        return self.cupy.asarray(host)

    def fetch(self, host: Any, sent: Any, start: int) -> None:
        host[start:] = sent[start:].get()


class TorchArrays(Arrays):
    def __init__(self, device: str) -> None:
        self.torch = importlib.import_module("torch")
        self.device = device or ("cuda" if self.torch.cuda.is_available() else "none")

    def send(self, host: Any, type_name: str) -> Any:
        if type_name == "bf16":
            tensor = self.torch.from_numpy(host.view("int16")).view(self.torch.bfloat16)
        else:
            tensor = self.torch.from_numpy(host)
        return tensor.cuda() if self.device == "cuda" else tensor

    def fetch(self, host: Any, sent: Any, start: int) -> None:
        if sent.is_cuda:
            host[start:].view("uint8")[:] = sent[start:].view(self.torch.uint8).cpu().numpy()


class PyOpenClArrays(Arrays):
    device = "opencl"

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

    def copy(self, host: Any) -> Any:
        self.queue = self.queue or self.open()
        return self.array.to_device(self.queue, host)


def guess_array(function: Function) -> str:
    """Reads the first parameter's annotation, or else what the function's file imports."""
    first = next(iter(inspect.signature(function).parameters.values()), None)
    hint = str(first.annotation).lower() if first else ""
    marks = {
        "cupy": "cupy", "cp.": "cupy", "tensor": "torch", "pyopencl": "pyopencl", "ndarray": "numpy"
    }  # fmt: skip
    for mark, array in marks.items():
        if mark in hint:
            return array
    names = getattr(inspect.unwrap(function), "__globals__", {}).values()
    modules = {value.__name__.split(".")[0] for value in names if inspect.ismodule(value)}
    return "torch" if modules & {"torch", "triton"} else "cupy" if "cupy" in modules else "numpy"


def meanings(function: Function, params: Sequence[str], ops: Sequence[str]) -> dict[str, str]:
    """What each parameter after the first is given: `y`, `wg`, `op`, one of FURTHER, or one of the target's params."""
    parameters = list(inspect.signature(function).parameters.values())
    if not parameters:
        raise TypeError("the function must take the input as its first parameter")
    found: dict[str, str] = {}
    dot, fused = "dot" in ops, not WEIGHTED.isdisjoint(ops)
    for parameter in parameters[1:]:
        name = parameter.name
        needed = parameter.default is parameter.empty
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if name in params or name in ("op", "y") or (needed and name in FURTHER[:2]) or (fused and name in FURTHER[2:]):
            found[name] = name
        elif name.lower() in GROUP_SIZES:
            found[name] = "wg"
        elif needed and dot and "y" not in found.values():
            found[name] = "y"
        elif needed and "wg" not in found.values():
            found[name] = "wg"
        elif needed:
            raise TypeError(f"foldfuzz has no value for the parameter `{name}`; add it to `params`")
    return found


def bits_of(result: Any, acc: str) -> int:
    """A result's bits as the accumulator's type. A narrow integer is the low bits."""
    if hasattr(result, "queue"):
        result = result.get()
    value = result.item() if hasattr(result, "item") else result
    if not isinstance(value, (int, float)):
        raise TypeError(f"the function returned {type(value).__name__}, not a number")
    if acc == "bf16":
        bits = bits_of(value, "f32")
        return 0x7FC0 if math.isnan(value) else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    if acc in FLOATS:
        try:
            return int.from_bytes(struct.pack(FLOATS[acc], value), "little")
        except OverflowError:
            return bits_of(value * float("inf"), acc)
    if value != int(value):
        raise TypeError(f"the function returned {value}, which is not a value of {acc}")
    return int(bool(value)) if acc == "bool" else int(value) % 2**64


def cells_of(result: Any, acc: str, count: int) -> Any:
    """An array of results as flat NumPy cells of the type `acc`."""
    numpy = importlib.import_module("numpy")
    if hasattr(result, "detach"):
        result = result.detach().cpu()
        result = result.float() if "bfloat16" in str(result.dtype) else result
    values = numpy.asarray(result.get() if hasattr(result, "get") else result).ravel()
    if values.size != count:
        raise TypeError(f"the function returned {values.size} results, and the case has {count}")
    with numpy.errstate(all="ignore"):
        if acc == "bf16":
            bits = values.astype("float32").view("uint32")
            return numpy.where(numpy.isnan(values), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("uint16")
        if acc not in FLOATS and values.dtype.kind == "f" and (values != numpy.trunc(values)).any():
            raise TypeError(f"the function returned a fraction, which is not a value of {acc}")
        return values.astype(DTYPES[acc])


def number_of(bits: int, type_name: str) -> Any:
    numpy = importlib.import_module("numpy")
    if type_name == "bf16":
        return number_of(bits << 16, "f32")
    return numpy.frombuffer(bits.to_bytes(8, "little"), DTYPES[type_name])[0].item()


def say(text: str) -> None:
    sys.stdout.flush()
    line = text[:15000].replace("\n", "\t").encode(errors="replace") + b"\n"
    while line:
        line = line[os.write(CHANNEL, line) :]


def describe(error: BaseException) -> str:
    """The error, and the last line that led to it in the first file that this module called."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    frames = [frame for frame in frames if not frame.filename.startswith("<")]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    return f"{error} ({os.path.basename(own[-1].filename)}:{own[-1].lineno})" if own else str(error)


def converse(requests: Iterable[str], function: Function, arrays: Arrays, arguments: dict[str, str]) -> None:
    numpy = importlib.import_module("numpy")
    dtypes = {name: numpy.dtype(dtype) for name, dtype in DTYPES.items()}
    memory: Any = b""
    for line in requests:
        words, lines, fused = line.split(), None, []
        if words[0] == "fused":
            fused, words = words[1:5], words[5:]
        if words[0] == "lines":
            lines, words = Lines._make([*words[1:3], *map(int, words[3:11])]), words[11:]
        _, type_name, acc, op, *words = words
        size, wg, lead, guard, length, x_at, y_at = map(int, words[:7])
        if length != len(memory):
            memory = mmap.mmap(MEMORY, length)
        dtype, end = dtypes[type_name], lead + (lines.extent(size) if lines else size)
        try:
            values: dict[str, Any] = {"wg": wg, "op": op, "y": None, **dict.fromkeys(FURTHER)}
            if lines:
                values["start"] = number_of(lines.start, type_name)
            if lines and lines.offsets:
                values["offsets"] = arrays.send(numpy.frombuffer(memory, "int64", lines.rows + 1, lines.offsets), "i64")
            if lines and fused:
                values["eps"] = float(fused[3])
                tables = {"weight": (type_name, size), "bias": (type_name, size), "label": ("i64", lines.rows * lines.inner)}
                for (name, (of, count)), at in zip(tables.items(), map(int, fused[:3]), strict=True):
                    values[name] = arrays.send(numpy.frombuffer(memory, dtypes[of], count, at), of) if at else None
            for word in words[7:]:
                name, _, value = word.partition("=")
                values[name] = int(value)
            operands = []
            for name, at in (("x", x_at), ("y", y_at))[: 2 if y_at else 1]:
                host = numpy.frombuffer(memory, dtype, end + guard, at - lead * dtype.itemsize)
                sent = arrays.send(host, type_name)
                operands.append((host, sent))
                values[name] = lines.view(sent[lead:end], size) if lines else sent[lead:end]
            result = function(values["x"], **{key: values[arguments[key]] for key in arguments})
            if lines:
                numpy.frombuffer(memory, dtypes[acc], lines.results, lines.out)[:] = cells_of(
                    result, acc, lines.results
                )
            reply = f"ok {0 if lines else bits_of(result, acc)}"
            for host, sent in operands if guard else ():
                arrays.fetch(host, sent, end)
        except NotImplementedError as error:
            reply = f"unsupported {error}"
        except Exception as error:  # noqa: BLE001 - whatever a library raises is the outcome of the case
            # NumPy, CuPy, PyTorch and pyopencl all document an error for the extreme of nothing.
            declined = (size == 0 or end == lead) and op in ("min", "max", "argmin", "argmax")
            start = "unsupported" if declined else f"error {type(error).__name__}"
            reply = f"{start} {describe(error)}"
        say(reply)


def serve(
    function: Function,
    *,
    types: Sequence[str] = (),
    ops: Sequence[str] = (),
    params: Sequence[str] = (),
    array: str = "",
    device: str = "",
    **policies: str | int | bool,
) -> NoReturn:
    """Answers foldfuzz's cases with `function`, which raises NotImplementedError to decline one.

    `array` is numpy, cupy, torch or pyopencl. `policies` are further words of the handshake, such
    as `ties="first"` or `max_size=2**31 - 1`.
    """
    if CHANNEL < 0:
        sys.exit("This is an adapter; name it in a foldfuzz target file.")
    for descriptor in (CHANNEL, MEMORY):
        os.set_inheritable(descriptor, False)
    importlib.import_module("numpy")
    array = array or guess_array(function)
    kinds = {"numpy": Arrays, "cupy": CuPyArrays, "pyopencl": PyOpenClArrays}
    arrays = TorchArrays(device) if array == "torch" else kinds[array]()
    arguments = meanings(function, params, ops)
    words = {
        "types": ",".join(types),
        "ops": ",".join(ops),
        "wg": "yes" if "wg" in arguments.values() else "no",
        "device": device or arrays.device,
        "array": array,
        "arguments": ",".join(f"{name}:{meaning}" for name, meaning in arguments.items()),
        **policies,
    }
    say("adapter 1 " + " ".join(f"{key}={value}" for key, value in words.items() if value != ""))
    with open(CHANNEL, encoding="ascii", closefd=False) as requests:
        converse(requests, function, arrays, arguments)
    sys.exit(0)


def main(copy: str, path: str, name: str, array: str, device: str, ops: str, params: str) -> None:
    """Serves the function `name` in `copy`, which is the file at `path` as foldfuzz read it."""
    try:
        if os.path.isabs(path):
            sys.path.insert(0, os.path.dirname(path))
        spec = importlib.util.spec_from_file_location("foldfuzz_target", copy)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        module.__file__ = path if os.path.isabs(path) else copy
        spec.loader.exec_module(module)
        function = getattr(module, name, None)
        if not callable(function):
            say(f"missing {os.path.basename(path)} has no function `{name}`")
            return
        serve(function, ops=ops.split(), params=params.split(), array=array, device=device)
    except ModuleNotFoundError as error:
        say(f"missing {sys.executable} has no module `{error.name}`")
    except Exception as error:  # noqa: BLE001 - the file is the user's
        say(f"missing {type(error).__name__}: {describe(error)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
