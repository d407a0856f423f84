"""What a function returns, raises or dies of is taken for what it is."""

import os
import signal
import time

import foldfuzz
import numpy as np
import pytest


def check(function, **keys):
    small = {"size": "1..300", "rows": "1..4", "seed": 1, "cases": 300, "no_shrink": True}
    return foldfuzz.check(function, **{"op": "sum", "shape": "rows", **small, **keys})


@pytest.mark.parametrize(
    ("function", "op", "type_name", "protocol"),
    [
        (lambda x: x.max(1).view("i1"), "max", "u8", 1),
        (lambda x: x.max(1).astype("i8") + 2**32, "max", "i32", 2),
        (lambda x: x.view("i1").sum(1), "sum", "u8", 2),
        (lambda x: x.sum(1), "or", "bool", 2),
        (lambda x: x.argmax(1) + 0.25, "argmax", "f32", 2),
        (lambda x: x.astype("f8").max(1, initial=-1e300), "max", "f32", 2),
    ],
)
def test_a_wrong_result_is_not_made_right_by_a_cast(function, op, type_name, protocol):
    with pytest.raises(foldfuzz.Finding, match="(?s)mismatch.*the function returned") as raised:
        check(function, op=op, types=type_name, protocol=protocol, cases=3000)
    assert raised.value.findings[0]["reproduced"] == "yes"


def test_an_unsigned_sum_may_wrap_or_be_wide():
    check(lambda x, op: getattr(x, {"product": "prod"}.get(op, op))(1), op=None, ops=["sum", "product"], types="u8")
    check(lambda x: x.sum(1, "u1", keepdims=True), types="u8")


def test_halves_are_held_to_sums_in_f32_and_to_the_type_that_is_returned():
    check(lambda x: x.sum(1, "f4").astype("f2"), types="f16", acc="f32")
    check(lambda x: x.sum(1, "f4"), types="f16")
    for sloppy in (lambda x: x.cumsum(1)[:, -1], lambda x: x.sum(1, "f4").astype("f2").astype("f4")):
        with pytest.raises(foldfuzz.Finding):
            check(sloppy, types="f16", size="1..9000", views=["contiguous"], cases=1000)


def test_a_lack_of_memory_is_no_finding():
    report = check(lambda x: np.empty(2**60, "u1") if x.shape[1] == 64 else x.sum(1), size="60..70")
    assert report.cases > 200


def killed_past(count):
    return lambda x: os.kill(os.getpid(), signal.SIGKILL) if x.size > count else x.sum(1)


def test_a_process_that_is_killed_as_for_its_memory_is_no_finding():
    with pytest.raises(foldfuzz.Error, match="refused: its process was killed"):
        check(killed_past(2**18), size=2**19, rows=1, views=["contiguous"], cases=2)
    with pytest.raises(foldfuzz.Error, match="cannot run even"):
        check(killed_past(0), rows=1)


def test_a_slow_first_call_is_no_hang():
    calls = []

    def builds_first(x):
        if not calls:
            calls.append(time.sleep(2))
        return x.sum(1)

    check(builds_first, timeout=1, cases=20)


def test_inputs_are_copied_where_the_memory_cannot_be_shared():
    def without_sharing(x):
        return x.sum(1)

    class Unshared:
        def __call__(self, x):
            return without_sharing(x)

        def __reduce__(self):
            script = "import foldfuzz._memory as it; it.Memory.__init__ = lambda *_: open('/nonexistent')"
            return eval, (f"exec({script!r}) or function", {"function": without_sharing})

    assert check(Unshared()).cases > 200
