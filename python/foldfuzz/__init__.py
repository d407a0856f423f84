"""Checks a reduction, a scan, a softmax or a norm against exact results.

    def test_softmax():
        foldfuzz.check(my_softmax, op="softmax", shape="rows", types=["f32"])

`compare` checks any function of several arrays, and its gradients, against a reference.

    def test_rms_norm():
        foldfuzz.compare(my_rms_norm, torch_rms_norm, inputs={"x": "T[rows, n]", "w": "T[n]", "eps": 1e-6}, grad=True)

`serve` makes an adapter of a function, for a target file's `command`.
"""

# Workers import this package as they start, and `typing` alone would double their time.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._adapter import serve
    from ._check import check
    from ._compare import compare
    from ._report import Error, Finding, Report

__all__ = ["Error", "Finding", "Report", "check", "compare", "serve"]


def __getattr__(name: str) -> object:
    # pytest imports this package as it starts, before a conftest.py can set up NumPy's environment, and each worker
    # imports it without a use for `check`.
    if name not in __all__:
        raise AttributeError(f"module 'foldfuzz' has no attribute {name!r}")
    import importlib

    module = {"check": "_check", "compare": "_compare", "serve": "_adapter"}.get(name, "_report")
    return getattr(importlib.import_module(f".{module}", __name__), name)


def __dir__() -> list[str]:
    return __all__
