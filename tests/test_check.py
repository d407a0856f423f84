"""Tests of `foldfuzz.check`, as installed from the wheel."""

import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import foldfuzz
import numpy as np
import pytest

ROOT = Path(__file__).resolve().parent.parent
SMALL = {"size": "1..100", "rows": "1..6", "seed": 1, "cases": 400}


def row_sums(x):
    return x.sum(1)


def short_sums(x):
    return x[:, :32].sum(1)


def memory_order_sums(x):
    return x.ravel("K").reshape(x.shape).sum(1)


def check_rows(function, **keys):
    foldfuzz.check(function, **{"op": "sum", "shape": "rows", "types": ["i32"], **SMALL, **keys})


def test_the_readmes_example_passes(tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "test_example.py").write_text(example[1])
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, check=True)
    assert {path.name for path in tmp_path.iterdir()} <= {"test_example.py", "__pycache__", ".pytest_cache"}


def test_the_command_needs_neither_opencl_nor_cuda_to_start():
    command = Path(sys.executable).with_name("foldfuzz")
    assert subprocess.check_output([command, "--version"], text=True).startswith("foldfuzz ")
    assert not re.search("OpenCL|cuda", subprocess.check_output(["ldd", command], text=True))


def test_a_finding_has_the_smallest_case_its_rule_and_a_test_that_fails():
    with pytest.raises(foldfuzz.Finding, match="size <= 32") as raised:
        check_rows(short_sums)
    assert isinstance(raised.value, AssertionError) and raised.value.findings[0]["size"] == 33
    test = str(raised.value).split("without foldfuzz:")[1].split("The seed was")[0]
    for function, passes in [(short_sums, False), (row_sums, True)]:
        names = {"short_sums": function}
        exec(test, names)  # noqa: S102
        try:
            names["test_short_sums"]()
        except AssertionError:
            assert not passes
        else:
            assert passes


def test_a_closure_is_checked_against_a_reference_that_gives_arrays():
    scale = 3
    check_rows(lambda x: scale * x.cumsum(1, "f8"), op=None, reference=lambda x: scale * x.cumsum(), types=["f32"])
    with pytest.raises(foldfuzz.Finding):
        check_rows(lambda x: x.cumsum(1), op=None, reference=lambda x: scale * x.cumsum(), types=["f32"])


def test_a_view_that_the_function_mishandles_is_named_and_can_be_turned_off():
    with pytest.raises(foldfuzz.Finding, match="view=transposed") as raised:
        check_rows(memory_order_sums, cases=4000)
    assert raised.value.findings[0]["reproduced"] == "yes"
    check_rows(memory_order_sums, views=["contiguous", "sliced", "strided", "offset"])


@pytest.mark.parametrize(("end", "verdict"), [(os.abort, "crash"), (lambda: time.sleep(1000), "hang")])
def test_a_crash_or_a_hang_is_a_finding(end, verdict):
    with pytest.raises(foldfuzz.Finding, match=verdict):
        check_rows(lambda x: end() if x.shape[1] > 50 else x.sum(1), no_shrink=True, timeout=1)


def test_earlier_findings_are_tried_first(tmp_path):
    with pytest.raises(foldfuzz.Finding):
        check_rows(short_sums, out=tmp_path)
    with pytest.raises(foldfuzz.Finding, match="size 33"):
        check_rows(short_sums, out=tmp_path, size=[1, 2])
    check_rows(row_sums, out=tmp_path)


LOCK = threading.Lock()


@pytest.mark.parametrize(
    ("function", "keys", "message"),
    [
        (lambda x: x.summ(1), {}, r"(?s)raises on every case: AttributeError.*Traceback.*in <lambda>"),
        (lambda x: np.zeros(len(x) + 1), {}, r"returned \d+ results, and the case has"),
        (lambda x: None, {}, "returned NoneType"),
        (lambda x: LOCK, {}, "cannot be sent to a worker"),
        (row_sums, {"require": "size > 1000"}, "no case was judged"),
        (row_sums, {"shap": "rows"}, "did you mean `shape`"),
    ],
)
def test_a_function_that_cannot_be_checked_is_an_error_and_no_finding(function, keys, message):
    with pytest.raises(foldfuzz.Error, match=message):
        check_rows(function, **keys)
