from typing import Any

import torch
from torch import Tensor, linalg
from torch.nn import functional

EPS = 1e-5


def reduction(x: Tensor, function: int) -> Any:
    return [
        lambda: x.sum(1, True),
        lambda: x.mean(1, True),
        lambda: x.max(1, True).values,
        lambda: x.amin(1, True),
        lambda: x.logsumexp(1, True),
        lambda: x.var(1, correction=0, keepdim=True),
        lambda: x.std(1, keepdim=True),
        lambda: linalg.vector_norm(x, 2, 1, True),
        lambda: linalg.vector_norm(x, 1, 1, True),
        lambda: linalg.vector_norm(x, torch.inf, 1, True),
        lambda: x.softmax(1),
        lambda: x.log_softmax(1),
        lambda: x.cumsum(1),
    ][function]()  # type: ignore[no-untyped-call]


def norm(x: Tensor, weight: Tensor, bias: Tensor, centred: int) -> Tensor:
    if centred:
        return functional.layer_norm(x, x.shape[1:], weight, bias, EPS)
    return functional.rms_norm(x, x.shape[1:], weight, EPS)


def channel_norm(x: Tensor, weight: Tensor, bias: Tensor, function: int) -> Tensor:
    if function == 0:
        return functional.group_norm(x, 2, weight, bias, EPS)
    if function == 1:
        return functional.batch_norm(x, None, None, weight, bias, True, eps=EPS)
    return functional.instance_norm(x, weight=weight, bias=bias, eps=EPS)


def cross_entropy(x: Tensor, target: Tensor, function: int) -> Tensor:
    if function == 3:
        return functional.nll_loss(x, target)
    reduction = "mean" if function else "none"
    return functional.cross_entropy(x, target, reduction=reduction, label_smoothing=0.125 * (function == 2))


def pair(x: Tensor, y: Tensor, function: int) -> Any:
    return [
        lambda: functional.mse_loss(x, y),
        lambda: functional.l1_loss(x, y),
        lambda: linalg.vecdot(x, y),
        lambda: functional.kl_div(x.log_softmax(1), y.log_softmax(1), reduction="batchmean", log_target=True),
    ][function]()  # type: ignore[no-untyped-call]


def top(x: Tensor, k: int) -> Any:
    return x.topk(k)


def pool(x: Tensor, function: int) -> Tensor:
    if function == 2:
        return functional.adaptive_avg_pool1d(x, 1)
    return (functional.max_pool1d if function == 0 else functional.avg_pool1d)(x, 3, 2)


def scatter_add(into: Tensor, index: Tensor, values: Tensor, function: int) -> Tensor:
    if function == 0:
        return into.index_add(0, index, values)
    if function == 1:
        return into.scatter_add(0, index[:, None].expand_as(values), values)
    return into.index_put((index,), values, accumulate=True)


def matrix_vector(matrix: Tensor, vector: Tensor, function: int) -> Tensor:
    return torch.mv(matrix, vector) if function == 0 else functional.linear(vector[None], matrix)[0]
