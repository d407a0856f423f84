"""Judges a giant case, whose inputs repeat a few slices, by what the reference gives for those few."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ._libraries import Library
from ._tensors import FORMATS, Array, Tensor, TensorCase, Values

# A sum grows with the number of repeats, a norm with its root, and the gradient of a mean falls.
POWERS = (0.0, 1.0, -1.0, 0.5, -0.5)


class Law(NamedTuple):
    """How one output changes when the inputs are repeated."""

    # The axis along which it repeats too, if there is one.
    axis: int | None
    power: float

    def shape(self, block: tuple[int, ...], repeats: int) -> tuple[int, ...]:
        return tuple(length * repeats if axis == self.axis else length for axis, length in enumerate(block))

    def apply(self, block: Array, repeats: int) -> Array:
        whole = block if self.axis is None else np.concatenate([block] * repeats, self.axis)
        return np.asarray(whole * repeats**self.power)


def others(tensor: Tensor, values: Array) -> Array:
    """Values that the tensor may hold as well, and whose statistics differ."""
    if tensor.type in FORMATS and not tensor.is_ranged:
        return np.asarray(np.nan_to_num(values, posinf=1, neginf=-1) / 2 + 0.25)
    return np.full_like(values, values.min()) if values.size else values


def repeated(case: TensorCase, times: int, is_mixed: bool = False) -> Values:
    """The inputs with their slices so many times over. In a mixed one only the first repeat has their own values."""

    def one(tensor: Tensor) -> Array:
        values = case.values[tensor.name]
        counts = [1 if full == own else times for full, own in zip(tensor.full, tensor.shape, strict=True)]
        whole = np.tile(others(tensor, values) if is_mixed else values, counts)
        whole[tuple(map(slice, values.shape))] = values
        return whole

    return {name: one(it) for name, it in case.inputs.items()}


def follows(expected: Array, actual: Array) -> bool:
    scale = 1e-9 * np.abs(expected[np.isfinite(expected)]).max(initial=0.0)
    return expected.shape == actual.shape and np.allclose(expected, actual, 1e-9, scale, True)


def laws_of(case: TensorCase, refer: Callable[[Values], Values], truth: Values, integers: set[str]) -> dict[str, Law]:
    """Raises NotImplementedError unless each output follows a law for two and for three repeats."""
    more, laws = {times: refer(repeated(case, times)) for times in (2, 3)}, {}
    for name, block in truth.items():

        def holds(law: Law, name: str = name, block: Array = block) -> bool:
            return all(follows(law.apply(block, times), results[name]) for times, results in more.items())

        # Zeros fit every power. If they are totals, their errors may still grow as a sum does.
        totals = [Law(None, power) for power in sorted(POWERS, reverse=True)]
        law = next(filter(holds, totals + [Law(axis, power) for axis in range(block.ndim) for power in POWERS]), None)
        # Among repeats any may be chosen as the winner, and in f16 a share of so many underflows.
        if law is None or law.axis is None and name in integers or law.power < 0 and case.type == "f16":
            raise NotImplementedError("it is too large for the reference, and its slices affect each other")
        laws[name] = law
    return laws


def long_sums(case: TensorCase, refer: Callable[[Values], Values], truth: Values, laws: dict[str, Law]) -> set[str]:
    """The outputs that may hold a sum over all repeats. One that repeats too does so if it takes off a mean, say."""
    repeating = {name: truth[name] * 2**law.power for name, law in laws.items() if law.axis is not None}
    plain, mixed = repeated(case, 2), repeated(case, 2, True)
    if all(np.array_equal(it, mixed[name], True) for name, it in plain.items()):
        return set(laws)
    try:
        results = dict(refer(mixed))
    except Exception:  # noqa: BLE001 - it need not take values of our choosing
        return set(laws)
    are_apart = all(follows(it, results[name][tuple(map(slice, it.shape))]) for name, it in repeating.items())
    return set(laws) - set(repeating if are_apart else ())


def extremes(library: Library, array: Any, axis: int | None, repeats: int) -> list[Any]:
    """The least and the greatest of each result's repeats. Only those need leave the device."""
    if axis is None:
        return [array]
    shape = list(array.shape)
    if "f8" in (name := library.type_of(array)) or name == "bool":
        array = array.half() if hasattr(array, "half") else array.astype("float16")
    array = (array.detach() if hasattr(array, "detach") else array).reshape(
        [*shape[:axis], repeats, shape[axis] // repeats, *shape[axis + 1 :]]
    )
    return [extreme(array, axis) for extreme in (library.xp.amin, library.xp.amax)]


def locate(library: Library, array: Any, index: list[int], axis: int, period: int, expected: float) -> list[int]:
    """The place of the repeat of a result that is furthest from what was expected."""
    own = [slice(at, None, period) if number == axis else at for number, at in enumerate(index)]
    errors = np.nan_to_num(np.abs(library.fetch(array[tuple(own)]) - expected), nan=np.inf)
    return [at + period * int(errors.argmax()) * (number == axis) for number, at in enumerate(index)]
