"""Finds by experiment how far a sound function may be from a `reference`, for each result of one line.

Only the reference's values are known. So it is called on lines that differ from the given one by
rounding errors, in the function's own precision, and on the line scaled to ordinary magnitude.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# Takes the line and the arrays that go with it, and gives all outputs end to end.
Reference = Callable[[list[Array]], Array]

# A reference that raises one of these for some values only has no result for them.
OUTSIDE_DOMAIN = (ArithmeticError, AssertionError, ValueError, Warning)
# The magnitudes at which a result is tried as a function of logits. The last are past any usual temperature.
SCALES = 4.0 ** np.arange(-3, 7)


class Precision(NamedTuple):
    """Relative errors of the function under test."""

    # A unit in the last place of its arithmetic.
    unit: float
    # The same for a 16-bit type to which it may round each step, or else 0.
    step: float
    # What the additions of a whole line may lose.
    drift: float
    # Whether it may be limited to the range of f16.
    half: bool

    def nudge(self) -> float:
        return 32 * self.unit + 1.5 * self.step + min(self.drift, max(2**-8, 4 * self.step))


def magnitudes(values: Array) -> Array:
    return np.where(np.isfinite(values), np.abs(values), 0.0)


def attempt(reference: Reference, arrays: list[Array], instead: Array) -> Array:
    """The results for a line of our own making, which the reference need not accept."""
    try:
        return reference(arrays)
    except Exception:  # noqa: BLE001 - the function is the user's
        return instead


def directions(line: Array, sizes: Array) -> Iterator[Array | float]:
    """Ways in which rounding may move the elements against each other, each from -1 to 1."""
    yield 1.0
    if len(line) > 1:
        # The largest element and the largest magnitude often scale all the others.
        largest = np.arange(len(line)) == np.argmax(line)
        yield np.where(largest, 1.0, -1.0)
        if not (largest == (peaks := sizes == sizes.max())).all() or (line < 0).any():
            yield np.where(peaks, 1.0, -1.0) * np.sign(line)
        # This one breaks a tie for the first or the last of the equal elements.
        yield np.arange(len(line)) * (2 / (len(line) - 1)) - 1
    if len(line) > 2:
        yield np.sign(np.cos(2.4 * np.arange(len(line))))


def moved(reference: Reference, arrays: list[Array], truth: Array, nudge: float) -> tuple[Array, Array]:
    """How far each result falls and rises when the inputs move by `nudge` of their size."""
    sizes, undefined = [magnitudes(array) for array in arrays], np.full_like(truth, np.nan)
    low = high = truth
    for direction in directions(arrays[0], sizes[0]):
        moves = [nudge * direction * size for size in sizes]
        for combine in (np.add, np.subtract):
            results = attempt(reference, list(map(combine, arrays, moves)), undefined)
            low, high = np.minimum(low, results), np.maximum(high, results)
    return truth - low, high - truth


def own_error(reference: Reference, arrays: list[Array], truth: Array, precision: Precision) -> Array:
    """How far the reference itself errs in the function's precision; not finite where it overflows there."""
    # The truth is in f64, so its error there shows only beside a wider type.
    other = "longdouble" if precision.unit < np.finfo("float32").eps else "float32"
    results = attempt(reference, [array.astype(other) for array in arrays], truth)
    error = np.where(results == truth, 0.0, np.abs(results - truth))
    if precision.half:
        # NumPy accumulates in f16 here, so that error counts only where the range of f16 is left.
        flags: list[str] = []
        with np.errstate(over="call", under="call", call=lambda kind, _: flags.append(kind)):
            results = attempt(reference, [array.astype("float16") for array in arrays], truth)
        left = bool(flags) | (results == 0) | ~np.isfinite(results)
        error = np.maximum(error, np.where(left & (results != truth), np.abs(results - truth), 0.0))
    return error


def treats_as_mask(reference: Reference, arrays: list[Array], truth: Array, each: Array) -> bool:
    """Whether -inf only leaves elements out, as in a softmax. Sound spellings differ on any other use of it."""
    line, others, undefined = arrays[0], arrays[1:], np.full_like(truth, np.nan)

    def spares_the_rest(line: Array, results: Array) -> bool:
        unmasked = np.resize(np.isfinite(line), each.sum())
        return bool(np.isfinite(results[each][unmasked]).all())

    limit, finite = attempt(reference, [np.maximum(line, -1e30), *others], undefined), np.isfinite(truth)
    if (
        np.isnan(truth).any()
        or not spares_the_rest(line, truth)
        or not np.allclose(limit[finite], truth[finite], 1e-9, 0)
    ):
        return False
    # A running sum spares the elements before a mask, so both ends are tried.
    ends = [np.where(np.arange(len(line)) == end, -np.inf, 1.0) for end in (0, len(line) - 1)]
    return all(spares_the_rest(it, attempt(reference, [it, *others], undefined)) for it in ends if each.any())


