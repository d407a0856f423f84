"""PyTorch's functions, settings and compiler. Each check imports PyTorch at least twice, so there are few."""

import re
import subprocess
import sys
from pathlib import Path

import foldfuzz
import numpy as np
import pytest

torch = pytest.importorskip("torch")


def check(function, **keys):
    small = {"size": "1..300", "rows": "1..4", "seed": 1, "cases": 200, "device": "cpu"}
    return foldfuzz.check(function, **{"op": "sum", "shape": "rows", **small, **keys})


def test_a_numpy_function_gets_numpys_arrays_though_its_file_imports_torch():
    example = re.search(r"```python\n(.*?)```", (Path(__file__).parent.parent / "README.md").read_text(), re.DOTALL)
    names = {"torch": torch, "__name__": "example"}
    exec(example[1], names)  # noqa: S102
    assert "numpy f32" in str(check(names["softmax"], op="softmax"))


def test_a_sum_of_bf16_passes_under_the_callers_settings_and_patches(monkeypatch, request):
    def settings():
        matmul = torch.backends.cuda.matmul
        modes = torch.is_autocast_enabled("cpu"), torch.is_grad_enabled(), np.geterr()["divide"]
        return torch.get_default_dtype(), torch.get_float32_matmul_precision(), matmul.allow_tf32, *modes

    monkeypatch.setattr(torch.nn.functional, "softsign", lambda x: x.sum(1))
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.backends.cuda.matmul.allow_tf32 = True
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.float64)
    # Only PyTorch's own code names what was patched.
    total = torch.nn.Softsign()
    with torch.autocast("cpu"), torch.no_grad(), np.errstate(divide="raise"):
        wanted = settings()
        check(lambda x: total(x) * (settings() == wanted), types=torch.bfloat16, acc=torch.float32, size="1..3000")


def test_a_compiled_function_is_never_run_eagerly():
    total = torch.compile(lambda x: x.sum(1) * torch.compiler.is_compiling(), backend="eager", dynamic=False)
    check(total, size="1..11", rows=1, views=["contiguous"], compile_ms=0)


def test_a_pasted_test_starts_from_a_tensor():
    with pytest.raises(foldfuzz.Finding, match=r"x = torch.tensor\(\[\[") as raised:
        check(lambda x: torch.relu(x).amax(1), op="max", size=2, rows=1, views=[], axes="poison=finite", no_shrink=True)
    test = str(raised.value).split("without foldfuzz:")[1].split("The seed was")[0]
    exec(test, names := {})  # noqa: S102
    with pytest.raises(AssertionError):
        names["test_function"]()


UNCOMPILED = """
import sys, foldfuzz, torch

def layer_norm(x):
    return torch.nn.functional.layer_norm(x, x.shape[1:])

@torch.library.custom_op("uncompiled::layer_norm", mutates_args=())
def custom(x: torch.Tensor) -> torch.Tensor:
    return layer_norm(x)

def function(x):
    assert "torch._dynamo" not in sys.modules
    assert "sympy" in sys.modules, "the fork server imports it before a comparison's first case"
    return custom(x)

def main():
    foldfuzz.compare(function, layer_norm, inputs={"x": "T[r, n]"}, types=["f32"], device="cpu", cases=30, seed=1)
"""


def test_neither_a_custom_operator_nor_rounding_imports_the_compiler(tmp_path):
    (tmp_path / "uncompiled.py").write_text(UNCOMPILED)
    subprocess.run([sys.executable, "-c", "import uncompiled; uncompiled.main()"], cwd=tmp_path, check=True)
