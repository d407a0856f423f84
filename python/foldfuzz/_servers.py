"""Keeps the caller's fork servers, so that its checks import each array library once between them."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Set as AbstractSet
from pathlib import Path

from ._channel import TRITON_CACHE

# What an adapter would import with a library, if the caller has.
COMPANIONS = {"torch": ("triton", "torch._dynamo"), "jax": ("jax.numpy",)}
# What PyTorch imports in a comparison's first case, which is too late for an adapter to teach it.
FOR_COMPARISONS = "torch.fx.experimental.symbolic_shapes"
# Each holds a library in memory. The one that has been idle longest makes way.
MOST = 3
SPARES = "FOLDFUZZ_SPARES"
GPU_FILES = ("/dev/nvidiactl", "/dev/dxg")
# A socket's path has at most 107 bytes.
LONGEST_FOLDER = 80
PROGRAM = (
    "import os, sys; path, sys.path[:] = sys.path[:], sys.argv.pop(1).split(os.pathsep); "
    "import foldfuzz._forkserver as it; it.main(path, *sys.argv[1:])"
)


@functools.cache
def spares() -> list[int]:
    """A check leaves its worker's descriptors in the queue of this socket pair, for the next one."""
    return [it.detach() for it in socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)]


def may_open_gpu(array: str, device: str | None) -> bool:
    """Only then is a worker worth keeping. On a CPU a new one takes a moment."""
    return array in ("torch", "cupy", "jax") and device != "none" and any(map(os.path.exists, GPU_FILES))


def spares_for(array: str, device: str | None) -> dict[str, str]:
    """The variable that lets a search take over the last one's worker, and leave its own."""
    return {SPARES: " ".join(map(str, spares()))} if may_open_gpu(array, device) else {}


def lessons_of(address: str) -> Path:
    """The file of the modules that a server is to import before it next forks."""
    return Path(address).with_name("imports")


class Server:
    """It ends once its standard input has closed and its adapters have ended, so soon after the caller at the latest."""

    def __init__(self, modules: list[str]) -> None:
        # Only this user can enter the folder, and so reach the socket. The server removes it.
        self.address = os.path.join(tempfile.mkdtemp(prefix="foldfuzz-"), "server")
        paths = os.pathsep.join([*map(os.path.abspath, sys.path), str(Path(__file__).parent.parent)])
        # The libraries read some variables only as they are imported.
        own = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONDONTWRITEBYTECODE": "1"}
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self.address)
            listener.listen()
            self.process = subprocess.Popen(
                [sys.executable, "-c", PROGRAM, paths, str(listener.fileno()), *modules],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                env={"OMP_WAIT_POLICY": "passive"} | os.environ | own,
            )
        atexit.register(self.close, 1)

    def teach(self, module: str) -> None:
        """Has it import a module now, since any connection makes it read its lessons."""
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
            with lessons_of(self.address).open("a") as file:
                file.write(f"{module}\n")
            connection.connect(self.address)

    def close(self, seconds: float = 0) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        # To read a message without its descriptors closes them, which ends a kept worker.
        with contextlib.suppress(BlockingIOError):
            while os.read(spares()[1], 1):
                pass
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)


SERVERS: dict[object, Server] = {}
LOCK = threading.Lock()


def has_triton_kernels() -> bool:
    """Whether any module but PyTorch's and Triton's own has imported Triton."""
    others = (it for name, it in list(sys.modules.items()) if not name.startswith(("torch", "triton")))
    return "triton" in sys.modules and any("triton" in getattr(it, "__dict__", ()) for it in others)


def server_for(libraries: AbstractSet[str], compares: bool) -> dict[str, str]:
    """The variable that leads adapters to a server which has imported their libraries under the present environment."""
    if len(os.fsencode(tempfile.gettempdir())) > LONGEST_FOLDER:
        return {}
    parts = [it for library in sorted(libraries) for it in (library, *COMPANIONS.get(library, ()))]
    parts += [TRITON_CACHE] * ("torch" in libraries and has_triton_kernels())
    wanted = dict.fromkeys(["numpy", *parts, "pytest", "cloudpickle"])
    modules = [name for name in wanted if name in libraries or getattr(sys.modules.get(name), "__file__", None)]
    key = *modules, *sorted(it for it in os.environ.items() if it[0] != "PYTEST_CURRENT_TEST")
    with LOCK:
        SERVERS[key] = server = SERVERS.pop(key, None) or Server(modules)
        if len(SERVERS) > MOST:
            SERVERS.pop(next(iter(SERVERS))).close()
    if compares and "torch" in libraries:
        server.teach(FOR_COMPARISONS)
    return {"FOLDFUZZ_SERVER": server.address}
