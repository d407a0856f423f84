# lib/jax: mismatch for f32 max, size 342, wg auto, rows 12.
# Start it with run.sh. It exits 1 if the fault shows, 0 if not, and 2 if it cannot tell.
import os
import sys


def on_error(kind, error, trace):  # Python's own exit status would read as the fault.
    sys.__excepthook__(kind, error, trace)
    os._exit(2)


sys.excepthook = on_error
import numpy as np
import jax
import library_call


def within(value, low, high):  # -0 is below 0, and NaN is only within NaN.
    order = [(number, np.copysign(1, number)) for number in (low, value, high)]
    return np.isnan(value) if np.isnan(low) else order[0] <= order[1] <= order[2]


def fault_shows():
    x = np.full(4168, 2.902407946504249e38, np.float32)  # What stays of this is poison.
    for n in range(0, 12, 1):
        line = x[342 * n:]
        line[0:342] = 0.0
        line[341] = np.nan
    sent_x = jax.numpy.asarray(x)
    actual = library_call.jax_total(sent_x[0:4104].reshape(12, 342), op="max", eps=None)
    actual = np.asarray(actual).ravel()
    for at, low, high in [
        (0, np.nan, np.nan), (1, np.nan, np.nan), (2, np.nan, np.nan), (3, np.nan, np.nan), (4, np.nan, np.nan), (5, np.nan, np.nan), (6, np.nan, np.nan), (7, np.nan, np.nan),
        (8, np.nan, np.nan), (9, np.nan, np.nan), (10, np.nan, np.nan), (11, np.nan, np.nan),
    ]:
        if not within(float(actual[at]), low, high):
            print(f"result {at}: expected {low} to {high}, actual {actual[at]}")
            return True
    return False


sys.exit(int(fault_shows()))
