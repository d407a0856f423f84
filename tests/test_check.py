"""Tests of `foldfuzz.check`, as installed from the wheel."""

import functools
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import foldfuzz
import numpy as np
import pytest
from foldfuzz._command import program

ROOT = Path(__file__).resolve().parent.parent
SMALL = {"size": "1..100", "rows": "1..6", "seed": 1, "cases": 400}


def row_sums(x):
    return x.sum(1)


def short_sums(x):
    return x[:, :32].sum(1)


def memory_order_sums(x):
    return x.ravel("K").reshape(x.shape).sum(1)


def check_rows(function, **keys):
    return foldfuzz.check(function, **{"op": "sum", "shape": "rows", "types": ["i32"], **SMALL, **keys})


def pasted_test(finding, **names):
    """The test in a finding's message, as a function."""
    exec(str(finding).split("without foldfuzz:")[1].split("The seed was")[0], names)  # noqa: S102
    return next(value for name, value in names.items() if name.startswith("test_"))


def test_the_readmes_example_passes_and_pytest_says_what_it_covered(tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "test_example.py").write_text(example[1])
    printed = subprocess.check_output([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, text=True)
    assert re.search(r"test_example.py::test_softmax  softmax \(softmax; numpy f32\): passed [\d,]+ cases", printed)
    assert {path.name for path in tmp_path.iterdir()} <= {"test_example.py", "__pycache__", ".pytest_cache"}


def test_the_command_is_found_where_pip_target_puts_it(tmp_path):
    shutil.copytree(Path(foldfuzz.__file__).parent, tmp_path / "foldfuzz")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/foldfuzz").symlink_to(program())
    (tmp_path / "foldfuzz-0.dist-info").mkdir()
    (tmp_path / "foldfuzz-0.dist-info/METADATA").write_text("Name: foldfuzz\nVersion: 0\n")
    (tmp_path / "foldfuzz-0.dist-info/RECORD").write_text("../../bin/foldfuzz,,\n")
    script = (
        "import foldfuzz._command; print(foldfuzz._command.program(), foldfuzz.check(sum, op='sum', size=3, cases=9))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).startswith(
        f"{tmp_path}/bin"
    )


def test_the_command_needs_neither_opencl_nor_cuda_to_start():
    command = Path(sys.executable).with_name("foldfuzz")
    assert subprocess.check_output([command, "--version"], text=True).startswith("foldfuzz ")
    assert not re.search("OpenCL|cuda", subprocess.check_output(["ldd", command], text=True))


def test_a_finding_has_the_smallest_case_its_rule_and_a_test_that_fails():
    with pytest.raises(foldfuzz.Finding, match="size <= 32") as raised:
        check_rows(short_sums)
    assert isinstance(raised.value, AssertionError) and raised.value.findings[0]["size"] == 33
    assert "x = np.array([[" in str(raised.value) and "poison" not in str(raised.value)
    pasted_test(raised.value, short_sums=row_sums)()
    with pytest.raises(AssertionError):
        pasted_test(raised.value, short_sums=short_sums)()


def first_columns(x, count):
    return x[:, :count].sum(1)


def test_the_pasted_test_of_a_lambda_or_a_partial_runs():
    count = 5
    for function in (lambda x: x[:, :count].sum(1), functools.partial(first_columns, count=count)):
        with pytest.raises(foldfuzz.Finding) as raised:
            check_rows(function)
        with pytest.raises(AssertionError):
            pasted_test(raised.value, first_columns=first_columns)()
        pasted_test(re.sub(r"count ?= ?5", "count=99", str(raised.value)), first_columns=first_columns)()


def test_the_pasted_test_has_poison_if_the_function_reads_it():
    def one_too_many(x):
        return np.lib.stride_tricks.as_strided(x, (len(x) + 1,)).sum()

    with pytest.raises(foldfuzz.Finding, match="np.full") as raised:
        foldfuzz.check(one_too_many, op="sum", views=["contiguous"], size="1..9", cases=50)
    with pytest.raises(AssertionError):
        pasted_test(raised.value)()


def test_a_pass_returns_a_report_and_dtypes_name_types():
    report = check_rows(row_sums, types=[np.int32, np.dtype("float32"), "uint8"])
    assert isinstance(report, foldfuzz.Report) and report.cases >= 300 and report.seed == 1
    assert "i32, f32, u8" in str(report) and all(isinstance(sentence, str) for sentence in report.untried)


def test_what_the_function_and_the_reference_print_is_shown(capsys):
    def loud(x):
        print("from the function")
        return x.sum(1)

    check_rows(loud, op=None, reference=lambda x: print("from the reference") or x.sum(), types="f64", cases=20)
    assert {"from the function", "from the reference"} <= set(capsys.readouterr().out.splitlines())


def test_a_check_adds_nothing_to_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    check_rows(row_sums, cases=20)
    before = set(tmp_path.rglob("*"))
    check_rows(lambda x: x.sum(-1), cases=20)
    assert set(tmp_path.rglob("*")) == before


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_the_command_and_its_workers_end_when_the_caller_is_killed(tmp_path):
    script = """if True:
        import foldfuzz, os
        def total(x):
            with open("fifo", "w") as fifo:
                fifo.write(f"{os.getpid()} {os.getppid()} " + open(f"/proc/{os.getppid()}/stat").read().split()[3])
            os.read(os.pipe()[0], 1)
        foldfuzz.check(total, op="sum", time="1h", timeout="1h")"""
    os.mkfifo(tmp_path / "fifo")
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}
    ) as caller:
        started = [int(pid) for pid in (tmp_path / "fifo").read_text().split()]
        caller.kill()
    end = time.monotonic() + 60
    while any(map(is_running, started)) and time.monotonic() < end:
        time.sleep(0.05)
    left = list(filter(is_running, started))
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    assert len(started) == 3 and not left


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


