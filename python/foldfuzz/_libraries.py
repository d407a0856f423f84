"""Calls a function of several arrays, and takes its gradients, in each of the array libraries."""

from __future__ import annotations

import contextlib
import importlib
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ._arrays import Arrays
from ._cases import DTYPES, NARROW_FLOATS, TYPE_NAMES
from ._copies import Copies, Transfer
from ._results import NoResultError, dtype_name, host_array
from ._rounding import Rounding, jax_call, numpy_arrays, torch_holding, torch_mode
from ._tensors import Array, Values
from ._views import laid_out

Named = dict[str, Any]


def leaves(result: Any, path: str = "") -> Named:
    """The arrays and numbers in a result, by the subscripts that lead to them."""
    if isinstance(result, Mapping):
        parts = [(f"[{key!r}]", part) for key, part in result.items()]
    elif isinstance(result, (tuple, list)):
        parts = [(f"[{number}]", part) for number, part in enumerate(result)]
    else:
        return {} if result is None else {path: result}
    return {inner: leaf for step, part in parts for inner, leaf in leaves(part, path + step).items()}


class Call(NamedTuple):
    """A call of the function or of the reference."""

    # It takes the arrays by name.
    function: Callable[[Named], Any]
    arrays: Named
    # The arrays whose gradients are wanted, and the parameters of a module, by their names in reports.
    wanted: list[str]
    parameters: Named
    # Given the outputs that have a gradient, by their paths, it gives upstream gradients for some of them.
    upstream: Callable[[Named], Named]


class Returned(NamedTuple):
    outputs: Named
    gradients: Named


