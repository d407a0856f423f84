import jax
import numpy as np


def test_jax_total():
    x = jax.numpy.array([[0.0] * 341 + [np.nan]] * 12, "float32")
    actual = jax_total(x, op="max", eps=None)
    assert np.isnan(actual.reshape(-1)[0].item())
