"""Starts the adapter for a function that a target file names, or says why it cannot."""

from __future__ import annotations

import importlib.util
import json
import os
import sys

from ._channel import describe, say
from ._signature import SignatureError
from ._snapshot import CarryError


def main(copy: str, path: str, name: str, settings: str) -> None:
    """Serves the function `name` in `copy`, which is the file at `path` as foldfuzz read it.

    `settings` has the keywords of `serve`, in JSON.
    """
    try:
        keywords = json.loads(settings)
        # The first entry is the working folder. A function runs in its target's folder, but a reference in the user's.
        working = [sys.path.pop(0)] * keywords.get("reference", False)
        # NumPy may be missing, which is reported like any other missing module.
        from ._adapter import serve

        sys.path[:0] = [os.path.dirname(path)] * os.path.isabs(path) + working
        spec = importlib.util.spec_from_file_location("foldfuzz_target", copy)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        module.__file__ = path if os.path.isabs(path) else copy
        spec.loader.exec_module(module)
        function = getattr(module, name, None)
        if not callable(function):
            say(f"missing {os.path.basename(path)} has no function `{name}`")
            return
        serve(function, **keywords)
    except SignatureError as error:
        say(f"missing {error}")
    except CarryError as error:
        say(f"missing it cannot be sent to a worker, since {error}")
    except ModuleNotFoundError as error:
        say(f"missing {sys.executable} has no module `{error.name}`")
    except Exception as error:  # noqa: BLE001 - the file is the user's
        say(f"missing {type(error).__name__}: {describe(error)}")
