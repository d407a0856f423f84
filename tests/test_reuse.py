"""On a GPU a check takes over the last one's worker, and its adapter if nothing tells that from a new one."""

import ctypes
import importlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import foldfuzz
import numpy as np
import pytest
from foldfuzz import _servers

LIBRARY = """
import functools, os
import numpy as np

WIDTH, WORKSPACES = 1000, {}

def told(result):
    print(os.getpgrp(), os.getpid())
    return result

def total(x):
    return told(np.sum(x[:, :WIDTH], 1))

def most(x):
    return told(np.max(x, 1))

def sized_once(x):
    return told(x[:, : WORKSPACES.setdefault("width", x.shape[1])].sum(1))

@functools.lru_cache
def workspace(name):
    return {}

def sized_in_a_cache(x):
    return told(x[:, : workspace("sum").setdefault("width", x.shape[1])].sum(1))
"""


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(_servers, "may_open_gpu", lambda *_: True)
    # A search that is slow on a busy machine would start further adapters, and then keep none.
    monkeypatch.setenv("RAYON_NUM_THREADS", "1")


@pytest.fixture
def sums(tmp_path, monkeypatch):
    (tmp_path / "kept_sums.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("kept_sums")
    del sys.modules["kept_sums"]


def check(function, **keys):
    small = {"size": "1..40", "rows": "1..3", "seed": 1, "cases": 30, "no_shrink": True, "array": "numpy"}
    return foldfuzz.check(function, **{"op": "sum", "shape": "rows", **small, **keys})


@pytest.fixture
def passes(capsys):
    """Gives the ids of the worker and of the adapter that a check has passed in."""

    def run(function, **keys):
        capsys.readouterr()
        check(function, **keys)
        (ids,) = set(capsys.readouterr().out.splitlines())
        return tuple(map(int, ids.split()))

    return run


def convicts(function, verdict="mismatch", **keys):
    with pytest.raises(foldfuzz.Finding, match=verdict):
        check(function, **keys)


def has_ended(process):
    end = time.monotonic() + 30
    while (exists := Path(f"/proc/{process}").exists()) and time.monotonic() < end:
        time.sleep(0.05)
    return not exists


def test_functions_that_leave_no_trace_share_both_processes(sums, passes):
    first = passes(sums.total)
    assert passes(sums.most, op="max") == first
    assert passes(lambda x: sums.most(x), op="max", types=["f16", "f64"]) == first
    convicts(sums.most)


def test_so_do_those_of_pytorch(sums, passes):
    torch = pytest.importorskip("torch")
    # An adapter changes its settings.
    importlib.import_module("torch._dynamo")
    first = passes(lambda x: sums.told(x.sum(1)), array="torch")
    assert passes(lambda x: sums.told(torch.softmax(x, 1)), op="softmax", array="torch") == first


def test_so_do_those_that_are_compared(sums, passes, capsys):
    first = passes(sums.total)
    foldfuzz.compare(sums.most, lambda x: x.max(1), inputs={"x": "T[r, n]"}, array="numpy", cases=10, seed=1)
    assert set(capsys.readouterr().out.splitlines()) == {"{} {}".format(*first)}
    assert passes(sums.total) == first


def test_a_later_check_has_its_own_variables_and_working_folder(sums, passes, tmp_path, monkeypatch):
    def total(x):
        return sums.total(x) * (os.environ["PYTEST_CURRENT_TEST"] == "later" and os.path.exists("kept_sums.py"))

    first = passes(sums.total)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTEST_CURRENT_TEST", "later")
    assert passes(total) == first


def test_a_change_of_the_callers_and_its_undoing_both_count(sums, passes, monkeypatch):
    worker, adapter = passes(sums.total)
    monkeypatch.setattr(sums, "WIDTH", 50)
    later = passes(sums.total)
    assert later[0] == worker and later[1] != adapter
    monkeypatch.setattr(sums, "WIDTH", 8)
    convicts(sums.total)
    passes(sums.total, size="1..8")
    monkeypatch.setattr(sums, "WIDTH", 1000)
    passes(sums.total)


def test_a_patch_to_a_library_does_not_outlive_its_check(sums, passes):
    def patching(x):
        np.amin = lambda x, axis: x.sum(axis)
        return sums.total(x)

    passes(patching)
    convicts(lambda x: getattr(np, "xamin"[1:])(x, 1))


def test_nor_does_a_setting(sums, passes):
    with np.errstate(over="ignore"):
        adapter = passes(sums.total)[1]
    assert passes(sums.total)[1] != adapter


@pytest.mark.parametrize("name", ["sized_once", "sized_in_a_cache"])
def test_what_a_function_keeps_from_one_check_hides_no_fault_in_the_next(sums, passes, name):
    passes(getattr(sums, name), size=100)
    convicts(getattr(sums, name), cases=200)


def test_a_module_that_only_the_function_imports_is_read_again(sums, passes, tmp_path):
    def total(x):
        import kept_late

        return sums.told(x[:, : kept_late.WIDTH].sum(1))

    (tmp_path / "kept_late.py").write_text("WIDTH = 1000")
    passes(total)
    (tmp_path / "kept_late.py").write_text("WIDTH = 8")
    convicts(total)


def test_a_cache_that_the_import_has_filled_stays_so(sums, passes, tmp_path):
    (tmp_path / "kept_config.py").write_text("import kept_sums\nkept_sums.workspace('sum')['width'] = 1000")
    config = importlib.import_module("kept_config")
    for _ in range(2):
        passes(lambda x: config.kept_sums.sized_in_a_cache(x))


def test_a_local_class_loses_an_attribute_with_the_callers(sums, passes):
    class Sloppy:
        def total(self, x):
            return sums.total(x[:, :8])

    class Mended(Sloppy):
        total = staticmethod(sums.total)

    passes(lambda x: Mended().total(x))
    del Mended.total
    convicts(lambda x: Mended().total(x))


def test_a_module_that_was_reloaded_is_imported_again(sums, passes, tmp_path):
    text = LIBRARY + "class Whole: width = 1000\nclass Tiled: width = 8\nclass Sum(BASE): pass"
    for base, verdict in (("Whole", passes), ("(Tiled)", convicts)):
        (tmp_path / "kept_sums.py").write_text(text.replace("BASE", base))
        importlib.reload(sums)
        verdict(lambda x: sums.total(x[:, : sums.Sum.width]))


def test_what_fails_only_after_another_function_is_not_accused(sums, passes):
    def deep(x, depth=500):
        return deep(x, depth - 1) if depth else sums.total(x)

    passes(lambda x: sys.setrecursionlimit(200) or sums.total(x))
    check(deep)


def test_a_wrong_result_that_shows_only_once_is_a_finding_in_a_kept_adapter_too(sums, passes):
    adapter = passes(sums.total)[1]
    convicts(lambda x: x.sum(1) + (os.getpid() == adapter))


def test_no_process_stays_after_a_function_that_has_started_a_program(sums, passes):
    def total(x):
        if not sums.WORKSPACES:
            sums.WORKSPACES["helper"] = subprocess.Popen(["sleep", "600"])
        return sums.total(x)

    assert passes(total)[0] != passes(sums.total)[0]


@pytest.mark.parametrize("trace", ["machine code", "a thread"])
def test_an_adapter_with_state_that_cannot_be_seen_is_not_kept(sums, passes, trace):
    def total(x):
        if trace == "machine code":
            ctypes.CDLL("libresolv.so.2")
        else:
            threading.Thread(target=time.sleep, args=[60], daemon=True).start()
        return sums.total(x)

    first, second = passes(total), passes(sums.total)
    assert first[0] == second[0] and first[1] != second[1]


def test_a_crash_in_a_kept_adapter_is_a_finding_and_nothing_stays_after_one(sums, passes):
    first = passes(sums.total)
    convicts(lambda x: os.abort() if x.shape[1] > 8 else x.sum(1), "SIGABRT")
    assert all(map(has_ended, first))
    assert passes(sums.total)[0] != first[0]


@pytest.mark.parametrize("which", [0, 1])
def test_a_kept_process_that_has_died_is_replaced(sums, passes, which):
    first = passes(sums.total)
    os.kill(first[which], signal.SIGKILL)
    assert has_ended(first[which])
    assert passes(sums.total)[which] != first[which]


def test_both_end_when_no_check_follows(sums, passes):
    assert all(map(has_ended, passes(sums.total)))


def test_both_end_with_the_caller(sums, tmp_path):
    script = """
import foldfuzz, foldfuzz._servers, kept_sums
foldfuzz._servers.may_open_gpu = lambda *_: True
foldfuzz.check(kept_sums.total, op="sum", shape="rows", size=8, rows=2, cases=10)
"""
    done = subprocess.run(
        [sys.executable, "-Werror", "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert not done.stderr and all(map(has_ended, done.stdout.split()[:2]))