def test_out_keeps_the_users_files_and_the_findings_of_other_checks(tmp_path):
    (tmp_path / "junit.xml").write_text("mine")
    with pytest.raises(foldfuzz.Finding):
        check_rows(short_sums, out=tmp_path, no_shrink=True)
    assert (tmp_path / "junit.xml").read_text() == "mine" and (tmp_path / "foldfuzz-1/junit.xml").exists()
    check_rows(lambda x: x.max(1), op="max", out=tmp_path, cases=50)
    check_rows(row_sums, types=["f32"], out=tmp_path, cases=50)
    with pytest.raises(foldfuzz.Finding):
        check_rows(short_sums, out=tmp_path, size=[1, 2], no_shrink=True)


def test_a_function_that_raises_only_on_its_first_cases_is_a_finding():
    with pytest.raises(foldfuzz.Finding, match="IndexError"):
        check_rows(lambda x: x.sum(1) + 0 * x[:, 1], no_shrink=True)


def rms_norm(x, w, eps):
    return x / np.sqrt((x * x).mean(1, keepdims=True) + eps) * w


@pytest.mark.parametrize(
    ("function", "keys", "message"),
    [
        (lambda x: x.summ(1), {}, r"(?s)raises on every case.*AttributeError.*Traceback.*in <lambda>"),
        (lambda x: np.zeros(len(x) + 1), {}, r"returned the shape \(\d+,\), not \(\d+,\)"),
        (lambda x: x.sum(1)[None], {"rows": "2..6"}, r"returned the shape \(1, \d\), not"),
        (lambda x: x.cumsum(1).ravel(), {"gives": "scan", "size": "2..9"}, "returned the shape"),
        (lambda x: None, {}, "returned NoneType"),
        (rms_norm, {"op": "rms_norm", "types": "f32"}, "no value for the parameter `w`.*weight, bias, eps"),
        (row_sums, {"require": "size > 1000"}, "could not be checked"),
        (row_sums, {"types": "bf16"}, "(?s)could not be checked.*only PyTorch and JAX have bf16"),
        (row_sums, {"types": complex}, "no type for"),
        (row_sums, {"shape": "row"}, "did you mean `rows`"),
        (row_sums, {"size": "many"}, "`size`"),
        (row_sums, {"device": "nosuch"}, "nosuch"),
        (row_sums, {"op": None}, "either `op`"),
    ],
)
def test_a_function_that_cannot_be_checked_is_an_error_that_speaks_of_the_call(function, keys, message):
    with pytest.raises(foldfuzz.Error, match=message) as raised:
        check_rows(function, **keys)
    assert not re.search(r"\.toml|target file|sent_| --\w|^error: |seed \d+ on", str(raised.value))


def test_a_keyword_that_does_not_exist_is_a_type_error():
    with pytest.raises(TypeError, match="shap"):
        check_rows(row_sums, shap="rows")


