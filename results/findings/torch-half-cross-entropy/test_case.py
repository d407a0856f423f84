import torch


def test_cross_entropy():
    x = torch.tensor([[
        -38.75, 47.75, 11.125, -36.25, 12.75, 11.625, 8.1875, -16.0,
        36.25, 55.0, 47.0, -86.0, -51.25, -106.0, -52.75, 27.5,
        17.75, 8.75, -117.0, 12.625, -95.0, 8.125, 9.0, -29.75,
        21.125, 15.4375, 15.75, 10.0625, -81.0, -98.0, -95.0, -28.375,
        -26.625, 37.5, -91.5, -112.5, -31.875, 56.5, 50.5, 17.375,
        -58.75,
    ]] * 22, dtype=torch.float16)
    target = torch.tensor([1] * 22, dtype=torch.int64)
    x64 = x.double()
    target64 = target.contiguous().clone()
    actual = cross_entropy(x, target, function=2)
    expected = reference(x64, target64, function=2)
    assert abs(actual.item() - expected.item()) <= 1.4e0
