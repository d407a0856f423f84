"""Finds by experiment whether a function's results are as near to its reference's as rounding explains.

Each result may be as far from the truth as the reference itself moves under errors of the function's own size: in its
inputs, in each of its steps, and in that very precision. The experiments end as soon as every result is explained.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from ._rounding import Rounding
from ._tensors import FORMATS, Array, TensorCase, Values

# Given the name and the values of a float input or of an upstream gradient, it gives others near those.
Move = Callable[[str, Array], Array]

# Rounds of experiments before a result is called wrong.
ROUNDS = 10
# Once a worker has called one wrong, it ends after a round if an error is this many times what is allowed. The study of
# a fault has many such cases, and a fresh worker confirms what is reported.
PLAINLY_WRONG = 4
# Most results in doubt need no more experiments than this, for which the cases of a batch wait together.
SHARED = 4
# The errors of an experiment are four times real ones, so little more is needed.
MARGIN = 1.5
# That of an experiment that moves no result unless it breaks a tie.
EXACT = 1.0
# They break a tie, the second one among zeros, and change a result that varies smoothly by next to nothing.
TIE_SHARE, NEAR_ZERO = 2**-30, 1e-12
# It masks an element as -inf does.
VERY_LOW = -1e30


class UnjudgedError(Exception):
    """No result of the case has a right value that can be told."""


class Referee(Protocol):
    # Whether it works in f64.
    is_wide: bool
    # The outputs of a giant case that may hold a sum over all its repeats.
    long_sums: set[str]

    def __call__(
        self, move: Move | None = None, *, own: bool = False, rounding: Rounding | None = None
    ) -> Values | None:
        """The reference's results, or None if it raises. With `own`, it works in the function's types."""


class Precision(NamedTuple):
    # The roundoff of the function's sums, and that of a narrower type to which it may round each step, or 0.
    unit: float
    step: float
    # The relative error of a sum of as many terms as a result may have, with the user's tolerance.
    drift: float
    floor: float
    # What such a sum may lose of its terms if each addition may round the same way, as it may in a 16-bit type, or
    # among the repeats of a giant case.
    steady_drift: float

    @classmethod
    def of(cls, case: TensorCase, results: dict[str, Result], is_long_sum: bool) -> Precision:
        types = [it.type for it in case.inputs.values()] + [it.type for it in results.values()]
        types = [it for it in types if it in FORMATS and "f8" not in it]
        acc = FORMATS.get(case.acc, FORMATS["f32"])
        unit = min(acc.roundoff, 2**-24) if set(types) <= {"f64"} else 2**-24
        narrow = [FORMATS[it] for it in [*types * case.stepwise, case.acc] if it in ("f16", "bf16")]
        shapes = [it.full if is_long_sum else it.shape for it in case.inputs.values()]
        most = max(map(math.prod, shapes), default=1)
        sizes = [it.size if is_long_sum else it.values[0].size for it in results.values()]
        terms = max([1, *itertools.chain(*shapes), *(most // max(it, 1) for it in sizes)])
        drift = min(32 * unit + terms * max(unit, acc.roundoff) / 2, 1.0) + case.tolerance
        floor = max([FORMATS["f64" if unit < 2**-24 else "f32"].floor, *(it.floor for it in narrow)])
        steady = terms * acc.roundoff if case.acc in ("f16", "bf16") else min(terms * unit / 2, 1.0) * is_long_sum
        return cls(unit, max((it.roundoff for it in narrow), default=0.0), drift, floor, steady)

    @property
    def noise(self) -> float:
        return min(4 * self.step + self.drift, max(2**-6, 8 * self.step))

    @property
    def margin(self) -> float:
        """Larger noise would change what a reference does, so the moves that it causes are scaled instead."""
        return MARGIN * max(1.0, self.steady_drift / self.noise)


class Result(NamedTuple):
    """One output of the function. In a giant case it has the least and the greatest of the repeats of each value."""

    values: list[Array]
    type: str
    size: int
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
        self.judged, self.worst, self.was_widened = int(np.count_nonzero(is_right)), 0.0, False
        self.note_errors(error if self.judged == len(truth) else np.where(is_right, error, 0.0), base)
        self.places = np.flatnonzero(~is_right)
        if not len(self.places):
            return
        self.truth, self.actual, self.base = truth[self.places], actual[self.places], base[self.places]
        # Where the truth overflows, so may the function, or it may saturate.
        overflows = (np.abs(self.actual) >= self.highest / 2) & (self.actual * self.truth > 0) | ~np.isfinite(
            self.actual
        )
        excused = np.isnan(self.truth) | ~is_ordinary[self.places] & overflows
        self.judged += int(np.count_nonzero(self.actual == self.truth))
        self.base = np.where(np.isfinite(self.base), self.base, 0.0)
        self.allowed = self.base
        self.keep(~excused)
        self.widen(self.base * 0)

    def note_errors(self, error: Array, allowed: Array) -> None:
        """The last place of a result is that of the terms that went into it."""
        if self.format and error.size:
            share = float(np.fmax.reduce(error / allowed, initial=0.0))
            self.worst = max(self.worst, share * self.relative / (2 * self.format.roundoff))

    def keep(self, kept: Array) -> None:
        self.places, self.truth, self.actual = self.places[kept], self.truth[kept], self.actual[kept]
        self.base, self.allowed = self.base[kept], self.allowed[kept]

    @property
    def error(self) -> Array:
        return np.asarray(np.nan_to_num(np.abs(self.actual - self.truth), nan=np.inf, posinf=np.inf))

    def widen(self, moved: Array) -> None:
        """Allows each result to be off by this much. NaN says that it has no right value."""
        self.allowed = np.maximum(self.allowed, self.base + moved)
        error, is_open = self.error, ~np.isfinite(self.allowed)
        is_right = (error <= self.allowed) & ~is_open
        self.judged += int(np.count_nonzero(is_right))
        self.note_errors(error[is_right], self.allowed[is_right])
        self.was_widened |= bool((is_right | is_open).any())
        self.keep(~is_right & ~is_open)

    def see(self, sample: Array, margin: float, breaks_ties: bool) -> None:
        if sample.shape != self.shape:
            return
        seen = sample.ravel()[self.places]
        moved = np.where(seen == self.truth, 0.0, np.abs(seen - self.truth))
        # A result that jumps may have many candidates, of which experiments meet only some.
        is_position = self.result.type in ("i32", "i64", "u32", "u64")
        if breaks_ties and (is_position or self.result.is_gradient):
            self.widen(
                np.where(np.isfinite(moved) & (moved > (self.base if margin == EXACT else self.allowed)), np.nan, 0.0)
            )
        elif breaks_ties:
            self.widen(np.where(np.isfinite(moved), moved, 0.0))
        elif self.format is None:
            self.widen(moved * np.where(moved > 1, 4.0 if is_position else margin, 1.0))
        else:
            self.widen(margin * moved)

    def is_plainly_wrong(self) -> bool:
        return bool((self.error > PLAINLY_WRONG * self.allowed).any())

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
        self.referee, self.truth = referee, truth
        self.precisions = {it: Precision.of(case, results, it) for it in (False, bool(referee.long_sums))}
        self.outputs = {
            name: Output(truth[name], it, self.precisions[name in referee.long_sums]) for name, it in results.items()
        }
        # Long sums have their experiments last, since those would excuse too much of any other output.
        self.is_at_long_sums = False

    @property
    def precision(self) -> Precision:
        return self.precisions[self.is_at_long_sums]

    @functools.cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def wrong(self) -> dict[str, Output]:
        later = () if self.is_at_long_sums else self.referee.long_sums
        return {name: it for name, it in self.outputs.items() if len(it.places) and name not in later}

    def both_ways(
        self, direction: Move, breaks_ties: bool = False, own: bool = False, ranks: bool = False
    ) -> Iterator[Experiment]:
        """Moves each value by the noise, times its direction from -1 to 1; and then the other way."""
        share = TIE_SHARE if breaks_ties and self.referee.is_wide else self.precision.noise
        steps: dict[tuple[str, tuple[int, ...]], Array] = {}

        def move(sign: int, name: str, values: Array) -> Array:
            if ranks and name.startswith("upstream"):
                return (
                    np.linspace(1, 2, values.size).reshape(values.shape)
                    + np.arange(values.size).reshape(values.shape) % 17 / 8
                )
            if (key := (name, values.shape)) not in steps:
                steps[key] = direction(name, values)
            values = np.where(values == -np.inf, VERY_LOW, values) if breaks_ties else values
            sizes = np.where(np.isfinite(values), np.abs(values), 0.0)
            return np.asarray(values + sign * steps[key] * (share * sizes + NEAR_ZERO * breaks_ties))

        for sign in (1, -1):
            yield Experiment(
                self.referee(functools.partial(move, sign), own=own),
                EXACT if share == TIE_SHARE else self.precision.margin,
                breaks_ties,
            )

    def at_random(self, _: str, values: Array) -> Array:
        return np.asarray(self.random.uniform(-1, 1, values.shape))

    def ties(self, turn: int) -> Iterator[Experiment]:
        """Lets the first and the last of equal values win, and those that the function has chosen."""

        def ramp(_: str, values: Array) -> Array:
            lines = np.meshgrid(*(np.linspace(-1, 1, n) for n in values.shape), indexing="ij", sparse=True)
            return np.asarray(sum(lines, 0.0) / max(values.ndim, 1))

        def towards(output: Output, _: str, values: Array) -> Array:
            direction = np.zeros(values.shape)
            if values.shape == output.shape:
                direction.flat[output.places] = np.nan_to_num(np.sign(np.abs(output.actual) - np.abs(output.truth)))
            return direction

        if any(it.format is None or it.result.is_gradient for it in self.wrong().values()):
            yield from self.both_ways(self.at_random if turn else ramp, True)
        for output in self.wrong().values() if turn % 4 == 0 else ():
            if output.result.is_gradient and len(output.places):
                yield from self.both_ways(functools.partial(towards, output), True)
                # A winner in another rank may get the same gradient by chance, but not if the upstream one tells ranks apart.
                up, down = (it.results for it in self.both_ways(functools.partial(towards, output), True, ranks=True))
                if (
                    up
                    and down
                    and all(up[name].shape == down[name].shape == it.shape for name, it in self.truth.items())
                ):
                    yield Experiment(
                        {name: it + (up[name] - down[name]) for name, it in self.truth.items()},
                        EXACT if self.referee.is_wide else MARGIN,
                        True,
                    )

    def experiments(self, turn: int) -> Iterator[Experiment]:
        def alike(_: str, values: Array) -> Array:
            """Equal values are rounded alike, so their errors add up."""
            return np.asarray(np.nan_to_num(np.sin(997 * (turn + 1) * np.frexp(values)[0] + turn)))

        unit, step, floor = self.precision.unit, self.precision.step, self.precision.floor
        # The norm of two near values moves no further for a coarser rounding. So some are real ones, and count more.
        fineness = 4 if turn % 3 == 1 else 1
        yield from self.both_ways(self.at_random)
        if turn == 0:
            yield Experiment(self.referee(own=True), 2.0)
        for number in range(2):
            rounding = Rounding(self.precision.noise / fineness, unit, max(unit, step), floor, self.random)
            rounding.is_varied = turn % 2 != number
            rounding.held = self.holdable[turn % len(self.holdable)] if number else ""
            results = self.referee(rounding=rounding)
            margin = MARGIN * (1 if rounding.exponentiates else fineness)
            yield Experiment(results, margin) if results and rounding.steps else Experiment(self.blind())
        yield from self.both_ways(alike, own=turn % 3 == 2)
        yield from self.ties(turn)

    @functools.cached_property
    def holdable(self) -> list[str]:
        """The statistics through which no gradient flows in the end, such as a maximum that is taken off before an
        exponential. The path through one cancels errors that other sound code keeps."""

        def changes_nothing(statistic: str) -> bool:
            exact = Rounding(0, 0, 0, 0, self.random)
            exact.held = statistic
            results = self.referee(rounding=exact)
            scales = {
                name: 1e-9 * np.abs(it[np.isfinite(it)]).max(initial=0.0) + 1e-12 for name, it in self.truth.items()
            }
            return bool(
                results
                and all(np.allclose(results[name], it, 1e-7, scales[name], True) for name, it in self.truth.items())
            )

        has_gradients = any(it.result.is_gradient for it in self.outputs.values())
        return [it for it in ("max", "mean") if has_gradients and changes_nothing(it)] or [""]

    def blind(self) -> Values:
        """For a reference whose steps cannot be watched: any result may be a difference of the largest ones."""
        share = 32 * self.precision.unit + self.precision.step
        floats = {name: self.truth[name] for name, it in self.outputs.items() if it.format}
        return {name: it + share * np.abs(it[np.isfinite(it)]).max(initial=0.0) for name, it in floats.items()}

    def repeated_choice(self, name: str) -> int | None:
        """The axis along which an output that selects distinct places has one twice. Equal winners may have hidden that."""
        output, truth = self.outputs[name], self.truth[name]
        if output.format or not output.was_widened:
            return None
        level = self.referee(lambda _, values: np.ones_like(values))
        if not level or level[name].shape != truth.shape:
            return None
        for axis in range(truth.ndim):
            actual, *right = (
                np.diff(np.sort(it, axis), axis=axis) == 0 for it in (output.result.values[0], truth, level[name])
            )
            if actual.any() and not any(it.any() for it in right):
                return axis
        return None

    def rounds(self, is_hasty: Callable[[], bool]) -> Iterator[Experiment]:
        for turn in range(ROUNDS):
            yield from self.experiments(turn)
            if is_hasty() and any(it.is_plainly_wrong() for it in self.wrong().values()):
                return

    def explain(self, is_hasty: Callable[[], bool]) -> Iterator[None]:
        experiments, numbers = self.rounds(is_hasty), itertools.count()
        while (wrong := self.wrong()) and (experiment := next(experiments, None)):
            if next(numbers) < SHARED:
                yield
            for name, output in wrong.items():
                jumps = output.format is None or output.result.is_gradient
                if experiment.results and name in experiment.results and (jumps or not experiment.breaks_ties):
                    output.see(experiment.results[name], experiment.margin, experiment.breaks_ties)

    def run(self, is_hasty: Callable[[], bool]) -> Iterator[None]:
        """It yields where it would wait for the device."""
        yield from self.explain(is_hasty)
        if self.referee.long_sums and not self.wrong():
            self.is_at_long_sums = True
            yield from self.explain(is_hasty)
        if not self.wrong() and not any(it.judged or not math.prod(it.shape) for it in self.outputs.values()):
            raise UnjudgedError("the reference has no finite result for these values")


def check_masks(case: TensorCase, referee: Referee, truth: Values) -> None:
    """Sound code differs on any use of -inf but as a mask, which leaves elements out as a very low value would."""
    masks = {name: it == -np.inf for name, it in case.values.items() if not case.inputs[name].is_ranged}
    masks = {name: mask for name, mask in masks.items() if mask.any()}
    if not masks:
        return
    limit = referee(lambda name, values: np.where(masks.get(name, False), VERY_LOW, values))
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
