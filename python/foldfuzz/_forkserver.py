"""A process that imports installed libraries once, and forks the adapters and reproducers of a caller's checks.

Each adapter still imports the user's own files and opens its device, so it starts as fresh as a new process would. The
client that asked for it is told how it ended, and ends it by closing the connection. A worker that may outlive its
command is started here too.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import json
import os
import resource
import runpy
import selectors
import shutil
import signal
import socket
import struct
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from . import _channel
from ._imports import Watcher, can_fork, learn
from ._servers import lessons_of
from ._start import start


class Request(NamedTuple):
    """What a new process would inherit, beside its descriptors. A text is a list of its bytes."""

    arguments: list[list[int]]
    variables: list[list[list[int]]]
    folder: list[int]
    # It is 0 for a worker, which leads a group of its own. Its arguments start with its program.
    group: int


def inherit(request: Request, path: list[str]) -> None:
    os.chdir(bytes(request.folder))
    os.environ.clear()
    os.environb.update((bytes(name), bytes(value)) for name, value in request.variables)
    sys.argv[1:], sys.path[:] = (os.fsdecode(bytes(it)) for it in request.arguments), path
    sys.modules["numpy"].random.seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def run_script(script: str) -> None:
    sys.argv[:], sys.path[:1] = [script], [os.path.dirname(script), *os.environ["PYTHONPATH"].split(os.pathsep)]
    runpy.run_path(script, run_name="__main__")


def run_adapter(channel: int, memory: int, path: list[str], lessons: Path) -> None:
    """Serves one function after another. The server learns only from the first one's imports."""
    from ._reuse import HISTORY

    _channel.CHANNEL, _channel.MEMORY, loaded = channel, memory, Watcher(lessons).report
    while True:
        os.environ.update(FOLDFUZZ_CHANNEL=str(channel), FOLDFUZZ_MEMORY=str(memory))
        with contextlib.suppress(_channel.Resting):
            return start(*sys.argv[1:], loaded=loaded)
        if not HISTORY.clear_up():
            os._exit(0)
        with contextlib.suppress(OSError):
            _channel.say("resting")
        with open(channel, "rb", closefd=False) as requests:
            if not (line := requests.readline()):
                os._exit(0)
        inherit(Request(**json.loads(line)), path)
        loaded = lambda: None


def become(request: Request, descriptors: list[int], path: list[str], lessons: Path) -> None:
    """Makes a child of the server what a new process would be: a worker, an adapter, or with no channel a script."""
    os.setpgid(0, request.group)
    inherit(request, path)
    out, errors, *shared = descriptors
    given = os.open(os.devnull, os.O_RDONLY) if request.group else shared.pop()
    for own, usual in ((given, 0), (out, 1), (errors, 2)):
        os.dup2(own, usual)
        os.close(own)
    if not request.group:
        os.execv(sys.argv[1], sys.argv[1:])
    status = 0
    try:
        if shared:
            run_adapter(shared[0], shared[1], path, lessons)
        else:
            run_script(sys.argv[1])
    except SystemExit as leaving:
        if not isinstance(leaving.code, int | None):
            raise
        status = leaving.code or 0
    # Taking the libraries' objects apart would take longer than a short check.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def end(child: int) -> None:
    """Ends a child, with its group if it leads one. Until it is reaped, no other process can get its id."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child, signal.SIGKILL)
    os.kill(child, signal.SIGKILL)


class Server:
    def __init__(self, listener: socket.socket, path: list[str]) -> None:
        self.listener, self.path, self.selector = listener, path, selectors.PollSelector()
        self.lessons = lessons_of(listener.getsockname())
        self.signals, self.alarm = socket.socketpair()
        self.alarm.setblocking(False)
        # The connection to the client of each child, by the child's id.
        self.children: dict[int, socket.socket] = {}
        signal.set_wakeup_fd(self.alarm.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for source in (listener, self.signals, sys.stdin):
            self.selector.register(source, selectors.EVENT_READ)

    def fork(self) -> Callable[[], None] | None:
        """Takes one request. In the child, it gives what is left to do."""
        connection, descriptors = self.listener.accept()[0], list[int]()
        try:
            learn(self.lessons)
            descriptors = socket.recv_fds(connection, 1, 4)[1]
            with connection.makefile("rb") as stream:
                request = Request(**json.loads(stream.readline()))
            # What the libraries would undo at the server's exit is not each child's to undo, and takes long.
            for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
                finalizer.atexit = False
            # The collector would copy each page of the libraries' objects into every child.
            gc.freeze()
            if not can_fork():
                raise EOFError
            connection.sendall(b".")
        except (OSError, EOFError, ValueError):
            connection.close()
        else:
            if not (child := os.fork()):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for own in (self.listener, self.signals, self.alarm, connection, *self.children.values()):
                    own.close()
                return lambda: become(request, descriptors, self.path, self.lessons)
            self.children[child] = connection
            self.selector.register(connection, selectors.EVENT_READ, child)
        for descriptor in descriptors:
            os.close(descriptor)
        return None

    def reap(self) -> None:
        self.signals.recv(4096)
        for child in list(self.children):
            if os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                end(child)
                status = os.waitpid(child, 0)[1]
                with self.children.pop(child) as connection, contextlib.suppress(OSError, KeyError):
                    self.selector.unregister(connection)
                    connection.sendall(struct.pack("i", status))

    def run(self) -> Callable[[], None] | None:
        """Serves until standard input has closed and the last child has ended. Each child gets its work."""
        is_wanted = True
        while self.children or is_wanted:
            key: Any = self.selector.select()[0][0]
            if key.fileobj is sys.stdin:
                self.selector.unregister(sys.stdin)
                is_wanted = False
            elif key.fileobj is self.signals:
                self.reap()
            elif key.fileobj is not self.listener:
                self.selector.unregister(key.fileobj)
                end(key.data)
            elif work := self.fork():
                return work
        return None


def main(path: list[str], descriptor: str, *modules: str) -> None:
    """Clients that connect meanwhile wait for the imports. If it cannot fork or ends, they start their adapters themselves.

    `path` is the `sys.path` of a new process.
    """
    listener, work = socket.socket(fileno=int(descriptor)), None
    folder = os.path.dirname(listener.getsockname())
    # The terminal's interrupt is the caller's to handle.
    os.setpgid(0, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        for name in (*modules, "numpy.random", "foldfuzz._adapter", "foldfuzz._restore"):
            importlib.import_module(name)
        if _channel.TRITON_CACHE in modules:
            # It takes seconds to hash all of Triton's files. Before 3.5 the function is elsewhere.
            getattr(sys.modules[_channel.TRITON_CACHE], "triton_key", str)()
        work = Server(listener, path).run()
    finally:
        if work is None:
            shutil.rmtree(folder, ignore_errors=True)
            os._exit(0)
    work()
