import numpy as np
import torch


def test_total():
    x = np.full(2147549312, 51968.0, np.float16)  # What stays of this is poison.
    for n in range(0, 131076, 5):
        line = x[1073774592 * (n // 65538) + (n % 65538):]
        line[0:1073709055:65538] = 1.0
        line[0] = 2.0
    for n in range(1, 131072, 5):
        line = x[1073774592 * (n // 65538) + (n % 65538):]
        line[0:1073709055:65538] = 1.0
        line[0] = 3.0
    for n in range(2, 131073, 5):
        line = x[1073774592 * (n // 65538) + (n % 65538):]
        line[0:1073709055:65538] = 1.0
        line[0] = 4.0
    for n in range(3, 131074, 5):
        line = x[1073774592 * (n // 65538) + (n % 65538):]
        line[0:1073709055:65538] = 1.0
        line[0] = 5.0
    for n in range(4, 131075, 5):
        line = x[1073774592 * (n // 65538) + (n % 65538):]
        line[0:1073709055:65538] = 1.0
        line[0] = 6.0
    sent_x = torch.tensor(x, device="cuda")
    actual = total(sent_x[0:2147549184].reshape(2, 16384, 65538), op="product", weight=None, bias=None, eps=None)
    assert actual.reshape(-1)[128].item() == 5.0
