"""Works out from the arguments of one call, by trying the reference, which of their lengths and values may vary."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ._cases import TYPE_NAMES
from ._libraries import leaves
from ._report import Error
from ._results import dtype_name, host_array
from ._signature import is_module, parameters_of
from ._tensors import FORMATS, Array

# An input's name, and the number of one of its axes.
Axis = tuple[str, int]
Lengths = dict[Axis, int]

MAX_DIMS = 8
# Axes of one length are tried in every combination up to this many, and else only alone and all together.
MAX_COMBINED = 7
# A dimension that is known to vary is kept this short in later trials, if the reference takes that.
SHORT = (5, 11, 23)


@dataclass
class Described:
    """The arguments of a function."""

    inputs: dict[str, Any]
    constants: dict[str, Any]
    types: list[str] = field(default_factory=lambda: ["f32"])
    dims: dict[str, str] = field(default_factory=dict)
    example: dict[str, int] = field(default_factory=dict)
    array: str = ""
    device: str | None = None

    def remark(self) -> str:
        def show(name: str, value: Any) -> str:
            is_short = isinstance(value, int | float | None) or name not in self.constants
            return f'"{name}": ' + (repr(value).replace("'", '"') if is_short else name)

        dims = ", ".join(f'"{name}": {value}' for name, value in self.dims.items())
        inputs = ", ".join(itertools.starmap(show, self.inputs.items()))
        return f"The example was read as inputs={{{inputs}}}" + f", dims={{{dims}}}" * bool(dims) + "."


def library_of(value: Any) -> str | None:
    """The library of an array."""
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    names = {"torch": "torch", "cupy": "cupy", "jax": "jax", "jaxlib": "jax", "numpy": "numpy"}
    is_array = hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, np.generic)
    return next((name for package, name in names.items() if package in packages and is_array), None)


def names_for(reference: Callable[..., Any], count: int) -> list[str]:
    own = [it.name for it in parameters_of(reference) if it.kind <= it.POSITIONAL_OR_KEYWORD and it.name.isascii()]
    return [*own, *(f"x{number}" for number in range(len(own), count))][:count]


def host_values(array: Any) -> Array:
    is_fp8 = "float8" in dtype_name(array) and library_of(array) == "torch"
    values: Array = host_array(array.float() if is_fp8 else array)
    return values


class Trials:
    """Calls the reference on arrays of other lengths and values. A bad index would break a GPU, so PyTorch's are on the CPU."""

    def __init__(self, reference: Callable[..., Any], arguments: dict[str, Any], arrays: dict[str, Any]) -> None:
        self.arguments, self.arrays = arguments, arrays
        self.reference = reference
        self.is_safe = all(library_of(it) != "torch" or it.device.type == "cpu" for it in arrays.values())
        with contextlib.suppress(Exception):
            # Calls may change a module's buffers.
            self.reference = copy.deepcopy(reference) if is_module(reference) else reference
        self.fills = {name: host_values(it.reshape(-1)[:997]) for name, it in arrays.items()}

    def move_to_cpu(self) -> None:
        arrays = {name: it.detach().cpu() for name, it in self.arrays.items()}
        with contextlib.suppress(Exception):
            reference = copy.deepcopy(self.reference).cpu() if is_module(self.reference) else self.reference  # type: ignore[attr-defined]
            reference(*(self.arguments | {name: it.clone() for name, it in arrays.items()}).values())
            self.reference, self.arrays, self.is_safe = reference, arrays, True

    def made(self, name: str, values: Array) -> Any:
        like = self.arrays[name]
        if library_of(like) == "torch":
            return sys.modules["torch"].tensor(values).to(like)
        return sys.modules[{"jax": "jax.numpy"}.get(str(library_of(like)), str(library_of(like)))].array(
            values, like.dtype
        )

    def call(self, lengths: Lengths, fills: Mapping[str, Any]) -> Any:
        arrays = {}
        for name, like in self.arrays.items():
            own = self.fills[name]
            # The least index is the likeliest to stay valid.
            usual = own if own.dtype.kind in "fb" or not own.size else max(own.min(), 0)
            arrays[name] = self.made(
                name, np.resize(fills.get(name, usual), [lengths[name, axis] for axis in range(like.ndim)])
            )
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            return self.reference(*(self.arguments | arrays).values())

    def takes(self, lengths: Lengths, **fills: Any) -> bool:
        try:
            self.call(lengths, fills)
        except Exception:  # noqa: BLE001 - the function is the user's
            return False
        return True

    def is_finite(self, lengths: Lengths, **fills: Any) -> bool:
        try:
            return not any(
                np.isnan(host_values(it).astype("float64")).any() for it in leaves(self.call(lengths, fills)).values()
            )
        except Exception:  # noqa: BLE001 - as above
            return False


