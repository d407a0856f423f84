"""What an adapter says to foldfuzz, and the descriptors through which the two talk."""

from __future__ import annotations

import os
import sys

CHANNEL = int(os.environ.get("FOLDFUZZ_CHANNEL", "-1"))
MEMORY = int(os.environ.get("FOLDFUZZ_MEMORY", "-1"))
# The name under which an adapter imports the file of its function.
TARGET = "foldfuzz_target"
# A fork server that is asked for this module also does what Triton does before its first kernel.
TRITON_CACHE = "triton.runtime.cache"


class Resting(SystemExit):
    """Ends an adapter's conversation. One that a fork server has started may then serve another function."""


def say(text: str) -> None:
    sys.stdout.flush()
    line = text.replace("\n", "\t").encode(errors="replace") + b"\n"
    while line:
        line = line[os.write(CHANNEL, line) :]


def describe(error: BaseException) -> str:
    """The error, the last line that led to it in the first file that this package called, and the traceback."""
    import traceback

    frames = traceback.extract_tb(error.__traceback__)
    theirs = [it for it in frames if not it.filename.startswith((os.path.dirname(__file__), "<frozen"))]
    if not theirs:
        return str(error)
    last = [frame for frame in theirs if frame.filename == theirs[0].filename][-1]
    place = f"{os.path.basename(last.filename)}:{last.lineno}"
    return f"{error} ({place})\nTraceback:\n{''.join(traceback.format_list(theirs[:4] + theirs[4:][-4:]))}".rstrip()
