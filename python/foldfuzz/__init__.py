"""Checks a reduction, a scan, a softmax or a norm against exact results.

    def test_softmax():
        foldfuzz.check(my_softmax, op="softmax", shape="rows", types=["f32"])

`serve` makes an adapter of a function, for a target file's `command`.
"""

from typing import TYPE_CHECKING, Any

from ._check import check
from ._report import Error, Finding, Report

if TYPE_CHECKING:
    from ._adapter import serve

__all__ = ["Error", "Finding", "Report", "check", "serve"]


def __getattr__(name: str) -> Any:
    # pytest imports this package as it starts, which is before a conftest.py can set up NumPy's environment.
    if name != "serve":
        raise AttributeError(f"module 'foldfuzz' has no attribute {name!r}")
    from ._adapter import serve

    return serve
