"""Starts the adapter for a function that a target file names, or says why it cannot."""

from __future__ import annotations

import ast
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ._channel import TARGET, describe, say
from ._signature import SignatureError
from ._snapshot import CarryError


def load(name: str, copy: str, path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, copy)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    module.__file__ = path if os.path.isabs(path) else copy
    spec.loader.exec_module(module)
    return module


def find(module: ModuleType, name: str, is_function: bool = True) -> Any:
    if not hasattr(module, name) or is_function and not callable(getattr(module, name)):
        raise SignatureError(
            f"{os.path.basename(str(module.__file__))} has no {'function' if is_function else 'global'} `{name}`"
        )
    return getattr(module, name)


def start(copy: str, path: str, name: str, settings: str, *, loaded: Callable[[], None] = lambda: None) -> None:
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
        module = load(TARGET, copy, path)
        function = find(module, name)
        if comparison := keywords.get("comparison"):
            # With only an `invariant` there is no reference, and none is called.
            its_copy, its_path, its_name = comparison.get("reference", (copy, path, name))
            sys.path.extend([os.path.dirname(its_path)] * os.path.isabs(its_path))
            home = module if its_path == path else load("foldfuzz_reference", its_copy, its_path)
            comparison["reference"], comparison["order"] = (
                find(home, its_name),
                [it[0] for it in comparison["arguments"]],
            )
            comparison["constants"] = {
                key: ast.literal_eval(given["number"]) if "number" in given else find(module, given["global"], False)
                for key, given in comparison["arguments"]
                if given != "tensor"
            }
        loaded()
        serve(function, traces=os.path.isabs(path), **keywords)
    except SignatureError as error:
        say(f"missing {error}")
    except CarryError as error:
        say(f"missing it cannot be sent to a worker, since {error}")
    except ModuleNotFoundError as error:
        say(f"missing {sys.executable} has no module `{error.name}`")
    except Exception as error:  # noqa: BLE001 - the file is the user's
        say(f"missing {type(error).__name__}: {describe(error)}")
