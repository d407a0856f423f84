"""The settings of NumPy, PyTorch and JAX that a function runs under, each with a way to read it and to set it."""

from __future__ import annotations

import contextlib
import functools
import importlib
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

Setting = tuple[str, Callable[[], Any], Callable[[Any], object]]

# The older flags for TF32 come first, since setting one of them sets the newer ones too.
TORCH_BACKENDS = (
    "cuda.matmul.allow_tf32", "cudnn.allow_tf32", "fp32_precision", "cuda.matmul.fp32_precision",
    "cudnn.fp32_precision", "cudnn.conv.fp32_precision", "cudnn.rnn.fp32_precision", "mkldnn.fp32_precision",
    "mkldnn.matmul.fp32_precision", "mkldnn.conv.fp32_precision", "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction", "cuda.matmul.allow_fp16_accumulation", "cudnn.enabled",
    "cudnn.deterministic", "cudnn.benchmark", "mkldnn.enabled", "mkldnn.deterministic",
)  # fmt: skip
# An adapter lifts these, whatever the caller has.
COMPILE_LIMITS = ("recompile_limit", "accumulated_recompile_limit", "cache_size_limit", "accumulated_cache_size_limit")

# The contexts that stay entered for the rest of the process.
ENTERED = contextlib.ExitStack()


def attribute(root: Any, prefix: str, path: str) -> Setting:
    parent, _, name = f"{prefix}.{path}".rpartition(".")
    owner = operator.attrgetter(parent)
    return f"{parent}.{name}", lambda: getattr(owner(root), name), lambda value: setattr(owner(root), name, value)


def enter_all(contexts: list[Any]) -> None:
    for context in contexts:
        ENTERED.enter_context(context)


def numpy_settings(numpy: Any) -> Iterator[Setting]:
    yield "error handling", numpy.geterr, lambda value: numpy.seterr(**value)


def torch_settings(torch: Any) -> Iterator[Setting]:
    yield "default dtype", torch.get_default_dtype, torch.set_default_dtype
    yield "default device", lambda: torch.get_default_device().type, torch.set_default_device
    yield "inference mode", torch.is_inference_mode_enabled, lambda on: enter_all([torch.inference_mode(on)])
    yield "grad mode", torch.is_grad_enabled, torch.set_grad_enabled
    yield "number of threads", torch.get_num_threads, torch.set_num_threads
    yield "flushing of subnormals", lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal
    yield "float32 matmul precision", torch.get_float32_matmul_precision, torch.set_float32_matmul_precision
    yield (
        "deterministic algorithms",
        lambda: (torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()),
        lambda value: torch.use_deterministic_algorithms(value[0], warn_only=value[1]),
    )
    for device in ("cpu", "cuda"):
        for what, read, write in [
            ("autocast", "is_autocast_enabled", "set_autocast_enabled"),
            ("autocast dtype", "get_autocast_dtype", "set_autocast_dtype"),
        ]:
            if hasattr(torch, read):
                yield (
                    f"{device} {what}",
                    functools.partial(getattr(torch, read), device),
                    functools.partial(getattr(torch, write), device),
                )
    for path in TORCH_BACKENDS:
        yield attribute(torch, "backends", path)
    for kind in ("flash", "mem_efficient", "math", "cudnn"):
        if read_enabled := getattr(torch.backends.cuda, f"{kind}_sdp_enabled", None):
            yield f"{kind} attention", read_enabled, getattr(torch.backends.cuda, f"enable_{kind}_sdp")
    yield from torch_extensions(torch)


def torch_extensions(torch: Any) -> Iterator[Setting]:
    """What has been hooked into PyTorch, and the settings of its compiler."""

    def modes() -> list[Any]:
        dispatch = importlib.import_module("torch.utils._python_dispatch")._get_current_dispatch_mode_stack()
        every = torch.overrides._get_current_function_mode_stack() + dispatch
        # The default device is such a mode too.
        return [mode for mode in every if type(mode).__name__ != "DeviceContext"]

    def compiler() -> list[str]:
        configs = [
            it
            for name, it in list(sys.modules.items())
            if name.startswith("torch.") and hasattr(type(it), "codegen_config")
        ]
        lifted = tuple(f"torch._dynamo.config.{name} " for name in COMPILE_LIMITS)
        lines = (
            (it, [line for line in it.codegen_config().splitlines() if not line.startswith(lifted)]) for it in configs
        )
        return ["\n".join([f"import {it.__name__}", *own]) for it, own in lines if own]

    def stance() -> str:
        return str(getattr(getattr(sys.modules.get("torch._dynamo.eval_frame"), "_stance", None), "stance", "default"))

    yield (
        "loaded libraries",
        lambda: sorted(torch.ops.loaded_libraries),
        lambda paths: list(map(torch.ops.load_library, paths)),
    )
    yield "compiler configuration", compiler, lambda scripts: exec("\n".join(scripts), {})  # noqa: S102 - PyTorch wrote them
    yield "compiler stance", stance, lambda value: torch.compiler.set_stance(value)
    for hooks in ("_global_forward_hooks", "_global_forward_pre_hooks"):
        yield attribute(torch, "nn.modules.module", hooks)
    yield "active modes", modes, enter_all


def jax_settings(jax: Any) -> Iterator[Setting]:
    def device() -> Any:
        chosen = jax.config.jax_default_device
        return (chosen.platform, chosen.id) if hasattr(chosen, "platform") else chosen

    def set_device(value: Any) -> None:
        if isinstance(value, tuple):
            # A worker sees only the GPU that it is to use.
            devices = jax.devices(value[0])
            value = next((it for it in devices if it.id == value[1]), devices[0])
        jax.config.update("jax_default_device", value)

    values = jax.config.values
    for name in values.keys() - {"jax_default_device"}:
        yield name, functools.partial(values.get, name), functools.partial(jax.config.update, name)
    yield "jax_default_device", device, set_device


LIBRARIES: dict[str, Callable[[Any], Iterator[Setting]]] = {
    "numpy": numpy_settings, "torch": torch_settings, "jax": jax_settings
}  # fmt: skip


def read(getter: Callable[[], Any]) -> list[Any]:
    """The value in a list, which is empty if this version lacks the setting."""
    try:
        return [getter()]
    # PyTorch raises RuntimeError for an older flag that the newer ones have superseded.
    except (AttributeError, TypeError, RuntimeError):
        return []


def settings_of(library: str) -> dict[str, Any]:
    settings = LIBRARIES[library](sys.modules[library])
    return {name: value for name, getter, _ in settings for value in read(getter)}


def apply_settings(library: str, values: dict[str, Any]) -> bool:
    """Says whether any was different."""
    has_changed = False
    for name, getter, setter in LIBRARIES[library](importlib.import_module(library)):
        if name in values and read(getter) != [values[name]]:
            has_changed = True
            try:
                setter(values[name])
            except Exception as error:
                error.args = (f"{library}'s {name} cannot be set to {values[name]!r}: {error}",)
                raise
    return has_changed
