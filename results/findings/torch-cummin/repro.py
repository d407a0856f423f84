# lib/torch-scan: mismatch for f16 min, size 65536, wg auto, rows 65537, inner 1.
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
    actual = library_call.scan(sent_x[0:4295032832].reshape(65537, 65536, 1), op="min")
    actual = np.asarray((actual.float() if actual.dtype == torch.bfloat16 else actual).cpu()).ravel()
    for at, low, high in [
        (0, -1.0, -1.0), (4294967296, -2.0, -2.0), (4294967297, -2.0, -2.0), (4294967298, -2.0, -2.0), (4294967299, -2.0, -2.0), (4294967300, -2.0, -2.0), (4294967301, -2.0, -2.0), (4294967302, -2.0, -2.0),
        (4294967303, -2.0, -2.0), (4294967304, -2.0, -2.0), (4294967305, -2.0, -2.0), (4294967306, -2.0, -2.0), (4294967307, -2.0, -2.0), (4294967308, -2.0, -2.0), (4294967309, -2.0, -2.0), (4294967310, -2.0, -2.0),
        (4294967311, -2.0, -2.0), (4294967312, -2.0, -2.0), (4294967313, -2.0, -2.0), (4294967314, -2.0, -2.0), (4294967315, -2.0, -2.0), (4294967316, -2.0, -2.0), (4294967317, -2.0, -2.0), (4294967318, -2.0, -2.0),
        (4294967319, -2.0, -2.0), (4294967320, -2.0, -2.0), (4294967321, -2.0, -2.0), (4294967322, -2.0, -2.0), (4294967323, -2.0, -2.0), (4294967324, -2.0, -2.0), (4294967325, -2.0, -2.0), (4294967326, -2.0, -2.0),
        (4294967327, -2.0, -2.0), (4295032831, -2.0, -2.0),
    ]:
        if not within(float(actual[at].astype(np.float16)), low, high):
            print(f"result {at}: expected {low} to {high}, actual {actual[at]}")
            return True
    return False


sys.exit(int(fault_shows()))
