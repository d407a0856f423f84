import torch
import triton
import triton.language as tl


@triton.jit
def each_row(x, out, weight, bias, size, pitch, step, inner, eps, OP: tl.constexpr, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    line, at = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    row, column, inside = line // inner, line % inner, at < size
    tile = tl.load(x + row * pitch + column + at.to(tl.int64) * step, mask=inside, other=0).to(tl.float32)
    cells = out + (row * size + at) * inner + column
    if OP == "sum":
        tl.store(out + line, tl.sum(tile, 0))
    elif OP == "max":
        tl.store(out + line, tl.max(tl.where(inside, tile, -float("inf")), 0))
    elif OP == "scan":
        tl.store(cells, tl.cumsum(tile, 0), mask=inside)
    elif OP == "softmax":
        tl.store(cells, tl.softmax(tl.where(inside, tile, -float("inf"))), mask=inside)
    else:
        if OP == "layer_norm":
            tile = tl.where(inside, tile - tl.sum(tile, 0) / size, 0)
        tile = tile * tl.rsqrt(tl.sum(tile * tile, 0) / size + eps) * tl.load(weight + at, mask=inside)
        if OP == "layer_norm":
            tile += tl.load(bias + at, mask=inside)
        tl.store(cells, tile, mask=inside)


def total(x: torch.Tensor, op: str, weight: torch.Tensor | None, bias: torch.Tensor | None, eps: float) -> torch.Tensor:
    (rows, size), inner = x.shape[:2], x.shape[2] if x.dim() == 3 else 1
    out = x.new_empty((rows, *x.shape[2:]) if op in ("sum", "max") else x.shape)
    layout = (size, x.stride(0), x.stride(1), inner)
    each_row[(rows * inner,)](x, out, weight, bias, *layout, eps, OP=op, BLOCK=triton.next_power_of_2(size))
    return out


def scan(x: torch.Tensor) -> torch.Tensor:
    return total(x, "scan", None, None, 0)
