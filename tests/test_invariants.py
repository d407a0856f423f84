"""`invariant`, through `check` and `compare`."""

import itertools

import foldfuzz
import numpy as np
import pytest

CALLS = itertools.count()
SMALL = {"size": "1..600", "rows": "1..600", "seed": 1}


def in_parts(x, parts):
    padded = np.pad(x, [(0, 0), (0, -x.shape[1] % parts)])
    return padded.reshape(len(x), -1, parts).cumsum(1, dtype=x.dtype)[:, -1].cumsum(1, dtype=x.dtype)[:, -1]


def fixed(x):
    return in_parts(x, 8)


def split_by_rows(x):
    return in_parts(x, 8 if len(x) < 256 else 4)


def rarely_other(x):
    return in_parts(x, 4 if next(CALLS) % 20 == 7 else 8)


def normalised(x, w):
    return x / np.sqrt(fixed(x * x))[:, None] * w


def normalised_by_rows(x, w):
    return x / np.sqrt(split_by_rows(x * x))[:, None] * w


def run_pasted(finding):
    scope = dict(globals())
    exec(str(finding).partition("To see it without foldfuzz:")[2].rpartition("The seed was")[0], scope)  # noqa: S102
    next(it for name, it in scope.items() if name.startswith("test_") and name not in globals())()


def test_a_fixed_order_passes_with_no_operator_to_go_by():
    report = foldfuzz.check(fixed, invariant=["run", "rows", "layout"], shape="rows", cases=1500, **SMALL)
    assert report.cases > 1000
    assert "the same bits for any run, rows, layout" in str(report)


def test_a_split_that_follows_the_batch_gets_its_threshold_and_both_orders():
    with pytest.raises(foldfuzz.Finding) as raised:
        foldfuzz.check(split_by_rows, op="sum", invariant="rows", shape="rows", empty=False, cases=3000, **SMALL)
    (finding,) = raised.value.findings
    assert (finding["verdict"], finding["passes_when"]) == ("varies", "rows <= 255")
    assert "4 strided parts" in finding["explanation"][-1]
    with pytest.raises(AssertionError, match="other bits"):
        run_pasted(raised.value)


def test_an_order_that_seldom_changes_is_blamed_on_the_run_and_not_on_the_batch():
    with pytest.raises(foldfuzz.Finding, match="versus=run"):
        foldfuzz.check(rarely_other, invariant=["rows"], shape="rows", cases=1000, **SMALL)


def test_named_dimensions_need_no_reference():
    keywords = {"inputs": {"x": "T[rows, n]", "w": "T[n]"}, "dims": {"rows": "1..600", "n": "1..200"}, "seed": 1}
    assert foldfuzz.compare(normalised, invariant=["rows", "run", "layout"], cases=300, **keywords).cases > 200
    with pytest.raises(foldfuzz.Finding, match="rows <= 255") as raised:
        foldfuzz.compare(normalised_by_rows, invariant=["rows"], cases=1000, **keywords)
    with pytest.raises(AssertionError, match="other bits"):
        run_pasted(raised.value)
    with pytest.raises(foldfuzz.Error, match="reduces over that dimension.*It can name run, rows, layout"):
        foldfuzz.compare(normalised, invariant=["n"], cases=100, **keywords)


@pytest.mark.parametrize("entry", ["size", "batch"])
def test_an_entry_that_cannot_vary_is_an_error_that_lists_those_that_can(entry):
    with pytest.raises(foldfuzz.Error, match="can name run, rows, layout"):
        foldfuzz.check(fixed, invariant=[entry], shape="rows", cases=10)
