"""Watches the libraries that compile as they run, and keeps them from choosing what is tested."""

from __future__ import annotations

import contextlib
import gc
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ._numbers import walk
from ._objects import compiler_of, is_kind
from ._results import NoResultError
from ._settings import COMPILE_LIMITS

# The files of compilers, and of what a function waits in while it imports a module or has another program build one.
COMPILER = re.compile(
    r"/(triton/(compiler|backends/\w+/compiler|runtime/build)|torch/_dynamo/convert_frame|torch/_inductor/(compile_fx|"
    r"async_compile|codecache)|cupy/cuda/compiler|jax/_src/(compiler|interpreters/mlir)|numba/core/compiler|"
    r"torch/utils/cpp_extension|subprocess\.py)\b|<frozen importlib"
)
# The errors for which Triton's autotuner passes over a configuration.
SKIPPED = ("OutOfResources", "CompileTimeAssertionFailure", "PTXASError")
SAMPLE_SECONDS = 0.02
REPORT_SECONDS = 0.2
# A compiler that has taken this long over one case is left to foldfuzz's watchdog.
LONGEST_SECONDS = 600


class Monitor:
    """Tells foldfuzz during a batch whether the cases go on or a compiler is at work, and times the compilers."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.say, self.thread, self.lock = say, threading.get_ident(), threading.Lock()
        # How many calls have ended, and whether one has yet given results for some elements.
        self.calls, self.has_started = 0, False
        self.seconds = 0.0
        # Whether the time is a reference's, and not the function's.
        self.is_judging = False
        # The state that the calling thread has announced since the last sample.
        self.said = ""
        self.busy = threading.Event()
        self.is_open, self.watcher = True, threading.Thread(target=self.watch, daemon=True)
        self.watcher.start()

    def close(self) -> None:
        self.is_open = False
        self.busy.set()
        self.watcher.join()

    def is_compiling(self) -> bool:
        frame = sys._current_frames().get(self.thread)
        while frame and not COMPILER.search(frame.f_code.co_filename):
            frame = frame.f_back
        return frame is not None

    def watch(self) -> None:
        calls, said, said_at, moved_at = 0, "running", 0.0, 0.0
        while self.busy.wait() and self.is_open:
            before = time.monotonic()
            time.sleep(SAMPLE_SECONDS)
            compiling, now = self.is_compiling(), time.monotonic()
            moved_at, calls = now if self.calls != calls else moved_at, self.calls
            with self.lock:
                own = "compiling" if compiling else "running" if self.has_started else "starting"
                state, said = ("judging" if self.is_judging else own), self.said or said
                is_excused, self.said = compiling or self.is_judging, ""
                goes_on = now - moved_at < LONGEST_SECONDS if is_excused else moved_at > said_at
                if not self.busy.is_set() or not self.is_open:
                    said = "running"
                    continue
                self.seconds += (now - before) * compiling
                if state != said or (goes_on and now - said_at > REPORT_SECONDS):
                    self.say(state)
                    said, said_at = state, now

    def first_call(self, call: Callable[[], Any], counts: bool) -> Any:
        """Makes a call that may be slow for any reason, since the function may be setting itself up."""
        with self.lock:
            self.say("starting")
        began = time.monotonic() - self.seconds
        result = call()
        with self.lock:
            self.has_started = counts
            if counts:
                self.say(f"started {max(0, round(1000 * (time.monotonic() - self.seconds - began)))}")
        return result

    def set_judging(self, is_judging: bool) -> None:
        with self.lock:
            self.calls += 1
            if is_judging != self.is_judging:
                self.is_judging = is_judging
                self.said = "judging" if is_judging else "running" if self.has_started else "starting"
                self.say(self.said)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """The call of a function that has a reference."""
        self.set_judging(False)
        began = time.monotonic() - self.seconds
        yield
        with self.lock:
            if not self.has_started:
                self.say(f"started {max(0, round(1000 * (time.monotonic() - self.seconds - began)))}")
            self.has_started = True

    def stop(self) -> float:
        """Ends a batch, and gives its seconds of compiling."""
        with self.lock:
            self.busy.clear()
            seconds, self.seconds, self.is_judging = self.seconds, 0.0, False
        return seconds


class SkippedError(Exception):
    """A configuration does not compile for the case, or is past the device's limits."""


def is_own(function: Any) -> bool:
    return not str(function.__module__).startswith(("torch.", "triton."))


def own_kernels(module: str, kind: str, function: str) -> list[Any]:
    """The objects of one of Triton's classes, but for the libraries' own. `function` names their Python function."""
    wanted = getattr(sys.modules.get(f"triton.runtime.{module}"), kind, None)
    found = [it for it in gc.get_objects() if issubclass(type(it), wanted)] if wanted else []
    own = [it for it in found if is_own(getattr(it, function))]
    return sorted(own, key=lambda it: getattr(it, function).__qualname__)