def growth(truth: Array, ordinary: Array, exponent: int) -> float | None:
    """The factor between the results and those of the line over 2^exponent, if it is a power of that."""
    largest, base = magnitudes(truth).max(), magnitudes(ordinary).max()
    if largest == 0 or base == 0:
        return None
    degree = round((math.log2(largest) - math.log2(base)) / exponent) if exponent else 0
    factor = float(np.ldexp(1.0, degree * exponent))
    fits = (np.abs(truth - factor * ordinary) <= 1e-2 * np.abs(truth) + 1e-4 * largest).all()
    # Some high power fits any one result by chance.
    return factor if fits and -2 <= degree <= 4 else None


def shared_error(line: Array, sizes: Array, positive: bool, precision: Precision) -> Array | float:
    """What the results of one output may take from a rounded statistic of the whole line."""
    unit, step, drift, _ = precision
    finite, largest = line[np.isfinite(line)], float(sizes.max())
    if positive:
        # As in a softmax, a logit or a logsumexp may be rounded to 16 bits, unless one result is all there is.
        rounded = np.expm1(0.75 * step * (magnitudes(line) + abs(finite.max()) + math.log(len(line))))
        share: Array = np.minimum(rounded, 4 * (sizes.sum() / largest - 1) if largest else 0) * sizes
        return share
    # Other results may be differences of one another, or have a mean taken off that is large beside the spread.
    span = float(np.ptp(finite))
    remoteness = max(1, float(np.abs(finite).max()) / span) if span else 1
    return (8 * unit + step / 2 + (4 * unit + step + drift) * remoteness) * largest


def logit_error(reference: Reference, arrays: list[Array], whole: Array, part: slice, precision: Precision) -> Array:
    """What a total, or the largest element's result, may lose as a difference of logits and their logsumexp.

    Its value may show nothing of those terms, as an entropy's does not. Such a result moves by a fixed amount, often 0,
    when a constant is added to the line. As the line is scaled up it bends, and ends straight. Its steepest slope on
    the way gives the terms' factor.
    """
    line, truth, undefined = arrays[0], whole[part], np.full_like(whole, np.nan)
    winner, error = int(np.argmax(line)), np.zeros_like(truth)
    at, peak = min(winner, len(truth) - 1), np.where(np.arange(len(line)) == winner, 1.0, -1.0)
    # Weights that are alike would cancel, as in the gradient of a softmax.
    others = [np.where(peak > 0, it, it / 16) for it in arrays[1:]]

    def output(line: Array) -> Array:
        return attempt(reference, [line, *others], undefined)[part]

    # With gaps of many sizes, no temperature makes a softmax of this look the same at each scale.
    gaps = np.roll(1 - 2 * 128.0 ** (np.arange(len(line)) / len(line) - 1), winner)
    scaled = np.array([output(scale * gaps) for scale in (1, 4, 16)])
    if growth(scaled[1:], scaled[:-1], 2) is not None:
        return error
    shifts = [output(scale * gaps + 1)[at] for scale in (1, 4)] - scaled[:2, at]
    if not math.isclose(*shifts, abs_tol=1e-9 * magnitudes(scaled[:, at]).max()):
        return error
    slopes = magnitudes(np.diff([output(scale * peak)[at] for scale in SCALES]) / np.diff(SCALES))
    if np.ptp(slopes) <= 1e-6 * slopes.max() or np.ptp(slopes[-2:]) > 1e-6 * slopes.max():
        return error
    # One that levels off is far less steep than its terms.
    factor = slopes.max() * (4 if slopes[-1] < slopes.max() / 64 else 0.75)
    rounded = (16 * precision.unit + 2 * precision.step) * (magnitudes(line).max() + math.log(len(line)))
    error[at] = factor * (rounded + precision.drift)
    if len(truth) > 1 and truth.min() >= 0 and truth[at] == truth.max():
        # The largest share of a softmax can err only by about what the others have.
        error[at] = min(error[at], 4 * (truth.sum() - truth[at]))
    return error


