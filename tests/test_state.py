"""A worker runs the caller's function in the caller's state, or says what it cannot carry."""

import functools
import importlib
import importlib.util
import os
import pkgutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import foldfuzz
import numpy as np
import pytest

LIBRARY = """
import contextvars, dataclasses, functools, os, threading
import numpy as np

FAST = False
OPTIONS = {"fast": False}
SLOW, QUICK = object(), object()
MODE = SLOW
LOCK = threading.Lock()
NUMBERS = (number for number in range(9))

@dataclasses.dataclass
class Config:
    fast: bool = False

class Engine:
    fast = False

CONFIG, ENGINE = Config(), Engine()

def exact(x):
    return np.sum(x, 1)

def sloppy(x):
    return exact(x[:, :8])

def by_default(fast=False):
    return fast

@functools.cache
def helper():
    return threading.local() and NUMBERS and FAST

CONTEXT, LOCAL = contextvars.ContextVar("fast", default=False), threading.local()

@functools.lru_cache
def settings():
    return Config()

def mocked():
    return False

def changes():
    from . import inner
    with LOCK:
        fast = [helper(), OPTIONS["fast"], MODE is QUICK, CONFIG.fast, ENGINE.fast, by_default(), inner.FAST, mocked()]
    fast += [CONTEXT.get(), getattr(LOCAL, "fast", False), settings().fast]
    return fast + [os.path.exists("fast"), "SUMS_FAST" in os.environ, not hasattr(inner, "CAREFUL"), np.fmin(0, 1)]

def total(x):
    return sloppy(x) if any(changes()) else exact(x)
"""


def check(function, **keys):
    small = {"size": "1..40", "rows": "1..3", "seed": 1, "cases": 100, "no_shrink": True}
    return foldfuzz.check(function, **{"op": "sum", "shape": "rows", **small, **keys})


def convicts(function, **keys):
    with pytest.raises(foldfuzz.Finding, match="mismatch") as raised:
        check(function, **keys)
    assert raised.value.findings[0]["reproduced"] == "yes"


def write_library(folder, fast=False):
    (folder / "sums").mkdir(parents=True)
    (folder / "sums/__init__.py").write_text(LIBRARY.replace("FAST = False", f"FAST = {fast}"))
    (folder / "sums/inner.py").write_text("FAST = False\nCAREFUL = True")
    return folder


@pytest.fixture
def sums(tmp_path, monkeypatch):
    """A package that looks installed."""
    monkeypatch.syspath_prepend(write_library(tmp_path / "site-packages"))
    importlib.import_module("sums.inner")
    yield sys.modules["sums"]
    for name in ("sums", "sums.inner"):
        sys.modules.pop(name, None)


def test_a_module_as_it_was_imported_passes_whatever_it_holds(sums):
    check(sums.total)


def wrapped(original):
    return functools.wraps(original)(lambda x, *rest: original(x[:, :8], *rest))


def test_a_global_that_was_assigned_is_carried(sums):
    sums.FAST = True
    convicts(sums.total)


def test_every_kind_of_change_since_the_import_is_carried(sums, monkeypatch):
    monkeypatch.setattr(sums, "FAST", True)
    monkeypatch.setitem(sums.OPTIONS, "fast", True)
    monkeypatch.setattr(sums, "MODE", sums.QUICK)
    monkeypatch.setattr(sums.CONFIG, "fast", True)
    monkeypatch.setattr(sums.Engine, "fast", True)
    monkeypatch.setattr(sums.by_default, "__defaults__", (True,))
    monkeypatch.setattr(sums.inner, "FAST", True)
    monkeypatch.delattr(sums.inner, "CAREFUL")
    monkeypatch.setattr(sums, "mocked", mock.Mock(return_value=True))
    monkeypatch.setattr(np, "fmin", np.fmax)
    sums.CONTEXT.set(True)
    sums.LOCAL.fast = sums.settings().fast = True
    monkeypatch.setenv("SUMS_FAST", "1")
    monkeypatch.chdir(Path(sums.__file__).parent)
    Path("fast").touch()

    def total(x):
        assert all(sums.changes()), sums.changes()
        return x.sum(1)

    check(total)


@pytest.mark.parametrize("patched", ["sums.exact", "numpy.sum"])
def test_a_patch_that_has_the_name_of_what_it_wraps_is_carried(sums, monkeypatch, patched):
    monkeypatch.setattr(patched, wrapped(pkgutil.resolve_name(patched)))
    convicts(sums.total)


def test_a_change_that_mends_the_function_is_carried_too(sums, monkeypatch):
    monkeypatch.setattr(sums, "sloppy", sums.exact)
    monkeypatch.setattr(sums, "FAST", True)
    check(lambda x: sums.total(x))


def test_the_reference_has_the_callers_state(sums, monkeypatch):
    monkeypatch.setattr(sums, "FAST", True)
    convicts(lambda x: x.sum(1), op=None, reference=lambda line: sums.total(line[None])[0])


def test_another_module_of_the_same_name_is_not_taken_for_it(sums, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(write_library(tmp_path / "other", fast=True))
    check(sums.total)
    spec = importlib.util.spec_from_file_location("sums", tmp_path / "other/sums/__init__.py")
    spec.loader.exec_module(other := importlib.util.module_from_spec(spec))
    other.NUMBERS = True
    convicts(other.total)


def test_a_file_that_has_been_edited_since_its_import_does_not_count(sums):
    Path(sums.__file__).write_text(LIBRARY.replace("np.sum(x, 1)", "np.sum(x[:, 1:], 1)"))
    check(sums.total)


def test_what_cannot_be_carried_is_named(sums, monkeypatch):
    monkeypatch.setitem(sums.OPTIONS, "source", (line for line in "ab"))
    with pytest.raises(foldfuzz.Error, match="`sums.OPTIONS` has changed since its import, and cannot be pickled"):
        check(sums.total)


def test_a_script_and_a_module_that_checks_as_it_is_imported_are_not_run_again(tmp_path):
    (tmp_path / "script.py").write_text(
        "import foldfuzz, enum\nprint('ran')\nMode = enum.Enum('Mode', 'A B')\nMODE = Mode.A\n"
        "class Total:\n    def __call__(self, x):\n        return x.sum() * (MODE is Mode.A)\n"
        "foldfuzz.check(Total(), op='sum', size='1..9', cases=30)\nopen('runs', 'a').write('.')"
    )
    for words in (["script.py"], ["-c", "import script"]):
        subprocess.run([sys.executable, *words], cwd=tmp_path, env=os.environ, check=True)
    assert (tmp_path / "runs").read_text() == ".."
