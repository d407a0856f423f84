"""Autotuned Triton kernels, on the CPU under Triton's interpreter."""

import importlib
import os
import sys

import foldfuzz
import pytest
from foldfuzz._compilers import Configurations
from foldfuzz._results import NoResultError

os.environ["TRITON_INTERPRET"] = "1"
torch, triton, tl = map(pytest.importorskip, ["torch", "triton", "triton.language"])

SMALL = {"op": "sum", "shape": "rows", "views": ["sliced"], "rows": 1, "seed": 1, "device": "cpu"}


@triton.jit
def add_rows(x, out, size, pitch, BLOCK: tl.constexpr, THE_MOST_TURNS_THAT_A_PROGRAM_TAKES: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    total = tl.zeros([BLOCK], tl.float32)
    for turn in tl.static_range(THE_MOST_TURNS_THAT_A_PROGRAM_TAKES):
        at = turn * BLOCK + tl.arange(0, BLOCK)
        total += tl.load(x + row * pitch + at, mask=at < size, other=0)
    tl.store(out + row, tl.sum(total, 0))


def config(block, **options):
    return triton.Config({"BLOCK": block, "THE_MOST_TURNS_THAT_A_PROGRAM_TAKES": 2}, **options)


def launch(kernel, x):
    out = x.new_empty(len(x))
    kernel[(len(x),)](x, out, x.shape[1], x.stride(0))
    return out


def test_the_last_of_384_configurations_is_convicted():
    kernel = triton.autotune([config(16, num_stages=n) for n in range(383)] + [config(2)], key=[])(add_rows)
    with pytest.raises(foldfuzz.Finding, match=r"mismatch.*config=383") as raised:
        foldfuzz.check(lambda x: launch(kernel, x), size="1..32", input="all 1", cases=400, no_shrink=True, **SMALL)
    assert raised.value.findings[0]["reproduced"] == "yes"


def test_the_configuration_that_fails_is_named():
    kernel = triton.autotune([config(16), config(2)], key=[])(add_rows)
    with pytest.raises(foldfuzz.Finding, match=r"It ran autotune configuration 1, .*add_rows\(BLOCK=2,"):
        foldfuzz.check(lambda x: launch(kernel, x), size="1..8", input="all 1", cases=20, **SMALL)


def test_an_autotuner_that_the_function_does_not_call_is_not_blamed():
    unused = triton.autotune([config(16), config(2)], key=[])(add_rows)
    with pytest.raises(foldfuzz.Finding) as raised:
        foldfuzz.check(lambda x: x[:, : len(unused.configs)].sum(1), size="1..32", cases=50, **SMALL)
    assert "autotune configuration" not in str(raised.value)


def test_configurations_that_the_autotuner_would_skip_are_no_findings():
    def fails(error):
        def hook(_):
            raise error()

        return config(2, pre_hook=hook)

    configs = [
        config(16),
        fails(lambda: triton.compiler.errors.CompileTimeAssertionFailure(None, None, "too small")),
        fails(lambda: triton.runtime.errors.PTXASError("too many registers")),
        config(4),
    ]
    pruning = {"perf_model": lambda BLOCK, **_: BLOCK == 4, "top_k": 3}
    kernel = triton.autotune(configs, key=[], prune_configs_by=pruning)(add_rows)
    assert foldfuzz.check(lambda x: launch(kernel, x), size="1..32", cases=200, **SMALL).cases > 20


def test_an_autotuner_that_is_made_in_the_call_is_not_left_to_choose():
    def row_sums(x):
        return launch(triton.autotune([config(16), config(2)], key=[])(add_rows), x)

    with pytest.raises(foldfuzz.Error, match="`add_rows` is made while the function runs"):
        foldfuzz.check(row_sums, size="1..32", cases=50, **SMALL)


def test_a_librarys_kernels_in_files_that_the_function_does_not_lead_to_add_no_configurations(tmp_path, monkeypatch):
    source = "import triton\n@triton.autotune([triton.Config({{}}, num_stages=n) for n in range({})], key=[])\n"
    for name, count in {"near": 2, "far": 9}.items():
        (tmp_path / f"{name}.py").write_text(source.format(count) + f"@triton.jit\ndef {name}(x):\n    pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    near, far = map(importlib.import_module, ["near", "far"])
    configurations = Configurations(lambda x: near.near[(1,)](x))
    assert configurations.describe() == "near(num_warps=4,num_stages=0);near(num_warps=4,num_stages=1)"
    configurations.number = 0
    with pytest.raises(NoResultError, match="does not show that it runs the autotuned kernel `far`"):
        configurations.run_one(None, far.far, (), {})
    del sys.modules["near"], sys.modules["far"]


INSTALLED = """\
import time, triton, triton.language as tl
time.sleep(0.35)

@triton.autotune([triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 4})], key=[])
@triton.jit
def add(x, out, size, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out, tl.sum(tl.load(x + at, mask=at < size, other=0), 0))

def row_sums(x):
    out = x.new_empty(1)
    add[(1,)](x, out, x.shape[1])
    return out
"""


def test_the_autotuner_of_an_installed_library_that_is_slow_to_import_is_seen_by_every_check(tmp_path, monkeypatch):
    (site := tmp_path / "site-packages").mkdir()
    (site / "slow_kernels.py").write_text(INSTALLED)
    monkeypatch.syspath_prepend(site)
    row_sums = importlib.import_module("slow_kernels").row_sums
    # A server imports only from the folders that it began with, and another environment has another server.
    monkeypatch.setenv("UNUSED", str(tmp_path))
    for _ in range(2):
        with pytest.raises(foldfuzz.Finding, match=r"mismatch.*config=1"):
            foldfuzz.check(row_sums, array="torch", size="1..8", input="all 1", cases=20, no_shrink=True, **SMALL)
