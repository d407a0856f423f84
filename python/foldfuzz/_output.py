"""Brings what a function prints in a worker to the standard output of the caller."""

from __future__ import annotations

import codecs
import contextlib
import io
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

VARIABLE = "FOLDFUZZ_PRINTS"
# A function may print in each of a million calls.
MAX_BYTES = 1 << 20


class Tee:
    """Standard error, which foldfuzz still reads for the last words of a crash."""

    def write(self, text: str) -> int:
        os.write(1, text.encode(errors="replace"))
        return int(self.__getattr__("write")(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.__stderr__, name)


def forward_prints() -> None:
    """In a worker, sends what is printed from now on to the caller. A reproducer keeps its own output."""
    if VARIABLE in os.environ and "FOLDFUZZ_CHANNEL" in os.environ:
        sys.stdout.flush()
        with open(os.environ[VARIABLE], "wb") as pipe:
            os.dup2(pipe.fileno(), 1)
        sys.stdout, sys.stderr = open(1, "w", 1, "utf-8", "replace", closefd=False), Tee()  # noqa: SIM115


def keep_prints() -> None:
    """Undoes that, since the caller waits for the pipe to close."""
    sys.stdout.flush()
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    os.dup2(2, 1)


def show(pipe: io.FileIO) -> None:
    decoder, count = codecs.getincrementaldecoder("utf-8")("replace"), 0
    while chunk := pipe.read(1 << 16):
        if count < MAX_BYTES:
            count += len(chunk)
            more = "\n[foldfuzz shows no more of what the function prints]\n" * (count >= MAX_BYTES)
            # The workers would block if this thread ended.
            with contextlib.suppress(OSError, ValueError):
                print(decoder.decode(chunk) + more, end="", flush=True)


@contextlib.contextmanager
def shown_prints(fifo: Path) -> Iterator[dict[str, str]]:
    """Prints what the workers print, as it comes. Gives the environment that they need."""
    os.mkfifo(fifo)
    # This end stays open so that the pipe outlasts each worker.
    theirs = os.open(fifo, os.O_RDWR)
    ours = os.open(fifo, os.O_RDONLY)

    def drain() -> None:
        with io.FileIO(ours) as pipe:
            show(pipe)

    thread = threading.Thread(target=drain, daemon=True)
    thread.start()
    try:
        yield {VARIABLE: str(fifo)}
    finally:
        os.close(theirs)
        fifo.unlink()
        # A process that the caller has forked meanwhile may hold the pipe open.
        thread.join(5)
