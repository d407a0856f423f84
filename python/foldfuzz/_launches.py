"""Notes which CUDA kernels a library launches, and with what block, through the CUPTI that PyTorch loads."""

from __future__ import annotations

import ctypes
import re
from pathlib import Path
from typing import Any

# The domain and the number of cuLaunchKernel and of cudaLaunchKernel, which start with a function, a grid and a
# block; and of cuLaunchKernelEx, which starts with a pointer to a grid and a block.
PLAIN, CONFIGURED = [(1, 307), (1, 442), (2, 211)], [(1, 652), (1, 653)]


class Call(ctypes.Structure):
    _fields_ = (
        ("site", ctypes.c_int),
        ("function", ctypes.c_char_p),
        ("parameters", ctypes.c_void_p),
        ("result", ctypes.c_void_p),
        ("symbol", ctypes.c_char_p),
    )


CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_uint32, ctypes.POINTER(Call))


class Launches:
    """Sees nothing in a process that has no CUPTI, or in which a profiler has taken it."""

    def __init__(self) -> None:
        self.seen = set[tuple[bytes, bytes]]()
        self.callback, self.subscriber = CALLBACK(self.note), ctypes.c_void_p()
        found = re.search(r"/.*/libcupti\.so.*", Path("/proc/self/maps").read_text())
        self.cupti = ctypes.CDLL(found[0]) if found else None
        if self.cupti and self.cupti.cuptiSubscribe(ctypes.byref(self.subscriber), self.callback, None):
            self.cupti = None

    def note(self, _: Any, domain: int, number: int, pointer: Any) -> None:
        call = pointer.contents
        is_plain = (domain, number) in PLAIN
        grid = call.parameters + 8 if is_plain else ctypes.c_size_t.from_address(call.parameters).value
        self.seen.add((call.symbol or b"", ctypes.string_at(grid + 12, 12)))

    def watch(self, is_on: bool) -> None:
        if self.cupti:
            for domain, number in PLAIN + CONFIGURED:
                self.cupti.cuptiEnableCallback(int(is_on), self.subscriber, domain, number)