def test_a_library_is_imported_once_for_all_checks_and_a_crash_ends_only_its_worker(tmp_path):
    log = tmp_path / "parents"

    def row_sums(x, crashes):
        with open(log, "a") as file:
            print(os.getpid(), os.getppid(), file=file)
        return os.abort() if crashes and x.shape[1] > 4 else x.sum(1)

    keys = {"op": "sum", "shape": "rows", "size": "1..9", "rows": 1, "cases": 20, "no_shrink": True}
    with pytest.raises(foldfuzz.Finding, match="SIGABRT") as raised:
        foldfuzz.check(lambda x: row_sums(x, True), **keys)
    assert raised.value.findings[0]["reproduced"] == "yes"
    crashed = [line.split() for line in log.read_text().splitlines()]
    log.unlink()
    foldfuzz.check(lambda x: row_sums(x, False), **keys)
    ((worker, server),) = {tuple(line.split()) for line in log.read_text().splitlines()}
    # The last call was the reproducer's.
    assert crashed[0][0] != worker and {parent for _, parent in crashed} == {server}


def test_a_reproducer_that_shows_nothing_in_a_forked_process_gets_a_new_one():
    def row_sums(x):
        is_forked_reproducer = "foldfuzz._forkserver" in sys.modules and "FOLDFUZZ_CHANNEL" not in os.environ
        return x.sum(1) + (not is_forked_reproducer)

    with pytest.raises(foldfuzz.Finding) as raised:
        check_rows(row_sums, no_shrink=True)
    assert raised.value.findings[0]["reproduced"] == "yes"


def test_a_slow_installed_module_is_imported_once_more_unless_it_starts_a_thread(tmp_path, monkeypatch):
    (site := tmp_path / "site-packages").mkdir()
    note = f"open({str(tmp_path / 'log')!r}, 'a').write(__name__ + ' ')"
    (site / "slow.py").write_text(f"import time; time.sleep(0.35); {note}")
    thread = "threading.Thread(target=threading.Event().wait, daemon=True).start()"
    (site / "threaded.py").write_text(f"import slow, threading; {thread}; {note}")
    (tmp_path / "uses_both.py").write_text("import threaded\ndef row_sums(x): return x.sum(1)")
    monkeypatch.syspath_prepend(site)
    monkeypatch.syspath_prepend(tmp_path)
    # Another environment has another server.
    monkeypatch.setenv("UNUSED", str(tmp_path))
    for _ in range(2):
        (tmp_path / "log").write_text("")
        foldfuzz.check(__import__("uses_both").row_sums, op="sum", shape="rows", size="1..9", rows=1, cases=20)
    assert set((tmp_path / "log").read_text().split()) == {"threaded"}


def test_a_slow_function_gets_few_calls_and_an_id_that_does_not_depend_on_how_far_shrinking_came(tmp_path):
    def slow(x):
        with open(tmp_path / "calls", "a") as file:
            file.write(".")
        time.sleep(0.3)
        return x[:, :100].sum(1)

    keys = {"op": "sum", "shape": "rows", "size": "1000..100000", "array": "numpy"}
    with pytest.raises(foldfuzz.Finding, match="Shrinking was stopped to keep to the time") as cut:
        foldfuzz.check(slow, time=0.1, seed=1, **keys)
    assert len((tmp_path / "calls").read_text()) < 50
    with pytest.raises(foldfuzz.Finding) as unshrunk:
        foldfuzz.check(slow, time=0.1, seed=2, no_shrink=True, **keys)
    assert cut.value.findings[0]["id"] == unshrunk.value.findings[0]["id"]


def test_a_reference_is_called_once_for_a_line_whose_result_is_in_no_doubt(tmp_path):
    def largest(line):
        with open(tmp_path / "calls", "a") as file:
            file.write(".")
        return line.max()

    report = foldfuzz.check(lambda x: x.max(1), reference=largest, shape="rows", **SMALL | {"rows": 1})
    assert 300 < len((tmp_path / "calls").read_text()) < 2 * report.cases


@pytest.mark.parametrize("rows", [2, 5000])
def test_results_in_doubt_get_the_bounds_that_experiments_give(rows):
    def softplus(x):
        return np.log(1 + np.exp(x))

    # In f32 the sum has lost most digits of the result, whose own size would allow it far less.
    keys = {"reference": softplus, "shape": "rows", "size": 40, "rows": rows, "input": "all -14", "seed": 1}
    assert foldfuzz.check(softplus, cases=4, **keys).cases == 4
    with pytest.raises(foldfuzz.Finding):
        foldfuzz.check(lambda x: softplus(x) + 1e-3, cases=4, no_shrink=True, **keys)