@dataclass
class Dimension:
    # Each of its axes, and how many times as long as the dimension that is.
    factors: Lengths
    value: int
    name: str = ""

    def at(self, value: int) -> Lengths:
        return {axis: factor * value for axis, factor in self.factors.items()}


def subsets(axes: list[Axis], largest_first: bool) -> Iterator[tuple[Axis, ...]]:
    counts = range(1, len(axes) + 1) if len(axes) <= MAX_COMBINED else (1, len(axes))
    for count in sorted(counts, reverse=largest_first):
        yield from itertools.combinations(axes, count)


class Dimensions:
    """Finds the least sets of axes whose lengths the reference lets change together."""

    def __init__(self, trials: Trials, lengths: Lengths) -> None:
        self.trials, self.lengths, self.first = trials, dict(lengths), lengths
        self.found: list[Dimension] = []

    def free(self, frozen: set[int]) -> list[Axis]:
        taken = {axis for it in self.found for axis in it.factors}
        return [axis for axis, length in self.first.items() if axis not in taken and length not in frozen and length]

    def add(self, dimension: Dimension) -> bool:
        """Adds a dimension if it can be longer, and also shorter unless it is as short as it can be."""

        def takes(value: int) -> bool:
            return self.trials.takes(self.lengths | dimension.at(value))

        value = dimension.value
        alike = [it for it in self.free(set()) if self.first[it] == value and it not in dimension.factors]
        # An axis that can only grow apart from its like is one of which the reference reads just a part.
        if not takes(value + 1) or value > 2 and alike and not takes(value - 1):
            return False
        if alike and not self.is_read(dimension):
            return False
        self.found.append(dimension)
        return True

    def shorten(self, dimension: Dimension) -> None:
        shorter = (dimension.at(short) for short in SHORT if short < dimension.value)
        self.lengths |= next((it for it in shorter if self.trials.takes(self.lengths | it)), {})

    def is_read(self, dimension: Dimension) -> bool:
        """Whether one more slice along its axes reaches the result. Fused operators do not check all their lengths."""
        lengths = self.lengths | dimension.at(dimension.value + 1)
        if not self.trials.is_finite(lengths):
            return True
        for name, axis in [it for it in dimension.factors if self.trials.fills[it[0]].dtype.kind == "f"]:
            values = np.resize(self.trials.fills[name], [length for own, length in lengths.items() if own[0] == name])
            values.swapaxes(0, axis)[-1] = np.nan
            if self.trials.is_finite(lengths, **{name: values}):
                return False
        return True

    def join(self, axis: Axis) -> None:
        """Adds an axis that cannot change alone to a dimension with which it can."""
        for dimension in [it for it in self.found if it.value == self.first[axis]]:
            joined = Dimension(dimension.factors | {axis: 1}, dimension.value)
            if self.trials.takes(self.lengths | joined.at(joined.value + 1)) and self.is_read(joined):
                dimension.factors = joined.factors
                return

    def search(self, frozen: set[int]) -> None:
        for length in sorted({self.first[axis] for axis in self.free(frozen)}, reverse=True):
            # An axis of length 1 could change alone only by being broadcast.
            for axes in subsets([it for it in self.free(frozen) if self.first[it] == length], length == 1):
                if set(axes) <= set(self.free(frozen)):
                    self.add(Dimension(dict.fromkeys(axes, 1), length))
            for axis in [it for it in self.free(frozen) if self.first[it] == length > 1]:
                self.join(axis)
            for dimension in [it for it in self.found if it.value == length]:
                self.shorten(dimension)
        # The others may be multiples of one dimension, as in `T[rows, 2 * n]` beside `T[n]`.
        for axes in subsets([it for it in self.free(frozen) if self.first[it] > 1], False):
            unit = math.gcd(*(self.first[it] for it in axes))
            doubled = {it: 2 * self.first[it] for it in axes}
            if set(axes) <= set(self.free(frozen)) and self.trials.takes(self.lengths | doubled):
                values = (value for value in range(unit, 0, -1) if unit % value == 0)
                any(self.add(Dimension({it: self.first[it] // value for it in axes}, value)) for value in values)


def name_all(dimensions: list[Dimension], axes: list[Axis], taken: set[str]) -> None:
    """Names the dimensions in the order of their axes. The first array's first axis is `rows`, and its last `n`."""
    own = [axis for axis in axes if axis[0] == axes[0][0]]
    letters = (name for name in [*"mkdhcpqrst", *(f"d{number}" for number in range(99))] if name not in taken)
    dimensions.sort(key=lambda it: min(map(axes.index, it.factors)))
    for dimension in dimensions:
        usual = "n" if own[-1] in dimension.factors else "rows" if own[0] in dimension.factors else ""
        dimension.name = usual if usual and usual not in taken else next(letters)


def is_structured(values: Array, lengths: set[int]) -> bool:
    """Whether integers are offsets or a permutation, which no range describes."""
    if values.dtype.kind not in "iu" or values.ndim != 1 or len(values) < 3:
        return False
    steps = np.diff(values.astype("int64"))
    is_offsets = values[0] == 0 and (steps >= 0).all() and int(values[-1]) in lengths - {len(values)}
    return bool(is_offsets or len(values) >= 8 and (np.sort(values) == np.arange(len(values))).all())


def integer_range(name: str, values: Array, search: Dimensions) -> str:
    trials, negatives = search.trials, np.unique(values[values < 0]).tolist()
    if len(negatives) > 1 or values.dtype.itemsize == 1 and values.dtype.kind == "u" and values.max() > 1:
        return f"{values.min()}..{values.max()}"
    least, most = int(values[values >= 0].min(initial=values.max())), int(values.max())
    least, most, special = max(least, 0), max(most, 0), "".join(f", {it}" for it in negatives)

    def takes(value: int, lengths: Lengths) -> bool:
        return trials.takes(lengths, **{name: value})

    # An index is valid up to a length, and then the reference raises.
    for dimension in search.found if trials.is_safe else ():
        for factor in sorted(set(dimension.factors.values())):
            pairs = [
                (search.lengths | dimension.at(value), factor * value)
                for value in (dimension.value, dimension.value + 1)
            ]
            if all(takes(end - 1, lengths) and not takes(end, lengths) for lengths, end in pairs):
                return f"{0 if takes(0, search.lengths) else least}..{f'{factor} * ' * (factor > 1)}{dimension.name}-1{special}"
    # Where it does not raise, the values stay within the example's, and within the length that they seem to keep to.
    fitting = [it for it in search.found if it.value >= most and any(axis[0] != name for axis in it.factors)]
    if bound := min(fitting, key=lambda it: it.value, default=None):
        end = bound.name + "-1" * (bound.value > most)
        return f"min({min(least, 1)}, {end})..min({most}, {end}){special}"
    return f"{least}..{most}{special}"


def float_range(name: str, values: Array, search: Dimensions) -> str:
    """A range only if the reference has no result for other values, as for a probability or a variance."""
    finite = values[np.isfinite(values)]
    if not finite.size or not search.trials.is_finite(search.lengths):
        return ""
    if np.isin(values, [0, -np.inf]).all() and finite.size < values.size:
        return "0, -inf"
    if all(search.trials.is_finite(search.lengths, **{name: it}) for it in ([-3.0, 2.0, -0.5], [-2.0], [3.0])):
        return ""
    return f"{float(finite.min()):.3g}..{float(finite.max()):.3g}"


def describe(reference: Callable[..., Any], example: Any, is_fixed: bool) -> Described:
    if not isinstance(example, Mapping):
        example = list(example) if isinstance(example, (tuple, list)) else [example]
        example = dict(zip(names_for(reference, len(example)), example, strict=True))
    arguments = {re.sub("^(upstream|parameters)$", r"\1_", name): it for name, it in example.items()}
    arrays = {name: it for name, it in arguments.items() if library_of(it)}
    if odd := [name for name, it in arrays.items() if dtype_name(it) not in TYPE_NAMES]:
        raise Error(f"foldfuzz has no type for the example's `{odd[0]}`, which is {dtype_name(arrays[odd[0]])}")
    values = {name: host_values(it) for name, it in arrays.items()}
    all_lengths = {length for it in values.values() for length in it.shape}
    structured = [name for name, it in values.items() if is_structured(it, all_lengths)]
    frozen = {
        length + more
        for name in structured
        for length in (len(values[name]), int(values[name][-1]))
        for more in (0, -1)
    }
    arrays = {name: it for name, it in arrays.items() if name not in structured}
    if not any(it.ndim for it in arrays.values()):
        raise Error("the example has no array whose values could vary")

    trials = Trials(reference, arguments, arrays)
    if not trials.is_safe:
        trials.move_to_cpu()
    lengths = {(name, axis): length for name, it in arrays.items() for axis, length in enumerate(it.shape)}
    search = Dimensions(trials, lengths)
    try:
        trials.call(lengths, values)
    except Exception as error:
        raise Error(f"the reference raises on the example: {type(error).__name__}: {error}") from error
    has_indices = any(values[name].dtype.kind in "iu" for name in arrays)
    if trials.is_safe or not has_indices:
        search.search(frozen)
    search.found = sorted(search.found, key=lambda it: -it.value)[:MAX_DIMS]
    fixed = [] if search.found else [Dimension({next(iter(lengths)): 1}, next(iter(lengths.values())))]
    dimensions = search.found + fixed
    name_all(dimensions, list(lengths), set(arguments))

    module: Any = reference
    own = [TYPE_NAMES[dtype_name(it)] for it in [*arrays.values(), *(module.parameters() if is_module(module) else ())]]
    common = next((it for it in own if it in FORMATS and "f8" not in it), "f32")
    inputs = dict(arguments)
    for name, type_name in zip(arrays, own, strict=False):
        terms = {
            axis: f"{f'{factor} * ' * (factor > 1)}{it.name}"
            for it in dimensions
            for axis, factor in it.factors.items()
        }
        shape = ", ".join(terms.get((name, axis), str(length)) for axis, length in enumerate(values[name].shape))
        find = float_range if type_name in FORMATS else integer_range
        ranges = find(name, values[name], search) if type_name != "bool" and values[name].size else ""
        inputs[name] = f"{'T' if type_name == common else type_name}[{shape}]" + f" in {ranges}" * bool(ranges)
    first = next(iter(arrays.values()))
    return Described(
        inputs,
        {name: it for name, it in arguments.items() if name not in arrays},
        [common],
        {it.name: str(it.value) for it in (dimensions if is_fixed else fixed)},
        {it.name: it.value for it in dimensions},
        str(library_of(first)),
        "cuda" if library_of(first) == "torch" and first.is_cuda else None,
    )
