# lib/torch-axis: mismatch for f16 product, size 16384, wg auto, rows 2, inner 65538.
# Start it with run.sh. It exits 1 if the fault shows, 0 if not, and 2 if it cannot tell.
import os
import sys


def on_error(kind, error, trace):  # Python's own exit status would read as the fault.
    sys.__excepthook__(kind, error, trace)
    os._exit(2)


sys.excepthook = on_error
import numpy as np
import torch
import library_call


def within(value, low, high):  # -0 is below 0, and NaN is only within NaN.
    order = [(number, np.copysign(1, number)) for number in (low, value, high)]
    return np.isnan(value) if np.isnan(low) else order[0] <= order[1] <= order[2]


def fault_shows():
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
    actual = library_call.total(sent_x[0:2147549184].reshape(2, 16384, 65538), op="product", weight=None, bias=None, eps=None)
    actual = np.asarray((actual.float() if actual.dtype == torch.bfloat16 else actual).cpu()).ravel()
    for at, low, high in [
        (0, 2.0, 2.0), (128, 5.0, 5.0), (129, 6.0, 6.0), (130, 2.0, 2.0), (131, 3.0, 3.0), (132, 4.0, 4.0), (133, 5.0, 5.0), (134, 6.0, 6.0),
        (135, 2.0, 2.0), (136, 3.0, 3.0), (137, 4.0, 4.0), (138, 5.0, 5.0), (139, 6.0, 6.0), (140, 2.0, 2.0), (141, 3.0, 3.0), (142, 4.0, 4.0),
        (143, 5.0, 5.0), (144, 6.0, 6.0), (145, 2.0, 2.0), (146, 3.0, 3.0), (147, 4.0, 4.0), (148, 5.0, 5.0), (149, 6.0, 6.0), (150, 2.0, 2.0),
        (151, 3.0, 3.0), (152, 4.0, 4.0), (153, 5.0, 5.0), (154, 6.0, 6.0), (155, 2.0, 2.0), (156, 3.0, 3.0), (157, 4.0, 4.0), (158, 5.0, 5.0),
        (159, 6.0, 6.0), (131075, 2.0, 2.0),
    ]:
        if not within(float(actual[at].astype(np.float16)), low, high):
            print(f"result {at}: expected {low} to {high}, actual {actual[at]}")
            return True
    return False


sys.exit(int(fault_shows()))
