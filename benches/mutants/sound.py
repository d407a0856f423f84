"""Sound functions that work on rows in blocks, as a kernel would. Each is mutated by itself."""

from typing import Any

import numpy as np


def total(x: Any) -> Any:
    rows, size = x.shape
    whole = size // 64 * 64
    out = x[:, :whole].reshape(rows, whole // 64, 64).sum(axis=2).sum(axis=1)
    if whole < size:
        out += x[:, whole:].sum(axis=1)
    return out


def maximum(x: Any) -> Any:
    while x.shape[1] > 1:
        kept = (x.shape[1] + 1) // 2
        x = np.maximum(x[:, :kept], x[:, x.shape[1] - kept :])
    return x[:, 0]


def mean(x: Any) -> Any:
    rows, size = x.shape
    parts = min(8, (size + 1023) // 1024)
    run = (size + parts - 1) // parts
    out = np.zeros(rows, np.float32)
    for part in range(parts):
        out += x[:, part * run : min((part + 1) * run, size)].sum(axis=1)
    return out / size


def var(x: Any) -> Any:
    count = 0
    centre = np.zeros(len(x), np.float64)
    squares = np.zeros(len(x), np.float64)
    while count < x.shape[1]:
        block = x[:, count : count + 4096].astype(np.float64)
        own = block.mean(axis=1)
        gap = own - centre
        share = block.shape[1] / (count + block.shape[1])
        squares += np.square(block - own[:, None]).sum(axis=1) + gap * gap * count * share
        centre += gap * share
        count += block.shape[1]
    return (squares / count).astype(x.dtype)


def logsumexp(x: Any) -> Any:
    top = x[:, 0]
    terms = np.zeros(len(x), np.float32)
    for start in range(0, x.shape[1], 2048):
        block = x[:, start : start + 2048]
        higher = np.maximum(top, block.max(axis=1))
        terms *= np.exp(top - higher)
        terms += np.exp(block - higher[:, None]).sum(axis=1)
        top = higher
    return top + np.log(terms)


def softmax(x: Any) -> Any:
    rows, size = x.shape
    padded = np.full((rows, (size + 7) // 8 * 8), -np.inf, np.float32)
    padded[:, :size] = x
    padded -= padded.max(axis=1, keepdims=True)
    terms = np.exp(padded)
    return (terms / terms.sum(axis=1, keepdims=True))[:, :size]


def layer_norm(x: Any) -> Any:
    out = np.zeros(x.shape, np.float32)
    step = max(1, 65536 // x.shape[1])
    for first in range(0, len(x), step):
        block = x[first : first + step].astype(np.float32)
        block -= block.sum(axis=1, keepdims=True) / x.shape[1]
        spread = (block * block).sum(axis=1, keepdims=True) / x.shape[1]
        out[first : first + step] = block / np.sqrt(spread + 1e-5)
    return out


def cumsum(x: Any) -> Any:
    out = x.astype(np.float32)
    gap = 1
    while gap < out.shape[1]:
        out[:, gap:] = out[:, gap:] + out[:, : out.shape[1] - gap]
        gap *= 2
    return out
