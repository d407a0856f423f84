import torch
import triton
import triton.language as tl


@triton.jit
def fold(x, values, places, size, OTHER: tl.constexpr, OP: tl.constexpr, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    group = tl.program_id(0).to(tl.int64)
    at = group * BLOCK + tl.arange(0, BLOCK)
    tile = tl.load(x + at, mask=at < size, other=OTHER)
    if OP == "sum":
        value = tl.sum(tile, axis=0)
    elif OP == "min":
        value = tl.min(tile, axis=0)
    elif OP == "max":
        value = tl.max(tile, axis=0)
    else:
        if OP == "argmin":
            value, place = tl.min(tile, axis=0, return_indices=True)
        else:
            value, place = tl.max(tile, axis=0, return_indices=True)
        tl.store(places + group, group * BLOCK + place)
    tl.store(values + group, value)


def reduce(x: torch.Tensor, wg: int, op: str) -> torch.Tensor:
    if x.is_floating_point():
        lowest, highest = -float("inf"), float("inf")
    else:
        lowest, highest = torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max
    other = 0 if op == "sum" else highest if op.endswith("min") else lowest
    groups = max(1, triton.cdiv(len(x), wg))
    values = torch.empty(groups, dtype=x.dtype, device=x.device)
    places = torch.empty(groups, dtype=torch.int64, device=x.device)
    fold[(groups,)](x, values, places, len(x), OTHER=other, OP=op, BLOCK=wg)
    result = getattr(torch, op)(values)
    return places[result] if op.startswith("arg") else result
