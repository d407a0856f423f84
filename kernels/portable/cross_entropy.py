import numpy as np
from numpy.typing import NDArray


def loss(x: NDArray[np.float64], label: int, scale: float = 1.0) -> dict[str, float]:
    logsumexp = x.max() + np.log(np.exp(x - x.max()).sum())
    return {"out": scale * (logsumexp - x[label]), "lse": logsumexp}