def test_a_result_that_is_wrong_once_is_held_to_a_reference_too(tmp_path):
    def once(x):
        if x.shape[1] > 50 and np.isfinite(x).all() and not (tmp_path / "seen").exists():
            (tmp_path / "seen").touch()
            return np.full(len(x), np.nan, x.dtype)
        return x.max(1)

    with pytest.raises(foldfuzz.Finding) as raised:
        foldfuzz.check(once, reference=np.max, shape="rows", **SMALL)
    assert raised.value.findings[0]["unconfirmed"]


def test_an_error_names_the_line_on_which_the_reference_raised():
    with pytest.raises(foldfuzz.Error, match="fails on a line of 7 elements: it raised KeyError"):
        reference = {1: np.max, 2: np.max, 9: np.max}
        foldfuzz.check(
            lambda x: x.max(1), reference=lambda x: reference[len(x)](x), shape="rows", **SMALL | {"size": [1, 2, 7, 9]}
        )


def log_softmax(x):
    return x - np.logaddexp.reduce(x)


def entropy_by_logits(x):
    top = x.max()
    powers = np.exp(x - top)
    return top + np.log(powers.sum()) - (powers * x).sum() / powers.sum()


@pytest.mark.parametrize(
    ("element", "temperature", "line"), [("f64", 1, "-6 5"), ("f32", 0.1, "1.73 -1.83"), ("f16", 1, "2.93 -3.58")]
)
def test_an_entropy_may_be_a_difference_of_logits(element, temperature, line):
    def entropy(x):
        logs = log_softmax(x / temperature)
        return -np.exp(logs) @ logs

    keys = {"reference": entropy, "types": [element], "size": 2, "input": f"list {line}", "cases": 1, "array": "numpy"}
    assert foldfuzz.check(lambda x: entropy_by_logits(x / temperature), **keys).cases == 1
    with pytest.raises(foldfuzz.Finding):
        foldfuzz.check(lambda x: entropy_by_logits(x / temperature / 8), no_shrink=True, **keys)


def test_a_total_may_hold_the_square_of_a_serial_sum():
    def squared_shares(x, total):
        powers = np.exp(x - x.max())
        return total((powers / total(powers)) ** 2)

    keys = {"types": ["f32"], "size": 2802, "input": "all 0 [0]=17", "cases": 1, "array": "numpy"}
    keys["reference"] = lambda x: squared_shares(x, np.sum)
    assert foldfuzz.check(lambda x: squared_shares(x, lambda terms: np.cumsum(terms)[-1]), **keys).cases == 1


def test_an_eps_in_the_logarithm_of_an_entropy_is_found():
    def entropy(x, eps=0.0):
        powers = np.exp(x - x.max())
        shares = powers / powers.sum()
        return -shares @ np.log(shares + eps)

    keys = {"types": ["f32"], "size": 200, "input": "all 0", "cases": 1, "array": "numpy"}
    with pytest.raises(foldfuzz.Finding):
        foldfuzz.check(lambda x: entropy(x, 1e-6), reference=lambda x: entropy(x), no_shrink=True, **keys)


def test_a_threshold_is_found_that_shows_only_when_a_whole_line_is_just_past_it():
    def softplus(x):
        return np.logaddexp(0, x)

    keys = {"types": ["f16"], "size": "1..4", "cases": 20_000, "time": 60, "seed": 1, "array": "numpy"}
    with pytest.raises(foldfuzz.Finding):
        foldfuzz.check(lambda x: np.where(x > 3, x, softplus(x)).mean(), reference=lambda x: softplus(x).mean(), **keys)


def test_a_gate_whose_terms_cancel_passes_against_a_spelling_that_has_none():
    def inner(x):
        return 0.7978845608 * (x + 0.044715 * x**3)

    keys = {"reference": lambda x: x / (1 + np.exp(-2 * inner(x))), "shape": "rows", "size": 2, "rows": 1, "seed": 1}
    keys |= {"input": "all -64 [1]=-5", "cases": 2}
    assert foldfuzz.check(lambda x: x / 2 * (1 + np.tanh(inner(x))), **keys).cases == 2
    with pytest.raises(foldfuzz.Finding):
        foldfuzz.check(lambda x: x / (1 + np.exp(-1.702 * x)), no_shrink=True, **keys)
