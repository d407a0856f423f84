"""Gives PyTorch's modules the reference's parameters, in the type of each call."""

from __future__ import annotations

from typing import Any

from ._signature import SignatureError, is_module
from ._tensors import FORMATS


def state_of(function: Any) -> dict[str, Any]:
    return dict([*function.named_parameters(), *function.named_buffers()]) if is_module(function) else {}


def partners(own: dict[str, Any], theirs: dict[str, Any]) -> dict[str, str]:
    """For each of a module's tensors, the reference's of the same name, or else the next one of the same shape."""
    found = {name: name for name, it in own.items() if name in theirs and theirs[name].shape == it.shape}
    for name in [name for name in own if name not in found]:
        free = [other for other, it in theirs.items() if other not in found.values() and it.shape == own[name].shape]
        if free:
            found[name] = min(free, key=lambda it: it.split(".")[-1] != name.split(".")[-1])
    lacking = [
        [name for name, it in state.items() if name not in used and it.requires_grad]
        for state, used in ((own, found), (theirs, found.values()))
    ]
    if all(lacking):
        raise SignatureError(
            f"the module's parameter `{lacking[0][0]}` has no like in the reference, which has `{lacking[1][0]}`"
        )
    return found


class Modules:
    def __init__(self, function: Any, reference: Any, library: Any) -> None:
        self.library = library
        self.states = {"function": state_of(function), "reference": state_of(reference)}
        own, theirs = self.states.values()
        self.partners = partners(own, theirs)
        self.first = {
            "function": {name: theirs.get(self.partners.get(name, ""), it).data for name, it in own.items()},
            "reference": {name: it.data for name, it in theirs.items()},
        }
        self.converted: dict[tuple[str, str, str], dict[str, Any]] = {}

    def convert(self, data: Any, *types: str) -> Any:
        data = data.to(self.library.device, copy=True)
        for name in types if data.is_floating_point() else ():
            data = data.to(self.library.dtype(name)) if name in FORMATS else data
        return data

    def prepare(self, side: str, rounded_to: str, held_in: str) -> dict[str, Any]:
        """Sets one side's tensors, and gives the parameters that both train, by the reference's names for them."""
        if not self.states[side]:
            return {}
        if (key := (side, rounded_to, held_in)) not in self.converted:
            self.converted[key] = {name: self.convert(it, rounded_to, held_in) for name, it in self.first[side].items()}
        for name, data in self.converted[key].items():
            # A call may update a buffer, such as a running mean.
            self.states[side][name].data = data if self.states[side][name].requires_grad else data.clone()
        own, theirs = self.states.values()
        shared = [
            (name, other)
            for name, other in self.partners.items()
            if own[name].requires_grad and theirs[other].requires_grad
        ]
        return {other: own[name] if side == "function" else theirs[other] for name, other in shared}

    def describe(self, function: Any, reference: Any) -> str:
        """The handshake's word for how a pasted test is to prepare them."""
        sides = ["function"] * is_module(function) + ["reference"] * is_module(reference)
        return ",".join(sides + ["renamed"] * any(name != other for name, other in self.partners.items()))
