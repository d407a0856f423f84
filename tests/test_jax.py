"""JAX's functions and settings."""

import foldfuzz
import pytest

jax = pytest.importorskip("jax")
jnp = jax.numpy

SMALL = {"shape": "rows", "size": 7, "rows": 2, "seed": 1, "cases": 100}


def test_x64_stays_as_the_caller_has_set_it():
    @jax.jit
    def total(x):
        return x.sum(1) * (jnp.zeros(1).dtype == "float64")

    with jax.enable_x64(True):
        assert "jax f32" in str(foldfuzz.check(total, op="sum", types=jnp.float32, **SMALL))


def test_a_wrong_function_is_convicted_and_its_reproducer_and_its_pasted_test_show_it():
    lowest = 0

    @jax.jit
    def largest(x):
        return jnp.max(x, 1, initial=lowest)

    with pytest.raises(foldfuzz.Finding, match="mismatch") as raised:
        foldfuzz.check(largest, op="max", no_shrink=True, **SMALL)
    assert raised.value.findings[0]["reproduced"] == "yes"
    exec(str(raised.value).split("without foldfuzz:")[1].split("The seed was")[0], names := {})  # noqa: S102
    with pytest.raises(AssertionError):
        names["test_largest"]()
