import numpy as np
import torch


def test_scan():
    x = np.full(4295032960, -51968.0, np.float16)  # What stays of this is poison.
    for n in range(0, 65536, 3):
        line = x[65536 * n:]
        line[0:65536] = 0.0
        line[0] = -1.0
    for n in range(1, 65537, 3):
        line = x[65536 * n:]
        line[0:65536] = 0.0
        line[0] = -2.0
    for n in range(2, 65535, 3):
        line = x[65536 * n:]
        line[0:65536] = 0.0
        line[0] = -3.0
    sent_x = torch.tensor(x, device="cuda")
    actual = scan(sent_x[0:4295032832].reshape(65537, 65536, 1), op="min")
    assert actual.reshape(-1)[4294967296].item() == -2.0
