# lib/torch-norms: mismatch for bf16, rows 285, n 1 (centred=1).
# Start it with run.sh. It exits 1 if the fault shows, 0 if not, and 2 if it cannot tell.
import os
import sys
import time


def on_error(kind, error, trace):  # Python's own exit status would read as the fault.
    sys.__excepthook__(kind, error, trace)
    os._exit(1 if kind is AssertionError else 2)


sys.excepthook = on_error
import torch

from library_call import norm
from library_reference import norm as reference


def test_norm():
    x = torch.tensor([[1.0]] * 285, dtype=torch.bfloat16)
    weight = torch.tensor([1.0], dtype=torch.bfloat16)
    bias = torch.tensor([1.0], dtype=torch.bfloat16)
    x64 = x.double()
    weight64 = weight.double()
    bias64 = bias.double()
    x = x.detach().requires_grad_()
    weight = weight.detach().requires_grad_()
    bias = bias.detach().requires_grad_()
    y = norm(x, weight, bias, centred=1)
    outputs = [y]
    (actual,) = torch.autograd.grad(outputs, bias, [torch.full_like(y, 1.0) for turn, y in enumerate(outputs)], materialize_grads=True)
    x64 = x64.detach().requires_grad_()
    weight64 = weight64.detach().requires_grad_()
    bias64 = bias64.detach().requires_grad_()
    y = reference(x64, weight64, bias64, centred=1)
    outputs = [y]
    (expected,) = torch.autograd.grad(outputs, bias64, [torch.full_like(y, 1.0) for turn, y in enumerate(outputs)], materialize_grads=True)
    assert abs(actual[0].item() - expected[0].item()) <= 9.7e0


end = time.time() + 30
for run in range(1):
    if run == 0 or time.time() < end:
        test_norm()
