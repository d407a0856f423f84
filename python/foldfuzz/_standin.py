"""The process that foldfuzz starts for an adapter. It imports little, since a fork server may do its work."""

from __future__ import annotations

import marshal
import os
import signal
import socket
import sys

from ._channel import CHANNEL, MEMORY, SERVER


def hand_over() -> None:
    """Has the server run this process's adapter, and ends as that does. It returns if there is no server to ask."""
    request = sys.argv, dict(os.environ), sys.path, os.getcwd(), os.getpgrp()
    with socket.socket(socket.AF_UNIX) as server, server.makefile("rb") as stream:
        try:
            server.connect(os.environ[SERVER])
            socket.send_fds(server, [b"."], [1, 2, CHANNEL, MEMORY])
            server.sendall(marshal.dumps(request))
            marshal.load(stream)
        except (OSError, EOFError):
            return
        os.close(CHANNEL)
        try:
            status = marshal.load(stream)
        except EOFError:
            status = -signal.SIGKILL
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def main() -> None:
    # A sanitizer watches only the process that it started.
    if SERVER in os.environ and "FOLDFUZZ_SANITIZE" not in os.environ:
        hand_over()
    from ._start import start

    start(*sys.argv[1:])
