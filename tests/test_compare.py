"""`compare`, mostly on NumPy, which starts quickly."""

import functools
import sys
from pathlib import Path

import foldfuzz
import numpy as np
import pytest

X = {"x": "T[rows, n]"}


def compare(function, reference, **keys):
    return foldfuzz.compare(function, reference, **{"inputs": X, "seed": 1, "cases": 300, **keys})


def finding(function, reference, **keys):
    with pytest.raises(foldfuzz.Finding) as caught:
        compare(function, reference, **keys)
    return caught.value


def error(function, reference, **keys):
    with pytest.raises(foldfuzz.Error) as caught:
        compare(function, reference, **keys)
    return str(caught.value)


def run_pasted(found, **names):
    scope = {"np": np, **names}
    exec(str(found).partition("To see it without foldfuzz:")[2].partition("\nThe ")[0], scope)  # noqa: S102
    next(it for name, it in scope.items() if name.startswith("test_"))()


def sums(x):
    return x.sum(1)


def statistics(x, w, eps):
    centred = x - x.mean(1, keepdims=True)
    rstd = 1 / np.sqrt((centred**2).mean(1) + eps)
    return {"y": centred * rstd[:, None] * w, "rstd": rstd, "best": x.argmax(1)}


def test_another_spelling_passes_and_says_how_far_off_it_was():
    def other(x, w, eps):
        rstd = (x.var(1) + eps) ** -0.5
        last = x.shape[1] - 1 - x[:, ::-1].argmax(1)
        return {"best": last, "rstd": rstd, "y": w * (x * rstd[:, None] - (x.mean(1) * rstd)[:, None])}

    report = compare(other, statistics, inputs=X | {"w": "T[n]", "eps": 1e-5}, types=["f32", "f64"], cases=1000)
    assert report.cases > 500
    assert set(report.worst_error) == {"y", "rstd", "best"}
    assert report.worst_error["y"] > 0


