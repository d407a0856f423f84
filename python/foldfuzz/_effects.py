"""Decides whether several processes can call a function side by side."""

from __future__ import annotations

import atexit
import fcntl
import functools
import mmap
import os
import sys
import traceback
from pathlib import Path
from typing import Any

# What lets one process's calls meet another's, beside a file that is opened for writing.
EVENTS = {"open", "subprocess.Popen", "os.system", "os.fork", "os.posix_spawn", "socket.connect", "socket.bind"}
WRITES = os.O_WRONLY | os.O_RDWR
# These keep caches on disk that are made for several processes.
CACHES = ("triton.", "cupy.", "numba.", "torch._inductor.", "torch.utils.cpp_extension", "importlib._bootstrap")
# A process that holds more than this between calls, on the host or on the device, is not started again.
MOST_BYTES = 2 << 30


def is_file_being_written(descriptor: int) -> bool:
    """Memory that is shared through a descriptor has no name, so it does not count."""
    return os.path.isfile(os.path.realpath(f"/proc/self/fd/{descriptor}")) and bool(
        fcntl.fcntl(descriptor, fcntl.F_GETFL) & WRITES
    )


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


class Effects:
    """Watches for anything by which calls in two processes could spoil each other's results."""

    def __init__(self) -> None:
        self.reaches_out = False
        sys.addaudithook(self.hear)
        # A hook cannot be removed, and is still called once Python has cleared this module.
        atexit.register(setattr, self, "reaches_out", True)

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self.reaches_out and event in EVENTS and (event != "open" or arguments[2] & WRITES):
            modules = [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe())]
            self.reaches_out = not any(it.startswith(CACHES) or it == "foldfuzz._memory" for it in modules)

    def allow_others(self, device_bytes: int) -> bool:
        _, resident, shared = map(int, Path("/proc/self/statm").read_text().split()[:3])
        return not self.reaches_out and max(device_bytes, (resident - shared) * mmap.PAGESIZE) < MOST_BYTES


@functools.cache
def _only() -> Effects:
    return Effects()


def watch_effects() -> Effects:
    """Starts to watch a function that has just been loaded."""
    _only().reaches_out = any(it > 2 and is_file_being_written(it) for it in map(int, os.listdir("/proc/self/fd")))
    return _only()
