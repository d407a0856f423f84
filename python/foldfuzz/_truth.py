"""What a reference gives for a case, and for inputs near that case's."""

from __future__ import annotations

import numpy as np

from ._bounds import Move
from ._libraries import Returned
from ._referee import Reference, Variation, label
from ._repeats import Law, laws_of, long_sums
from ._rounding import Rounding
from ._tensors import FORMATS, TensorCase, Values


class Truth:
    def __init__(self, reference: Reference, case: TensorCase) -> None:
        self.reference, self.case, self.precision = reference, case, reference.precisions[case.type]
        self.is_wide = self.precision == "f64"
        self.laws: dict[str, Law] = {}
        self.level, self.long_sums = frozenset[int](), set[str]()
        returned, inputs, self.differentiated = reference.run(case, case.values, Variation(self.precision))
        reference.note_changes(case.values, inputs)
        self.paths, self.values = list(returned.outputs), reference.fetch(returned, inputs)
        if case.repeats > 1:
            self.find_laws(returned)

    def find_laws(self, returned: Returned) -> None:
        library, case = self.reference.library, self.case
        integers = {label(path) for path, it in returned.outputs.items() if library.type_of(it) not in FORMATS}
        forward = {label(path): self.values[label(path)] for path in self.paths}
        laws = laws_of(case, self.call, forward, integers) if self.differentiated else {}
        last = {
            turn: (laws[label(path)].axis, forward[label(path)].ndim - 1)
            for turn, path in enumerate(self.differentiated)
        }
        self.level = frozenset(turn for turn, (axis, end) in last.items() if axis == end)
        self.values = self.call(case.values)
        self.laws = laws_of(case, self.call, self.values, integers)
        self.long_sums = long_sums(case, self.call, self.values, self.laws)
        self.values = self.scaled(self.values)

    def scaled(self, values: Values) -> Values:
        return (
            {name: it * self.case.repeats ** self.laws[name].power for name, it in values.items()}
            if self.laws
            else values
        )

    def call(
        self, values: Values, precision: str = "", rounding: Rounding | None = None, move: Move | None = None
    ) -> Values:
        variation = Variation(precision or self.precision, self.level, move, rounding)
        returned, inputs, _ = self.reference.run(self.case, values, variation)
        return self.reference.fetch(returned, inputs)

    def __call__(
        self, move: Move | None = None, *, own: bool = False, rounding: Rounding | None = None
    ) -> Values | None:
        # A kernel's reference has no 16-bit types to work in.
        precision = "" if not own else "own" if self.reference.signature.order is not None else "f32"
        try:
            return self.scaled(self.call(self.case.values, precision, rounding, move))
        except Exception:  # noqa: BLE001 - it need not take values of our choosing
            return None

    def is_random(self) -> bool:
        again, share = self() or {}, 1e-3 if self.precision == "f64" else 0.1
        scales = {name: np.abs(it[np.isfinite(it)]).max(initial=0.0) for name, it in self.values.items()}
        return any(
            it.shape != self.values[name].shape or (np.abs(it - self.values[name]) > share * scales[name] + 1e-9).any()
            for name, it in again.items()
        )
