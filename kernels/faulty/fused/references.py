"""The references of the seeded faults."""

import numpy as np
from numpy.typing import NDArray

Line = NDArray[np.float64]


def logcumsumexp(x: Line) -> Line:
    return np.logaddexp.accumulate(x)


def tempered_softmax(x: Line, temperature: float) -> Line:
    powers: Line = np.exp((x - x.max()) / temperature)
    return powers / float(powers.sum())


def absmax_scale(x: Line) -> Line:
    return x * (127 / (float(np.abs(x).max()) or 1))


def millionths(x: Line) -> Line:
    return x * 1e-6


def layer_norm(x: Line) -> Line:
    return (x - float(x.mean())) / float(np.sqrt(x.var() + 1e-5))
