"""Opens the memory that foldfuzz shares for a batch: a file's on the host, or a CUDA allocation."""

from __future__ import annotations

import ctypes
import mmap
from typing import Any

from ._arrays import Arrays


class IpcHandle(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_ubyte * 64),)


class DeviceMemory:
    def __init__(self, handle: str, length: int) -> None:
        self.driver, self.address = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
        context, enable_peer_access = ctypes.c_void_p(), 1
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)
        opened = IpcHandle.from_buffer_copy(bytes.fromhex(handle))
        self.call("cuIpcOpenMemHandle_v2", ctypes.byref(self.address), opened, enable_peer_access)
        self.__cuda_array_interface__ = {
            "shape": (length,), "typestr": "|u1", "data": (self.address.value, False), "version": 2
        }  # fmt: skip

    def call(self, name: str, *arguments: Any) -> None:
        if code := getattr(self.driver, name)(*arguments):
            raise OSError(f"{name} gave CUDA error {code}")


class Memory(dict[str, Any]):
    """All of it as a flat array of each type that is asked for."""

    def __init__(self, arrays: Arrays, name: str, length: int) -> None:
        self.arrays, self.name = arrays, name
        self.whole: DeviceMemory | mmap.mmap
        if name.startswith("cuda:"):
            self.whole = DeviceMemory(name.removeprefix("cuda:"), length)
        else:
            with open(name, "r+b") as file:
                self.whole = mmap.mmap(file.fileno(), length)

    def __missing__(self, type_name: str) -> Any:
        return self.setdefault(type_name, self.arrays.typed(self.whole, type_name))

    def close(self) -> None:
        self.clear()
        if isinstance(self.whole, DeviceMemory):
            self.whole.call("cuIpcCloseMemHandle", self.whole.address)
        self.arrays.release()