class Configurations:
    """Makes each autotuned kernel run the configuration that the case names."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.number: int | None = None
        self.tuners = [it for it in own_kernels("autotuner", "Autotuner", "base_fn") if len(it.configs) > 1]
        # A library may have hundreds. If the function is seen to lead to some, only those and their files' count.
        reached = {id(it) for parts in walk(function) for it in parts} if self.tuners else set()
        modules = {it.base_fn.__module__ for it in self.tuners if id(it) in reached}
        self.kernels = [(it, list(it.configs)) for it in self.tuners if not modules or it.base_fn.__module__ in modules]
        self.has_pinned = False

    def pin(self, undo: contextlib.ExitStack) -> None:
        """Takes over all autotuners, those that are yet to be made too, once Triton has been imported."""
        kind = getattr(sys.modules.get("triton.runtime.autotuner"), "Autotuner", None)
        if kind is not None and not self.has_pinned:
            self.has_pinned, run = True, kind.run
            undo.callback(setattr, kind, "run", run)
            kind.run = lambda tuner, *arguments, **keywords: self.run_one(run, tuner, arguments, keywords)

    def run_one(self, run: Callable[..., Any], tuner: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        configs = tuner.configs
        if len(configs) <= 1 or not is_own(tuner.base_fn):
            return run(tuner, *arguments, **keywords)
        if self.number is None or self.kernels and len(configs) > max(len(it[1]) for it in self.kernels):
            name = tuner.base_fn.__name__
            raise NoResultError(
                f"the function's code does not show that it runs the autotuned kernel `{name}`, so its configurations "
                "were not listed; mention that kernel in the function"
                if any(tuner is it for it in self.tuners)
                else f"the autotuned kernel `{name}` is made while the function runs, so its configurations cannot be "
                f"listed; make it beforehand, or give `config` the values 0 to {len(configs) - 1} in `params`"
            )
        tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
        # Pruning may also give configurations of its own making.
        kept, chosen = list(tuner.prune_configs(keywords)), configs[self.number % len(configs)]
        if chosen not in kept:
            made = [config for config in kept if config not in configs]
            if not made:
                raise NotImplementedError("the kernel prunes this configuration")
            chosen = made[self.number % len(made)]
        tuner.configs = [chosen]
        try:
            return run(tuner, *arguments, **keywords)
        except Exception as error:
            if is_kind(error, "triton", *SKIPPED):
                raise SkippedError(f"the autotuner skips this configuration: {type(error).__name__}") from error
            raise
        finally:
            tuner.configs = configs

    def describe(self) -> str:
        """Each configuration in one word, with `;` between them."""

        def words(tuner: Any, config: Any) -> str:
            values = {**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}
            return f"{tuner.base_fn.__name__}({','.join(f'{name}={value}' for name, value in values.items())})"

        count = max((len(configs) for _, configs in self.kernels), default=0)
        each = ("+".join(words(it, configs[n % len(configs)]) for it, configs in self.kernels) for n in range(count))
        return ";".join(re.sub(r"[\s;]", "", text)[:200] for text in each)


def keep_compiling() -> None:
    """Stops `torch.compile` from running a function eagerly after a few compilations."""
    config = sys.modules.get("torch._dynamo.config")
    for name in COMPILE_LIMITS:
        if hasattr(config, name):
            setattr(config, name, 1 << 30)


def leave_dynamo_unloaded() -> None:
    """PyTorch would import its compiler, which takes seconds, only to turn it off in custom operators and the like.

    It first asks `getattr` for a version of each such function that has the compiler off. With no compiler, that is the
    function itself.
    """

    def attribute(owner: Any, name: str, *default: Any) -> Any:
        is_off = name == "__dynamo_disable" and "torch._dynamo" not in sys.modules
        return owner if is_off else getattr(owner, name, *default)

    if module := sys.modules.get("torch._compile"):
        vars(module)["getattr"] = attribute


def torch_compiled() -> list[Any]:
    """The functions that the user has made with `torch.compile`, for modules too."""
    return [it for it in gc.get_objects() if compiler_of(it) is not None] if "torch._dynamo" in sys.modules else []


def homes_of_kernels(modules: Sequence[str]) -> list[str]:
    """Those of some modules that define or hold a Triton kernel or a compiled function."""
    kernels = own_kernels("jit", "JITFunction", "fn") + own_kernels("interpreter", "InterpretedFunction", "fn")
    compiled = torch_compiled()
    homes, held = {it.__module__ for it in [it.fn for it in kernels] + compiled}, set(map(id, compiled))
    return [it for it in modules if it in homes or not held.isdisjoint(map(id, list(vars(sys.modules[it]).values())))]


def specialisations(array: str, wg: bool, dims: Sequence[str]) -> dict[str, str]:
    """The handshake's words for what a library compiles anew and how long that takes, or for an interpreter."""

    def each(*forms: str) -> str:
        return ";".join(form.format(dim) for dim in dims for form in forms)

    if array == "jax":
        return {"compiles": each("{}") or "size;rows;inner", "compile_ms": "800" if dims else "100"}
    if compiled := torch_compiled():
        if any(compiler_of(it)._dynamic is False for it in compiled):
            return {"compiles": each("{}") or "size;rows;inner;pitch;step", "compile_ms": "2000"}
        return {"compiles": each("{}==1") or "size<=1;rows<=1;inner==1;pitch==size;step==1", "compile_ms": "2000"}
    if own_kernels("interpreter", "InterpretedFunction", "fn"):
        return {"interpreted": "yes"}
    if own_kernels("jit", "JITFunction", "fn"):
        # Triton tells 1 and multiples of 16 from other integers, and block sizes follow the length.
        named = f"next_pow2({dims[-1]});" + each("{}==1", "{}%16==0") if dims else ""
        classes = "next_pow2(size);size%16==0;rows==1;rows%16==0;inner==1;pitch%16==0;step==1;offset%16==0"
        return {"compiles": (named or classes) + ";wg" * wg, "compile_ms": "300"}
    return {"compile_ms": "500"} if array == "cupy" else {}
