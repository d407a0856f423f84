"""A long search calls a function in several processes, unless their calls could meet."""

import importlib
import itertools
import os
import time

import foldfuzz
import numpy as np
import pytest


@pytest.fixture
def processes(tmp_path, monkeypatch):
    """Checks a function, and counts the processes that called it."""
    monkeypatch.setenv("RAYON_NUM_THREADS", "2")

    def check(function, awaited=1, reference=None):
        ids, calls = tmp_path / "ids", itertools.count()

        def counted(x):
            os.makedirs(ids / str(os.getpid()), exist_ok=True)
            # On a busy machine the search must not end before the other processes have started.
            time.sleep(0.01 if next(calls) > 2000 and len(os.listdir(ids)) < awaited else 0.0003)
            return function(x)

        foldfuzz.check(
            counted,
            op=None if reference else "sum",
            reference=reference,
            gives="total",
            array="numpy",
            size="1..200",
            cases=3500,
            seed=1,
        )
        return len(os.listdir(ids))

    return check


def test_a_pure_function_gets_a_process_for_each_core_beside_its_first(processes):
    assert processes(np.sum, awaited=3) == 3


def test_a_variable_keeps_it_to_one(processes, monkeypatch):
    monkeypatch.setenv("RAYON_NUM_THREADS", "1")
    assert processes(np.sum) == 1


@pytest.mark.parametrize("role", ["function", "reference"])
def test_a_function_or_a_reference_that_writes_a_file_keeps_to_one_process(processes, tmp_path, role):
    def through_a_file(x):
        (tmp_path / "scratch").write_bytes(x.tobytes())
        return np.frombuffer((tmp_path / "scratch").read_bytes(), x.dtype).sum()

    assert processes(**{"function": np.sum, role: through_a_file}) == 1


def test_so_does_one_whose_module_holds_a_file_open_for_writing(processes, tmp_path, monkeypatch):
    (tmp_path / "mapped.py").write_text(
        f"import numpy as np\ncells = np.memmap({str(tmp_path / 'scratch')!r}, 'float32', 'w+', shape=200)\n"
        "def total(x):\n    cells[: len(x)] = x\n    return float(cells[: len(x)].sum())\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert processes(importlib.import_module("mapped").total) == 1
