"""Correct functions of rows in PyTorch. What follows `__` in a name tells spellings of one reference apart."""

from typing import Any

import torch
from torch.nn import functional

TYPES = ["f32", "bf16", "f16"]


def tempered_softmax(x: Any) -> Any:
    return torch.softmax(x / 0.7, -1)


def capped_softmax(x: Any) -> Any:
    return torch.softmax(30 * torch.tanh(x / 30), -1)


def softmax__by_logsumexp(x: Any) -> Any:
    return (x - x.logsumexp(-1, keepdim=True)).exp()


def log_softmax(x: Any) -> Any:
    return x.log_softmax(-1)


def log_softmax__by_logsumexp(x: Any) -> Any:
    return x - x.logsumexp(-1, keepdim=True)


def logcumsumexp(x: Any) -> Any:
    return x.float().logcumsumexp(-1).to(x.dtype)


def cross_entropy(x: Any, label: Any) -> Any:
    return functional.cross_entropy(x, label, reduction="none")


def smoothed_cross_entropy(x: Any, label: Any) -> Any:
    return functional.cross_entropy(x.float(), label, reduction="none", label_smoothing=0.1)


def cross_entropy_gradient(x: Any, label: Any) -> Any:
    return x.softmax(-1) - functional.one_hot(label, x.shape[-1]).to(x.dtype)


def entropy(x: Any) -> Any:
    shares = x.softmax(-1)
    return x.logsumexp(-1) - torch.where(shares > 0, shares * x, 0).sum(-1)


def layer_norm(x: Any, weight: Any, bias: Any, eps: float) -> Any:
    return functional.layer_norm(x, x.shape[-1:], weight, bias, eps)


def rms_norm(x: Any, weight: Any, eps: float) -> Any:
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


def standardise(x: Any) -> Any:
    return (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True, correction=0) + 1e-5).sqrt()


def unit_length(x: Any) -> Any:
    return functional.normalize(x.float(), dim=-1).to(x.dtype)


def deviation(x: Any) -> Any:
    return x.std(-1, correction=0)


def fake_quantise(x: Any) -> Any:
    scale = x.abs().amax(-1, keepdim=True).float().clamp(min=1e-12) / 127
    return ((x / scale).round() * scale).to(x.dtype)


def running_mean(x: Any) -> Any:
    return (x.float().cumsum(-1) / torch.arange(1, x.shape[-1] + 1, device=x.device)).to(x.dtype)


def weighted_sum(x: Any, weight: Any) -> Any:
    return (x * weight).sum(-1)


def cosine(x: Any, weight: Any) -> Any:
    return functional.cosine_similarity(x.float(), weight.float()[None], dim=-1, eps=1e-12)


def huber(x: Any, weight: Any) -> Any:
    return functional.huber_loss(x, weight.expand_as(x), reduction="none").mean(-1)


def gelu(x: Any) -> Any:
    return functional.gelu(x, approximate="tanh")