class Library:
    """NumPy."""

    xp: Any = np

    def __init__(self, arrays: Arrays) -> None:
        self.finish, self.release = arrays.finish, arrays.release

    def send(self, values: Array, type_name: str) -> Any:
        """A new dense array."""
        if type_name in NARROW_FLOATS:
            raise NotImplementedError(f"only PyTorch and JAX have {type_name}")
        return self.xp.asarray(values.astype(DTYPES[type_name]))

    def fetch(self, array: Any) -> Array:
        try:
            return np.array(host_array(array), "float64")
        except (TypeError, ValueError) as error:
            raise NoResultError(f"it returned {type(array).__name__}, which is no array: {error}") from None

    def fetch_all(self, arrays: Named) -> Values:
        """Their present values. Where the library can, it waits for the device only when one of them is read."""
        return {name: self.fetch(it) for name, it in arrays.items()}

    def type_of(self, array: Any) -> str:
        """A number of Python's own counts as a 64-bit one."""
        return TYPE_NAMES.get(dtype_name(array)) or TYPE_NAMES.get(np.result_type(type(array)).name, "f64")

    def is_array(self, value: Any) -> bool:
        return isinstance(value, self.xp.ndarray)

    def lay_out(self, values: Array, type_name: str, view: str, poison: float, kept: list[Any]) -> Any:
        """A new array in a view."""
        return laid_out(self.xp, self.send(values, type_name), view, poison, kept, values)

    def differ(self, memory: Any, copy: Any) -> Any:
        """A truth value that is still on the device."""
        return (memory.view(self.xp.uint8) != copy.view(self.xp.uint8)).any()

    def may_have_changed(self, array: Any) -> bool:
        return True

    def tile(self, array: Any, shape: list[int]) -> Any:
        return self.xp.tile(array, [full // own for full, own in zip(shape, array.shape, strict=True)])

    def dirty(self, sizes: list[int]) -> None:
        """Leaves NaN where the next arrays of these sizes in bytes are likely to lie, so that an unwritten one shows."""
        [self.xp.full(size, 255, self.xp.uint8) for size in sizes]

    def precision(self, type_name: str, is_wide: bool) -> contextlib.AbstractContextManager[Any]:
        """The context of a call whose floats have this type, and of its backward pass. A wide one is a reference's."""
        return contextlib.nullcontext()

    def widened(self) -> contextlib.AbstractContextManager[Any]:
        """The context in which a reference keeps its floats in f64, whatever casts it has."""
        return contextlib.nullcontext()

    def run(self, call: Call) -> Returned:
        return Returned(leaves(call.function(call.arrays)), {})

    def run_rounded(self, call: Call, rounding: Rounding) -> Returned:
        kind = numpy_arrays(rounding)
        return self.run(call._replace(arrays={name: it.view(kind) for name, it in call.arrays.items()}))

    def for_rounding(self, reference: Any) -> Any:
        """The reference in the form that `run_rounded` needs."""
        return reference


class CuPy(Library):
    def __init__(self, arrays: Arrays) -> None:
        super().__init__(arrays)
        self.xp = arrays.module

    def run_rounded(self, call: Call, rounding: Rounding) -> Returned:
        return super().run_rounded(call._replace(arrays={name: it.get() for name, it in call.arrays.items()}), rounding)

    def for_rounding(self, reference: Any) -> Any:
        # CuPy's operators cannot be watched, but NumPy has the same ones.
        if not isinstance(reference, types.FunctionType):
            return reference
        scope = {name: np if it is self.xp else it for name, it in reference.__globals__.items()}
        return types.FunctionType(reference.__code__, scope, None, reference.__defaults__, reference.__closure__)


class Torch(Library):
    def __init__(self, arrays: Any) -> None:
        super().__init__(arrays)
        self.xp = torch = arrays.module
        self.dtype, self.device = arrays.dtype, "cuda" if arrays.on_gpu else "cpu"

        class Widened(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined,misc]
            """References often work in `x.float()`."""

            def __torch_function__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
                if function is torch.Tensor.float:
                    return arguments[0].double()
                if function is not torch.Tensor.view:
                    arguments = [torch.float64 if it is torch.float32 else it for it in arguments]
                    keywords = keywords and {
                        key: torch.float64 if it is torch.float32 else it for key, it in keywords.items()
                    }
                return function(*arguments, **keywords or {})

        self.widening, self.transfer = Widened(), Transfer(torch)

    def send(self, values: Array, type_name: str) -> Any:
        # CUDA has read pageable memory by the time that it returns.
        host = self.xp.from_numpy(np.asarray(values, order="C"))
        return host.to(self.device, self.dtype(type_name), non_blocking=True, copy=True)

    def fetch(self, array: Any) -> Array:
        return self.fetch_all({"": array})[""]

    def fetch_all(self, arrays: Named) -> Values:
        transfer = self.transfer = Transfer(self.xp) if self.transfer.has_begun else self.transfer
        other = super().fetch
        places = {
            name: transfer.add(it) if self.is_array(it) and it.is_cuda == (self.device == "cuda") else other(it)
            for name, it in arrays.items()
        }
        return Copies(transfer, places)

    def is_array(self, value: Any) -> bool:
        return isinstance(value, self.xp.Tensor)

    def lay_out(self, values: Array, type_name: str, view: str, poison: float, kept: list[Any]) -> Any:
        # torch.compile would trace a view's base too.
        return super().lay_out(values, type_name, view, poison, kept).detach()

    def differ(self, memory: Any, copy: Any) -> Any:
        bits = getattr(self.xp, f"int{8 * memory.element_size()}")
        return (memory.view(bits) != copy.view(bits)).any()

    def may_have_changed(self, array: Any) -> bool:
        return bool(array.is_inference() or array._version)

    def dirty(self, sizes: list[int]) -> None:
        [self.xp.full((size,), 255, dtype=self.xp.uint8, device=self.device) for size in sizes]

    @contextlib.contextmanager
    def precision(self, type_name: str, is_wide: bool) -> Iterator[None]:
        torch, usual = self.xp, self.xp.get_default_dtype()
        torch.set_default_dtype(torch.float64 if is_wide else usual)
        try:
            # Handing a backward pass to the GPU's own thread takes longer than a small one does.
            with torch.autograd.set_multithreading_enabled(not is_wide):
                yield
        finally:
            torch.set_default_dtype(usual)

    def widened(self) -> contextlib.AbstractContextManager[Any]:
        return self.widening

    def run(self, call: Call) -> Returned:
        if not call.wanted and not call.parameters:
            return super().run(call)
        torch = self.xp
        sources = {name: call.arrays[name].requires_grad_() for name in call.wanted} | call.parameters
        with torch.enable_grad():
            outputs = leaves(call.function(call.arrays))
        upstream = call.upstream({path: it for path, it in outputs.items() if getattr(it, "requires_grad", False)})
        roots = [outputs[path] for path in upstream]
        gradients = torch.autograd.grad(roots, list(sources.values()), list(upstream.values()), materialize_grads=True)
        return Returned(outputs, dict(zip(sources, gradients, strict=True)))

    def run_rounded(self, call: Call, rounding: Rounding) -> Returned:
        with torch_mode()(rounding), torch_holding()(rounding):
            return self.run(call)


class Jax(Library):
    """JAX's arrays cannot change, and have no views."""

    def __init__(self, arrays: Any) -> None:
        super().__init__(arrays)
        self.jax, self.x64 = arrays.jax, arrays.x64
        self.xp = importlib.import_module("jax.numpy")

    def send(self, values: Array, type_name: str) -> Any:
        dtype = getattr(self.xp, NARROW_FLOATS[type_name]) if type_name in NARROW_FLOATS else DTYPES[type_name]
        return self.jax.device_put(values.astype(dtype))

    def lay_out(self, values: Array, type_name: str, view: str, poison: float, kept: list[Any]) -> Any:
        return self.send(values, type_name)

    def may_have_changed(self, array: Any) -> bool:
        return False

    def dirty(self, sizes: list[int]) -> None:
        pass

    @contextlib.contextmanager
    def precision(self, type_name: str, is_wide: bool) -> Iterator[None]:
        self.jax.config.update("jax_enable_x64", self.x64 or type_name.endswith("64"))
        yield

    def run(self, call: Call) -> Returned:
        if not call.wanted:
            return super().run(call)

        def forward(sources: Named) -> tuple[Named, Named]:
            outputs = leaves(call.function(call.arrays | sources))
            paths.extend(outputs)
            return {
                path: it for path, it in outputs.items() if self.xp.issubdtype(self.xp.result_type(it), np.floating)
            }, outputs

        paths: list[str] = []
        floats, pull, outputs = self.jax.vjp(forward, {name: call.arrays[name] for name in call.wanted}, has_aux=True)
        # JAX sorts a dict by its keys.
        (gradients,) = pull(call.upstream({path: floats[path] for path in paths if path in floats}))
        return Returned({path: outputs[path] for path in paths}, {name: gradients[name] for name in call.wanted})

    def run_rounded(self, call: Call, rounding: Rounding) -> Returned:
        returned: Returned = jax_call(lambda arrays: self.run(call._replace(arrays=arrays)), call.arrays, rounding)
        return returned


def library_of(name: str, arrays: Arrays) -> Library:
    return {"cupy": CuPy, "torch": Torch, "jax": Jax}.get(name, Library)(arrays)
