"""Finds by experiment whether a function's results are as near to its reference's as rounding explains.

Each result may be as far from the truth as the reference itself moves under errors of the function's own size: in its
inputs, in each of its steps, and in that very precision. The experiments end as soon as every result is explained.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from ._rounding import Rounding
from ._tensors import FORMATS, Array, TensorCase

Values = dict[str, Array]

# Rounds of experiments before a result is called wrong. After one has been, the next are likely to be wrong too, and
# a fresh worker confirms what is reported.
ROUNDS, LATER_ROUNDS = 10, 1
# The errors of an experiment are four times real ones, so little more is needed.
MARGIN = 1.25
# It breaks a tie among zeros, and is too small to pass for a value.
NEAR_ZERO = 1e-12


class UnjudgedError(Exception):
    """No result of the case has a right value that can be told."""


class Referee(Protocol):
    def __call__(self, values: Values, *, own: bool = False, rounding: Rounding | None = None) -> Values | None:
        """The reference's results, or None if it raises. With `own`, it works in the function's types."""


class Precision(NamedTuple):
    # The roundoff of the function's sums, and that of a narrower type to which it may round each step, or 0.
    unit: float
    step: float
    # The relative error of a sum of as many terms as a result may have, with the user's tolerance.
    drift: float
    floor: float

    @classmethod
    def of(cls, case: TensorCase, results: dict[str, Result]) -> Precision:
        types = [
            it.type for it in [*case.inputs.values(), *results.values()] if it.type in FORMATS and "f8" not in it.type
        ]
        acc = FORMATS.get(case.acc, FORMATS["f32"])
        unit = min(acc.roundoff, 2**-24) if set(types) <= {"f64"} else 2**-24
        narrow = [FORMATS[it] for it in [*types * case.stepwise, case.acc] if it in ("f16", "bf16")]
        most = max(math.prod(it.full) for it in case.inputs.values()) if case.inputs else 1
        lengths = [
            length
            for it in case.inputs.values()
            for length, own in zip(it.full, it.shape, strict=True)
            if length == own
        ]
        terms = max([1, *lengths, *(most // max(it.count, 1) for it in results.values())])
        drift = min(32 * unit + terms * max(unit, acc.roundoff) / 2, 1.0) + case.tolerance
        floor = max([FORMATS["f64" if unit < 2**-24 else "f32"].floor, *(it.floor for it in narrow)])
        return cls(unit, max((it.roundoff for it in narrow), default=0.0), drift, floor)

    @property
    def noise(self) -> float:
        return min(4 * self.step + self.drift, max(2**-6, 8 * self.step))


class Result(NamedTuple):
    """One output of the function. In a giant case it has the least and the greatest of the repeats of each value."""

    values: list[Array]
    type: str
    count: int
    is_gradient: bool = False


def typical(sizes: Array) -> float:
    """The lower quartile of some of the values that are not zero."""
    some = sizes[:: max(1, len(sizes) // 61)]
    some = np.sort(some[(some > 0) & (some < np.inf)])
    return float(some[len(some) // 4]) if len(some) else 0.0


class Output:
    """The results of one output that no experiment has explained yet."""

    def __init__(self, truth: Array, result: Result, precision: Precision) -> None:
        self.result, self.shape, self.format = result, truth.shape, FORMATS.get(result.type)
        truth, actual = truth.ravel(), result.values[0].ravel()
        for other in map(np.ravel, result.values[1:]):
            actual = np.where((np.abs(other - truth) > np.abs(actual - truth)) | np.isnan(other), other, actual)
        sizes, error = np.abs(truth), np.abs(actual - truth)
        if self.format is None:
            self.relative, base = 1.0, np.where(truth == np.round(truth), 0.0, 0.5)
        else:
            # Rounding to fp8 is the point of a function that returns it, and is done once.
            last = self.format.roundoff * (1 if "f8" in result.type else 2)
            self.relative = max(last, 2 * precision.step) + precision.drift
            # That share of a typical result saves the experiments for most results that are small by chance.
            base = self.relative * sizes + (128 * precision.unit * typical(sizes) + self.format.floor)
        self.highest = self.format.highest if self.format else np.inf
        is_ordinary = sizes < self.highest * (1 - min(self.relative, 0.5)) if self.format else sizes < np.inf
        is_right = (error <= base) & is_ordinary
        self.judged, self.worst = int(np.count_nonzero(is_right)), 0.0
        self.note_errors(np.where(is_right, error, 0.0), base)
        self.places = np.flatnonzero(~is_right)
        self.truth, self.actual, self.base = truth[self.places], actual[self.places], base[self.places]
        # Where the truth overflows, so may the function, or it may saturate.
        overflows = (np.abs(self.actual) >= self.highest / 2) & (self.actual * self.truth > 0) | ~np.isfinite(
            self.actual
        )
        excused = np.isnan(self.truth) | ~is_ordinary[self.places] & overflows
        self.judged += int(np.count_nonzero(self.actual == self.truth))
        self.base = np.where(np.isfinite(self.base), self.base, 0.0)
        self.allowed, self.was_widened = self.base, False
        self.keep(~excused)
        self.widen(self.base * 0)

    def note_errors(self, error: Array, allowed: Array) -> None:
        """The last place of a result is that of the terms that went into it."""
        if self.format and error.size:
            places = error * self.relative / (2 * self.format.roundoff * allowed)
            self.worst = max(self.worst, float(np.fmax.reduce(places, initial=0.0)))

    def keep(self, kept: Array) -> None:
        self.places, self.truth, self.actual = self.places[kept], self.truth[kept], self.actual[kept]
        self.base, self.allowed = self.base[kept], self.allowed[kept]

    @property
    def error(self) -> Array:
        return np.nan_to_num(np.abs(self.actual - self.truth), nan=np.inf, posinf=np.inf)

    def widen(self, moved: Array) -> None:
        """Allows each result to be off by this much. NaN says that it has no right value."""
        self.allowed = np.maximum(self.allowed, self.base + moved)
        error, is_open = self.error, ~np.isfinite(self.allowed)
        is_right = (error <= self.allowed) & ~is_open
        self.judged += int(np.count_nonzero(is_right))
        self.note_errors(error[is_right], self.allowed[is_right])
        self.was_widened |= bool(is_right.any())
        self.keep(~is_right & ~is_open)

    def see(self, sample: Array, margin: float, must_be_finite: bool) -> None:
        if sample.shape != self.shape:
            return
        seen = sample.ravel()[self.places]
        moved = np.where(seen == self.truth, 0.0, np.abs(seen - self.truth))
        if self.format is None:
            # A position that jumps has several candidates, of which experiments meet only some.
            margin = np.where(moved > 1, 4.0 if self.result.type[1:] in ("32", "64") else margin, 1.0)  # type: ignore[assignment]
        self.widen(np.where(np.isfinite(moved), margin * moved, 0.0 if must_be_finite else np.nan))

    def furthest(self) -> int:
        """Among the results that are left, the one whose error is plainest."""
        error = self.error
        plainness = np.nan_to_num(error / np.maximum(np.abs(self.truth), np.abs(self.actual)), nan=2.0)
        return int(np.argmax(np.minimum(plainness, 2.0) * np.minimum(error / (4 * self.allowed + 1e-300), 1.0)))


class Experiment(NamedTuple):
    results: Values | None
    margin: float = MARGIN
    # Whether it only breaks ties, and so says nothing of results that vary smoothly.
    breaks_ties: bool = False


class Judge:
    def __init__(self, case: TensorCase, referee: Referee, truth: Values, results: dict[str, Result]) -> None:
        self.values, self.referee, self.truth = case.values, referee, truth
        self.precision, self.random = Precision.of(case, results), np.random.default_rng(0)
        self.floats = [name for name, it in case.inputs.items() if it.type in FORMATS]
        self.outputs = {name: Output(truth[name], result, self.precision) for name, result in results.items()}

    def wrong(self) -> dict[str, Output]:
        return {name: it for name, it in self.outputs.items() if len(it.places)}

    def moved(self, directions: Values, at_zero: float = 0.0) -> Values:
        """The inputs, each moved by its share of the noise."""

        def move(values: Array, direction: Array) -> Array:
            sizes = np.where(np.isfinite(values), np.abs(values), 0.0)
            return np.asarray(values + direction * (self.precision.noise * sizes + at_zero))

        return self.values | {name: move(self.values[name], direction) for name, direction in directions.items()}

    def both_ways(self, directions: Values, breaks_ties: bool = False, own: bool = False) -> Iterator[Experiment]:
        for sign in (1, -1):
            values = self.moved({name: sign * it for name, it in directions.items()}, NEAR_ZERO * breaks_ties)
            yield Experiment(self.referee(values, own=own), MARGIN, breaks_ties)

    def at_random(self) -> Values:
        return {name: self.random.uniform(-1, 1, self.values[name].shape) for name in self.floats}

    def ties(self, turn: int) -> Iterator[Experiment]:
        """Lets the first and the last of equal values win, and those that the function has chosen."""
        jumps = [it for it in self.wrong().values() if it.format is None or it.result.is_gradient]
        if not jumps:
            return
        if turn:
            yield from self.both_ways(self.at_random(), True)
            return
        shapes = {name: self.values[name].shape for name in self.floats}
        # Along each axis the ramp spans a fair share of the noise.
        ramps = {
            name: np.asarray(
                sum(np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij", sparse=True), 0.0)
                / max(len(shape), 1)
            )
            for name, shape in shapes.items()
        }
        yield from self.both_ways(ramps, True)
        for output in [it for it in jumps if it.result.is_gradient and it.shape in shapes.values()]:
            direction = np.zeros(output.shape)
            direction.flat[output.places] = np.sign(np.abs(output.actual) - np.abs(output.truth))
            direction = np.nan_to_num(direction)
            yield from self.both_ways(
                {name: direction for name, shape in shapes.items() if shape == output.shape}, True
            )

    def experiments(self, rounds: int) -> Iterator[Experiment]:
        unit, step, _, floor = self.precision
        for turn in range(rounds):
            yield from self.both_ways(self.at_random())
            if turn == 0:
                yield Experiment(self.referee(self.values, own=True), 2.0)
            # Equal values are rounded alike, so their errors add up.
            alike = {name: np.sin(997 * (turn + 1) * np.frexp(self.values[name])[0] + turn) for name in self.floats}
            yield from self.both_ways({name: np.nan_to_num(it) for name, it in alike.items()}, own=turn % 3 == 2)
            for _ in range(2):
                rounding = Rounding(self.precision.noise, unit, max(unit, step), floor, self.random)
                results = self.referee(self.values, rounding=rounding)
                yield Experiment(results if results and rounding.steps else self.blind())
            yield from self.ties(turn)

    def blind(self) -> Values:
        """For a reference whose steps cannot be watched: any result may be a difference of the largest ones."""
        share = 32 * self.precision.unit + self.precision.step
        floats = {name: self.truth[name] for name, it in self.outputs.items() if it.format}
        return {name: it + share * np.abs(it[np.isfinite(it)]).max(initial=0.0) for name, it in floats.items()}

    def repeated_choice(self, name: str) -> tuple[int, ...] | None:
        """Where an output that selects distinct places has one twice. Equal winners may have hidden that."""
        output, truth = self.outputs[name], self.truth[name]
        if output.format or not output.was_widened:
            return None
        level = self.referee(self.values | {it: np.ones_like(self.values[it]) for it in self.floats})
        if not level or level[name].shape != truth.shape:
            return None
        for axis in range(truth.ndim):
            actual, *right = (
                np.diff(np.sort(it, axis), axis=axis) == 0 for it in (output.result.values[0], truth, level[name])
            )
            if actual.any() and not any(it.any() for it in right):
                return tuple(np.argwhere(actual)[0].tolist())
        return None

    def run(self, rounds: int) -> None:
        experiments = self.experiments(rounds)
        while (wrong := self.wrong()) and (experiment := next(experiments, None)):
            for name, output in wrong.items():
                jumps = output.format is None or output.result.is_gradient
                if experiment.results and name in experiment.results and (jumps or not experiment.breaks_ties):
                    output.see(experiment.results[name], experiment.margin, experiment.breaks_ties)
        if not wrong and not any(it.judged or not math.prod(it.shape) for it in self.outputs.values()):
            raise UnjudgedError("the reference has no finite result for these values")


def check_masks(case: TensorCase, referee: Referee, truth: Values) -> None:
    """Sound code differs on any use of -inf but as a mask, which leaves elements out as a very low value would."""
    masks = {name: it == -np.inf for name, it in case.values.items() if not case.inputs[name].is_ranged}
    masks = {name: mask for name, mask in masks.items() if mask.any()}
    if not masks:
        return
    limit = referee(case.values | {name: np.where(mask, -1e30, case.values[name]) for name, mask in masks.items()})
    for name, values in truth.items():
        finite = np.isfinite(values)
        stays = finite.all() or any(
            mask.shape == finite.shape and (mask == ~finite).all() and (values[mask] == -np.inf).all()
            for mask in masks.values()
        )
        if (
            not stays
            or not limit
            or limit[name].shape != values.shape
            or not np.allclose(limit[name][finite], values[finite], 1e-6, 1e-20)
        ):
            raise UnjudgedError("the reference does not take -inf as a mask")
