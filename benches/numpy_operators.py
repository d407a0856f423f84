"""NumPy's and SciPy's own operators along rows, as a check that right code is not accused."""

from typing import Any

import numpy as np
from scipy import special


def total(x: Any, op: str) -> Any:
    if op in ("logsumexp", "softmax", "log_softmax"):
        return getattr(special, op)(x, axis=1)
    if op in ("norm", "absmax"):
        return np.linalg.norm(x, 2 if op == "norm" else np.inf, axis=1)
    return x.var(1, ddof=1) if op == "sample_var" else getattr(x, "prod" if op == "product" else op)(1)
