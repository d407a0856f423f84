import numpy as np
import torch


def upstream(shape, turn: int, table: list[float], axis: int, plants: list[tuple[int, float]]):
    """The gradient of an output: a table that repeats, and slices of their own along an axis, counted from the last."""
    values = np.resize(np.roll(table, turn), tuple(shape))
    for at, value in plants if values.ndim and values.size else ():
        slices = values.swapaxes(0, -1 - axis % values.ndim)
        slices[at % len(slices)] = value * np.resize([1.0, 0.5, -1.0, 2.0, 1.0], slices.shape[1:])
    return values


def test_channel_norm():
    x = torch.tensor([[[-2.921875] * 243, [-2.921875] * 243], [[88.0] * 243, [88.0] * 243]], dtype=torch.float16, device="cuda")
    weight = torch.tensor([1.0, 1.0], dtype=torch.float16, device="cuda")
    bias = torch.tensor([1.0, 1.0], dtype=torch.float16, device="cuda")
    x64 = x.double()
    weight64 = weight.double()
    bias64 = bias.double()
    x = x.detach().requires_grad_()
    weight = weight.detach().requires_grad_()
    bias = bias.detach().requires_grad_()
    y = channel_norm(x, weight, bias, function=1)
    outputs = [y]
    (actual,) = torch.autograd.grad(outputs, x, [torch.tensor(upstream(y.shape, turn, [-1.0] * 31, 2, [(1, 16.0)]), dtype=y.dtype, device="cuda") for turn, y in enumerate(outputs)], materialize_grads=True)
    x64 = x64.detach().requires_grad_()
    weight64 = weight64.detach().requires_grad_()
    bias64 = bias64.detach().requires_grad_()
    y = reference(x64, weight64, bias64, function=1)
    outputs = [y]
    (expected,) = torch.autograd.grad(outputs, x64, [torch.tensor(upstream(y.shape, turn, [-1.0] * 31, 2, [(1, 16.0)]), dtype=y.dtype, device="cuda") for turn, y in enumerate(outputs)], materialize_grads=True)
    assert abs(actual[0, 1, 0].item() - expected[0, 1, 0].item()) <= 1.7e-3
