"""Seeded faults in functions of several tensors, each with a sound twin.

A function takes `fault`, which turns its fault on.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

Array = NDArray[Any]


class Fault(NamedTuple):
    function: Callable[..., Any]
    reference: Callable[..., Any]
    keywords: dict[str, Any]
    # A part of what the finding must say.
    says: str


def with_backward(forward: Callable[..., Tensor], backward: Callable[..., Any], *inputs: Tensor) -> Any:
    """`backward` gets the upstream gradient, the output and the inputs."""

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, *tensors: Tensor) -> Tensor:
            output = forward(*tensors)
            context.save_for_backward(output, *tensors)
            return output

        @staticmethod
        def backward(context: Any, *gradients: Tensor) -> Any:
            return backward(*gradients, *context.saved_tensors)

    return Function.apply(*inputs)  # type: ignore[no-untyped-call]


def scale(x: Tensor, w: Tensor) -> Tensor:
    return x * w


def scale_lost_rows(x: Tensor, w: Tensor, fault: bool) -> Any:
    def backward(dy: Tensor, _: Tensor, x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        rows = len(x) // 32 * 32 if fault and len(x) > 128 else len(x)
        return dy * w, (dy.float() * x.float())[:rows].sum(0).to(w.dtype)

    return with_backward(scale, backward, x, w)


def scale_narrow_sum(x: Tensor, w: Tensor, fault: bool) -> Any:
    def backward(dy: Tensor, _: Tensor, x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        terms, dw = dy.float() * x.float(), torch.zeros_like(w)
        for row in terms if fault and len(x) <= 1024 else [terms.sum(0)]:
            dw += row.to(w.dtype)
        return dy * w, dw

    return with_backward(scale, backward, x, w)


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def softmax_lost_tail(x: Tensor, fault: bool) -> Any:
    def backward(dy: Tensor, y: Tensor, _: Tensor) -> Tensor:
        n = y.shape[1] // 4 * 4 if fault and y.shape[1] > 64 else y.shape[1]
        return (y * (dy - (dy.float() * y)[:, :n].sum(1, keepdim=True))).to(y.dtype)

    return with_backward(softmax, backward, x)


def rms_norm(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6).to(x.dtype)


def rms_norm_lost_term(x: Tensor, fault: bool) -> Any:
    def backward(dy: Tensor, _: Tensor, x: Tensor) -> Tensor:
        wide = x.float()
        rstd = torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)
        term = 0 if fault else wide * rstd**2 * (dy * wide).mean(-1, keepdim=True)
        return (rstd * (dy - term)).to(x.dtype)

    return with_backward(rms_norm, backward, x)


def scale_dense_upstream(x: Tensor, w: Tensor, fault: bool) -> Any:
    def backward(dy: Tensor, _: Tensor, x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        fits = dy.untyped_storage().nbytes() >= (dy.storage_offset() + dy.numel()) * dy.element_size()
        dy = dy.as_strided(dy.shape, (dy.shape[1], 1)) if fault and fits else dy
        return dy * w, (dy.float() * x.float()).sum(0).to(w.dtype)

    return with_backward(scale, backward, x, w)


def add_norm(x: Array, residual: Array) -> tuple[Array, Array]:
    total = x + residual
    return total / np.sqrt((total**2).mean(-1, keepdims=True) + 1e-6), total


def add_norm_stale(x: Array, residual: Array, fault: bool) -> tuple[Array, Array]:
    y, total = add_norm(x, residual)
    if fault:
        total[:, x.shape[1] // 8 * 8 :] = residual[:, x.shape[1] // 8 * 8 :]
    return y, total


def merge(values: Array, lse: Array) -> Any:
    weights = np.exp(lse - lse.max(0))
    return (values * weights[..., None]).sum(0) / weights.sum(0)[..., None]


def merge_against_first(values: Array, lse: Array, fault: bool) -> Any:
    weights = np.exp(lse - (lse[0] if fault else lse.max(0)))
    return np.einsum("phd,ph->hd", values, weights / weights.sum(0))


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return (k @ q).softmax(0) @ v


def attend_padded(q: Tensor, k: Tensor, v: Tensor, fault: bool) -> Tensor:
    keys, padding = len(k), (0, 0, 0, -len(k) % 16)
    scores = functional.pad(k, padding).float() @ q.float()
    if not fault:
        scores[keys:] = -torch.inf
    return (scores.softmax(0) @ functional.pad(v, padding).float()).to(q.dtype)


def gemv(a: Array, x: Array) -> Any:
    return a @ x


def gemv_split(a: Array, x: Array, fault: bool) -> Any:
    parts = 4 if len(x) > 8 else 1
    length = len(x) // parts if fault else -(-len(x) // parts)
    return sum(a[:, at : at + length] @ x[at : at + length] for at in range(0, parts * length, length))


def top_two(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.topk(2)


def top_two_repeats(x: Tensor, fault: bool) -> tuple[Tensor, Tensor]:
    values, places = x.sort(descending=True, stable=True)
    if fault:
        places = (x[:, None, :] == values[:, :2, None]).int().argmax(-1)
    return values[:, :2], places[:, :2]


def mean_loss(x: Tensor, target: Tensor) -> Tensor:
    return functional.cross_entropy(x, target)


def mean_loss_counts_ignored(x: Tensor, target: Tensor, fault: bool) -> Tensor:
    losses = functional.cross_entropy(x.float(), target, reduction="none")
    return (losses.sum() / (len(x) if fault else (target != -100).sum())).to(x.dtype)


def scatter_add(into: Array, index: Array, values: Array) -> Any:
    return into + np.bincount(index, values, len(into))


def scatter_add_collides(into: Array, index: Array, values: Array, fault: bool) -> Array:
    result = into.copy()
    if fault:
        result[index] += values
    else:
        np.add.at(result, index, values)
    return result


def quantise(x: Array) -> tuple[Array, Array]:
    step = np.maximum(np.abs(x).max(-1, keepdims=True), 1e-10) / 127
    return np.rint(x / step).clip(-128, 127).astype("int8"), step


def quantise_by_maximum(x: Array, fault: bool) -> tuple[Array, Array]:
    step = np.maximum(np.abs(x.max(-1, keepdims=True)) if fault else np.abs(x).max(-1, keepdims=True), 1e-10) / 127
    return np.rint(x * (1 / step)).clip(-128, 127).astype("int8"), step


X = {"x": "T[rows, n]"}
SCALED = {"inputs": X | {"w": "T[n]"}, "grad": True, "types": ["bf16"]}
FAULTS = {
    "lost-rows": Fault(scale_lost_rows, scale, SCALED, "`dw` lacks row 128 of the upstream gradient"),
    "narrow-sum": Fault(scale_narrow_sum, scale, SCALED, "`dw` stops at 256"),
    "lost-tail": Fault(softmax_lost_tail, softmax, {"inputs": X, "grad": True, "types": ["bf16"]}, "n % 4 == 0"),
    "lost-term": Fault(rms_norm_lost_term, rms_norm, {"inputs": X, "grad": True, "types": ["bf16"]}, "`dx` is wrong"),
    "dense-upstream": Fault(scale_dense_upstream, scale, SCALED, "only while the upstream gradient is"),
    "stale-output": Fault(add_norm_stale, add_norm, {"inputs": X | {"residual": "T[rows, n]"}}, "n % 8 == 0"),
    "merge-first": Fault(
        merge_against_first,
        merge,
        {"inputs": {"values": "T[parts, heads, d]", "lse": "f32[parts, heads]"}},
        "values of `lse`",
    ),
    "padding": Fault(
        attend_padded,
        attend,
        {"inputs": {"q": "T[d]", "k": "T[keys, d]", "v": "T[keys, d]"}, "types": ["bf16"]},
        "keys % 16 == 0",
    ),
    "split": Fault(gemv_split, gemv, {"inputs": {"a": "T[rows, n]", "x": "T[n]"}}, "lacks n = 8"),
    "repeated-choice": Fault(top_two_repeats, top_two, {"inputs": X}, "one place twice"),
    "counts-ignored": Fault(
        mean_loss_counts_ignored, mean_loss, {"inputs": X | {"target": "i64[rows] in 0..n-1, -100"}}, "has no -100"
    ),
    "collision": Fault(
        scatter_add_collides,
        scatter_add,
        {"inputs": {"into": "T[n]", "index": "i64[count] in 0..n-1", "values": "T[count]"}},
        "no value repeated",
    ),
    "wrong-scale": Fault(quantise_by_maximum, quantise, {"inputs": X}, "`out1`"),
}
