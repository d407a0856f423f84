"""A Triton sum of rows that is wrong in one configuration only, which is too slow ever to be chosen."""

import foldfuzz
import pytest

torch, triton, tl = map(pytest.importorskip, ["torch", "triton", "triton.language"])
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="Triton needs a GPU")

CONFIGS = [triton.Config({"BLOCK": block}, num_warps=warps) for block, warps in [(1024, 4), (256, 2), (2, 1)]]


@triton.autotune(CONFIGS, key=["size"])
@triton.jit
def add_rows(x, out, size, pitch, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    total = tl.zeros([BLOCK], tl.float32)
    # The seeded fault: at most 512 turns, which only the smallest block needs for a short row.
    for first in range(0, tl.minimum(size, 512 * BLOCK), BLOCK):
        at = first + tl.arange(0, BLOCK)
        total += tl.load(x + row * pitch + at, mask=at < size, other=0)
    tl.store(out + row, tl.sum(total, 0))


def row_sums(x: torch.Tensor):
    out = x.new_empty(len(x))
    add_rows[(len(x),)](x, out, x.shape[1], x.stride(0))
    return out


def test_the_slow_configuration_is_convicted_and_named():
    with pytest.raises(foldfuzz.Finding, match=r"configuration 2, add_rows\(BLOCK=2,") as raised:
        foldfuzz.check(row_sums, op="sum", shape="rows", views=["sliced"], size="1..8192", rows="1..64", time="40s")
    assert (raised.value.findings[0]["size"], raised.value.findings[0]["reproduced"]) == (1025, "yes")