def test_a_lost_remainder_is_shrunk_explained_and_given_a_rule_and_a_test(tmp_path):
    def split(x):
        return x[:, : x.shape[1] // 32 * 32 or None].sum(1)

    found = finding(split, sums, out=tmp_path)
    (only,) = found.findings
    assert (only["dims"], only["output"], only["reproduced"]) == ({"rows": 1, "n": 33}, "out", "yes")
    assert only["passes_when"] == "n <= 32 or n % 32 == 0"
    assert "`out` lacks n = 32 of `x`." in only["explanation"]
    assert list(tmp_path.glob("matrices/*rows-by-n.csv"))
    with pytest.raises(AssertionError):
        run_pasted(found, sums=sums)
    assert "The seed" not in str(finding(split, sums, out=tmp_path)), "the kept case is replayed first"
    assert compare(split, sums, require=only["passes_when"]).cases > 100
    assert compare(split, sums, dims={"n": range(1, 33)}).cases > 100


def test_an_input_may_change_only_as_the_reference_changes_it():
    def scales(x):
        x *= 2
        return x.sum(1)

    found = finding(scales, lambda x: 2 * x.sum(1), views=["contiguous"])
    assert "writes to `x`" in str(found)
    with pytest.raises(AssertionError):
        run_pasted(found)
    assert compare(scales, scales).cases > 100
    assert "`x` is wrong" in str(finding(lambda x: 2 * x.sum(1), scales))


def test_strides_that_are_ignored_are_named():
    def dense(x):
        return np.lib.stride_tricks.as_strided(x, strides=(x.shape[1] * x.itemsize, x.itemsize)).sum(1)

    assert "only while `x` is sliced" in str(finding(dense, sums, views=["contiguous", "sliced"]))


def test_a_function_may_return_one_buffer_for_all_the_cases_of_a_batch():
    cells = np.zeros(64, "float32")
    assert compare(lambda x: x.sum(1, out=cells[: len(x)]), sums, dims={"rows": "1..64", "n": "1..64"}).cases


def test_a_giant_case_is_judged_by_the_few_slices_that_it_repeats():
    def wraps(x):
        totals = x.sum(1)
        totals[2**24 // x.shape[1] + 1 :] = 0
        return totals

    giant = {"dims": {"rows": 7 * 2**10, "n": 2**12}, "cases": 4, "no_shrink": True, "infinities": False}
    assert compare(lambda x: np.einsum("ij->i", x), sums, **giant).cases == 4
    assert "`out[4" in finding(wraps, sums, **giant).findings[0]["detail"]


def test_errors_grow_with_the_repeats_of_a_giant_total_that_is_zero():
    def centred(x):
        return (x - x.mean(1, keepdims=True)).sum(1)

    keys = {"dims": {"rows": 1, "n": 2 * 8388617}, "views": ["contiguous"], "input": "x: all 64 [1]=72", "cases": 2}
    assert compare(lambda x: centred(x) + 8, centred, **keys).cases


def test_the_repeats_of_a_giant_case_excuse_only_outputs_that_sum_over_them():
    def scaled(x):
        return x / (x * x).mean(1, keepdims=True)

    def scaled_in_lanes(x):
        return x / ((x * x).reshape(len(x), -1, 14).sum(1).mean(1, keepdims=True) / (x.shape[1] // 14))

    keys = {"views": ["contiguous"], "input": "x: all 1.1", "cases": 1, "no_shrink": True}
    assert compare(scaled_in_lanes, scaled, dims={"rows": 1, "n": 35 * 2**19}, **keys).cases
    wrong, right = (lambda x: (x * 1.1, x.sum(0))), (lambda x: (x * 1, x.sum(0)))
    assert "`out0[" in finding(wrong, right, dims={"rows": 35 * 2**19, "n": 1}, **keys).findings[0]["detail"]


def test_masked_elements_are_equal_winners():
    def last_first(x):
        return x.argsort(1, kind="stable")[:, ::-1]

    keys = {"dims": {"rows": 1, "n": 4}, "input": "x: all -inf [0]=1", "cases": 4}
    assert compare(last_first, lambda x: (-x).argsort(1, kind="stable"), **keys).cases


def test_a_sum_in_16_bits_may_lose_every_term_if_acc_says_so():
    def in_turn(x):
        return x.cumsum(1, x.dtype)[:, -1]

    keys = {"types": "f16", "dims": {"rows": 1, "n": 2000}, "input": "x: all 1 [0]=-2400", "views": ["contiguous"]}
    assert compare(in_turn, lambda x: x.sum(1, "f8"), acc="f16", cases=2, **keys).cases
    assert "mismatch" in str(finding(in_turn, lambda x: x.sum(1, "f8"), no_shrink=True, **keys))


def test_what_cannot_be_compared_is_one_error_and_no_finding():
    assert "`[` is not closed" in (text := error(sums, sums, inputs={"x": "T[rows, n"}))
    assert '"T[rows, n"' in text
    assert "did you mean `rows`" in error(sums, sums, dims={"row": 3})
    assert "returns out0, out1, and the reference out" in error(lambda x: (x, x), sums)
    assert "has the shape [1, 1], and the reference's [1]" in error(lambda x: x.sum(1, keepdims=True), sums)
    assert "the reference raises ZeroDivisionError" in error(sums, lambda x: 1 / 0)
    assert "is random" in error(sums, lambda x: x.sum(1) + np.random.default_rng().random(len(x)))
    assert "no finite result" in error(sums, lambda x: x.sum(1) * np.nan)
    assert "numpy has no gradients" in error(sums, sums, grad=True)


def test_a_shape_on_which_the_reference_raises_is_counted_and_not_judged():
    report = compare(lambda x: np.sort(x)[:, -2], lambda x: np.partition(x, -2)[:, -2])
    assert any("n 1 (unsupported: the reference raises ValueError" in it for it in report.untried)


@pytest.mark.parametrize(
    ("reference", "example", "inputs"),
    [
        (lambda x, w, by: x * w * by, [(16, 16), (16,), 2.0], '"x": "T[rows, n]", "w": "T[n]", "by": 2.0'),
        (lambda x, w: np.split(x, 2, 1)[0] * w, [(4, 64), (32,)], '"x": "T[rows, 2 * n]", "w": "T[n]"'),
        (lambda x: x @ np.ones((8, 3)), [(8, 8)], '"x": "T[rows, 8]"'),
        (lambda x, at: x[:, at], [(4, 10), np.array([3, 1])], '"x": "T[rows, n]", "at": "i64[m] in 0..n-1"'),
        (lambda p: np.log(p), [np.array([0.25, 0.5])], '"p": "T[n] in 0.25..0.5"'),
    ],
)
def test_an_example_is_read_by_trying_the_reference(reference, example, inputs):
    from foldfuzz._example import describe

    example = [np.ones(it) if isinstance(it, tuple) else it for it in example]
    assert describe(reference, example, False).remark() == f"The example was read as inputs={{{inputs}}}."


def test_a_module_gets_its_references_parameters_and_their_gradients_are_compared():
    torch = pytest.importorskip("torch")

    class Linear(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.matrix, self.offset = torch.nn.Parameter(torch.ones(3, 8)), torch.nn.Parameter(torch.ones(3))

        def forward(self, x):
            offset = self.offset.detach() if len(x) == 2 else self.offset
            return x @ self.matrix.T + offset

    keys = {"inputs": None, "example": [torch.ones(4, 8)], "grad": True, "device": "cpu"}
    assert compare(Linear(), torch.nn.Linear(8, 3), dims="fixed", **keys).cases > 100
    found = finding(Linear(), torch.nn.Linear(8, 3), **keys)
    (only,) = found.findings
    assert (only["output"], only["passes_when"], only["reproduced"]) == ("dbias", "rows != 2", "yes")
    assert 'inputs={"input": "T[rows, 8]"}' in str(found)


def test_jax_takes_its_own_gradients():
    jax = pytest.importorskip("jax")

    def centred(x):
        return x - jax.lax.stop_gradient(x.mean(1, keepdims=True))

    keys = {"grad": True, "dims": {"rows": 2, "n": 3}, "array": "jax", "cases": 20, "no_shrink": True}
    found = finding(centred, lambda x: x - x.mean(1, keepdims=True), **keys)
    assert (found.findings[0]["output"], found.findings[0]["reproduced"]) == ("dx", "yes")


def test_fp8_is_read_and_judged_to_its_last_place():
    torch = pytest.importorskip("torch")

    def halved(x, rounds_up=False):
        return (x.float() * (0.55 if rounds_up else 0.5)).to(torch.float8_e4m3fn)

    keys = {"inputs": {"x": "f8e4m3[n]"}, "device": "cpu", "no_shrink": True}
    assert compare(halved, halved, **keys).cases > 100
    assert "mismatch" in str(finding(functools.partial(halved, rounds_up=True), halved, **keys))


@pytest.mark.parametrize("name", ["lost-rows", "merge-first", "repeated-choice", "collision"])
def test_a_seeded_fault_is_found_and_explained(name, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(sys, "path", [str(Path(__file__).parent.parent / "benches/tensors"), *sys.path])
    from faults import FAULTS

    function, reference, keywords, says = FAULTS[name]
    found = finding(functools.partial(function, fault=True), reference, **keywords, cases=2000)
    assert says in str(found)
    assert found.findings[0]["reproduced"] == "yes"
