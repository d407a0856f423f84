"""The process that foldfuzz starts for an adapter. It imports little, since a fork server may do its work."""

from __future__ import annotations

# `socket` and `signal` import `enum`, which would double this process's time.
import _socket
import marshal
import os
import struct
import sys

from ._channel import CHANNEL, MEMORY, SERVER

SIGKILL = 9


def hand_over() -> None:
    """Has the server run this process's adapter, and ends as that does. It returns if there is no server to ask."""
    request = sys.argv, dict(os.environ), sys.path, os.getcwd(), os.getpgrp()
    server, descriptors = _socket.socket(_socket.AF_UNIX), struct.pack("4i", 1, 2, CHANNEL, MEMORY)
    with open(server.fileno(), "rb", closefd=False) as stream:
        try:
            server.connect(os.environ[SERVER])
            server.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
            server.sendall(marshal.dumps(request))
            marshal.load(stream)
        except (OSError, EOFError):
            return server.close()
        os.close(CHANNEL)
        try:
            status = marshal.load(stream)
        except EOFError:
            status = -SIGKILL
    if status < 0:
        import signal

        if -status != SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def main() -> None:
    # A sanitizer watches only the process that it started.
    if SERVER in os.environ and "FOLDFUZZ_SANITIZE" not in os.environ:
        hand_over()
    from ._start import start

    start(*sys.argv[1:])
