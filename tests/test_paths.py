"""Paths that few shapes take, and the lines that no case reached."""

import csv
import inspect
import json
import os
import subprocess
import sys

import foldfuzz
import numpy as np
import pytest
from foldfuzz._command import program

WIDE = 4544
ROWS = {"op": "sum", "shape": "rows", "types": ["f32"], "array": "numpy", "seed": 1}


def lines_with(function, word):
    lines, first = inspect.getsourcelines(function)
    return [f"{__file__}:{first + number}" for number, line in enumerate(lines) if word in line]


def is_special(rows, n):
    return n == WIDE and rows == 3


class Layer:
    def __init__(self, hidden):
        self.hidden = hidden

    def __call__(self, x):
        return (x[:, :-1] if x.shape[1] // 128 == self.hidden else x).sum(1)


@pytest.mark.parametrize(
    ("function", "size"),
    [(lambda x: (x[:, :-1] if is_special(*x.shape) else x).sum(1), WIDE), (Layer(173), 173 * 128)],
)
def test_a_fault_behind_the_codes_own_numbers_is_found(function, size):
    with pytest.raises(foldfuzz.Finding) as raised:
        foldfuzz.check(function, **ROWS, cases=20_000, no_shrink=True)
    assert size <= raised.value.findings[0]["size"] < size + 128


def helper(x):
    if x.ndim > 2:
        raise ValueError("never")
    return x.sum(1)


def branching(x):
    if x.shape[1] == 777:
        return helper(x[:, ::-1])
    if x.shape[1] > 1000:
        return "never"
    return helper(x)


def test_the_lines_that_never_ran_are_named_and_marked(tmp_path):
    report = foldfuzz.check(branching, **ROWS, size="1..1000", rows="1..9", cases=3000, out=tmp_path / "out")
    assert report.unreached == lines_with(helper, "never") + lines_with(branching, "never")
    assert "Unreached: test_paths.py:" in str(report)
    assert (tmp_path / "out/report.html").read_text().count("never&quot;") == 2


def test_lines_that_first_run_within_an_import_count_when_the_function_runs_them(tmp_path, monkeypatch):
    (tmp_path / "lazy.py").write_text(
        "def total(x):\n    if x is None:\n        return 0\n    return x.sum(1)\ntotal(None)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    report = foldfuzz.check(lambda x: __import__("lazy").total(x), **ROWS, size="1..99", rows="1..9", cases=200)
    assert report.unreached == [f"{tmp_path / 'lazy.py'}:3"]


def test_compare_names_the_functions_lines_and_not_the_references():
    def function(x):
        if x.shape[0] < 0:
            return "never"
        return np.sum(x, 1)

    report = foldfuzz.compare(function, helper, inputs={"x": "T[rows, n]"}, cases=200, seed=1)
    assert report.unreached == lines_with(function, "never")


def test_a_campaign_keeps_a_case_for_each_path_and_runs_those_first_the_next_night(tmp_path):
    (tmp_path / "f.py").write_text("def f(x):\n    if len(x) > 77:\n        return x[::-1].sum()\n    return x.sum()\n")
    (tmp_path / "f.toml").write_text('python = "f.py:f"\narray = "numpy"\ntypes = ["f32"]\nops = ["sum"]\n')

    def night(budget):
        (tmp_path / "nightly.toml").write_text(f'targets = ["f.toml"]\nsize = "1..200"\n{budget}\n')
        command = [program(), "campaign", "nightly.toml", "--log", "all"]
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHON": sys.executable}, check=True)
        folder = max((tmp_path / "nights").glob("2*"))
        kept = json.loads((folder / "record.json").read_text())["watch"]["paths"]["f"]
        with open(folder / "cases.csv") as file:
            return [[(int(case["size"]), case["input"]) for case in cases] for cases in (kept, csv.DictReader(file))]

    kept, _ = night('time = "1s"')
    assert sorted(size > 77 for size, _ in kept) == [False, True]
    again, ran = night("cases = 200")
    assert again == kept == ran[:2]


@pytest.mark.parametrize("watch", ["_effects.Effects()", "_monitored.lines_for(print, True, False)"])
def test_a_watch_on_a_function_is_silent_while_python_ends(watch):
    script = (
        f"import gc, sys\nfrom foldfuzz import _effects, _monitored\n{watch}\n"
        "class Late:\n    def __del__(self, audited=id):\n        audited(self)\n"
        "late, sys.kept = Late(), sys.modules[__name__]\ngc.freeze()"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr == ""
