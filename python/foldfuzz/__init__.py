"""Checks a reduction, a scan, a softmax or a norm against exact results.

    def test_softmax():
        foldfuzz.check(my_softmax, op="softmax", shape="rows", types=["f32"])

`serve` makes an adapter of a function, for a target file's `command`.
"""

from ._adapter import serve
from ._check import Error, Finding, check

__all__ = ["Error", "Finding", "check", "serve"]