def inner_error(
    line: Array, truth: Array, spread: Array, probes: list[Array], mirrored: Array, precision: Precision
) -> Array:
    """What roundings inside the function add to one output, where moving the inputs does not show them.

    A result near zero may be the difference of larger terms, as log(1 + exp(x)) is for x = -30. Those
    terms are taken to be as large as the results in `probes`, which are for ordinary magnitudes. `mirrored`
    has the results for the negated line.
    """
    unit, step, drift, _ = precision
    top, sizes, nudge, finite = magnitudes(line).max(), magnitudes(truth), precision.nudge(), np.isfinite(line)
    factor = growth(truth, probes[0], math.frexp(top)[1] - 1)
    terms = np.maximum(magnitudes(probes[0]), magnitudes(probes[1]))
    # It may exponentiate, and then the rounding of an element is a relative error of the result.
    relative = 32 * unit + (np.expm1(3 * unit * top) if factor is None else 0)
    scaled = (factor or 1) * terms
    error: Array = relative * sizes + (8 * unit + 2 * step) * scaled
    # A result is made of sums, and a total may hold the square of one.
    summed = drift * (sizes + np.maximum(scaled, sizes * (len(truth) == 1)))
    # Or else it is the exponential of a sum, as a long product may be.
    error += np.clip(drift * magnitudes(sizes * np.log(sizes)), summed, summed + 1e4 * unit * sizes)
    if factor is None and len(truth) == 1:
        # A loss takes several steps for each element, and a rounded constant in them does not average out.
        error += 1.5 * step * terms
    positive = len(truth) == len(line) and (np.minimum(*probes) > 0)[finite].all()
    if len(truth) == len(line) and not positive:
        # An element may pass a gate whose terms cancel, as in x * (1 + erf(x)), and which is open for -x.
        error += (4 * unit + step) * np.minimum(magnitudes(mirrored), magnitudes(line))
    if len(truth) > 1 and finite.any():
        # A result that barely moves may still be made of terms that move its neighbours.
        error += (2 * unit + step / 2) / nudge * magnitudes(spread).max()
        error += shared_error(line, sizes, bool(positive), precision)
    elif (factor or 1) <= 1 < top:
        # A total may be a difference of the elements, as a cross-entropy is, unless it falls as a power of them.
        falls = sizes[0] < terms[0] / 64 and nudge * sizes[0] / 2 < spread[0] < 4 * nudge * sizes[0]
        error += 0 if falls else (4 * unit + 0.75 * step + drift / 4) * top * terms
    if finite.sum() == 1 and all((probe == truth).all() for probe in probes):
        # A lone element cancels itself, so no result tells the size of the terms. They may be x / sqrt(eps).
        error += 2**20 * unit * max(top, 1)
    return error


def bounds(
    reference: Reference, arrays: list[Array], truth: Array, widths: list[int], precision: Precision
) -> list[Array]:
    """How far below and how far above each result a sound function may be; NaN where that cannot be said."""
    line, others, undefined = arrays[0], arrays[1:], np.full_like(truth, np.nan)
    each = np.repeat([width == len(line) > 1 for width in widths], widths)
    masked = bool(np.isinf(line).any())
    if masked and not (np.isfinite(line).any() and treats_as_mask(reference, arrays, truth, each)):
        return [undefined] * 2

    falls, rises = moved(reference, arrays, truth, precision.nudge())
    top = magnitudes(line).max()
    ordinary = np.ldexp(line, 1 - math.frexp(top)[1]) if top else np.resize([1.0, -1.0], len(line))
    lines = ordinary, *(np.where(np.isinf(line), line, -it) for it in (ordinary, line))
    *probes, mirrored = (attempt(reference, [it, *others], undefined) for it in lines)
    error, spread, start = 2 * own_error(reference, arrays, truth, precision), np.maximum(falls, rises), 0
    for width in widths:
        part = slice(start, start := start + width)
        own = [it[part] for it in probes]
        inner = inner_error(line, truth[part], spread[part], own, mirrored[part], precision)
        if len(line) > 1 and width in (1, len(line)):
            inner = np.maximum(inner, logit_error(reference, arrays, truth, part, precision))
        error[part] += inner
    below, above = 1.5 * falls + error, 1.5 * rises + error
    # Any other result that is not finite is an overflow, which a function may have or avoid.
    exact = masked & each & (truth == -np.inf) | np.isnan(truth) & np.isnan(line).any()
    return [np.where(exact, 0.0, np.where(np.isfinite(below + above), it, np.nan)) for it in (below, above)]
