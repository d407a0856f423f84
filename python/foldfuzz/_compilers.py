"""Watches the libraries that compile as they run, and takes the choice from Triton's autotuner."""

from __future__ import annotations

import gc
import re
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

COMPILER = re.compile(
    r"/(triton/(compiler|backends/\w+/compiler|runtime/build)|torch/_dynamo/convert_frame|torch/_inductor/(compile_fx|"
    r"async_compile|codecache)|cupy/cuda/compiler|jax/_src/(compiler|interpreters/mlir)|numba/core/compiler)\b"
)
SAMPLE_SECONDS = 0.02
REPORT_SECONDS = 0.2
# A compiler that has taken this long over one case is left to foldfuzz's watchdog.
LONGEST_SECONDS = 600


class Monitor:
    """Tells foldfuzz during a batch whether the cases go on or a compiler is at work, and times the compilers."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.say, self.thread, self.lock = say, threading.get_ident(), threading.Lock()
        self.calls = 0
        self.seconds = 0.0
        self.busy = threading.Event()
        threading.Thread(target=self.watch, daemon=True).start()

    def is_compiling(self) -> bool:
        frame = sys._current_frames().get(self.thread)
        while frame and not COMPILER.search(frame.f_code.co_filename):
            frame = frame.f_back
        return frame is not None

    def watch(self) -> None:
        calls, said, said_at, moved_at = 0, "running", 0.0, 0.0
        while self.busy.wait():
            before = time.monotonic()
            time.sleep(SAMPLE_SECONDS)
            compiling, now = self.is_compiling(), time.monotonic()
            moved_at, calls = now if self.calls != calls else moved_at, self.calls
            state = "compiling" if compiling else "running"
            goes_on = now - moved_at < LONGEST_SECONDS if compiling else moved_at > said_at
            with self.lock:
                if not self.busy.is_set():
                    said = "running"
                    continue
                self.seconds += (now - before) * compiling
                if state != said or (goes_on and now - said_at > REPORT_SECONDS):
                    self.say(state)
                    said, said_at = state, now

    def stop(self) -> float:
        """Ends a batch, and gives its seconds of compiling."""
        with self.lock:
            self.busy.clear()
            seconds, self.seconds = self.seconds, 0.0
        return seconds


def own_kernels(module: str, kind: str, function: str) -> list[Any]:
    """The objects of one of Triton's classes, but for the libraries' own. `function` names their Python function."""
    wanted = getattr(sys.modules.get(f"triton.runtime.{module}"), kind, None)
    found = [it for it in gc.get_objects() if issubclass(type(it), wanted)] if wanted else []
    own = [it for it in found if not getattr(it, function).__module__.startswith(("torch.", "triton."))]
    return sorted(own, key=lambda it: getattr(it, function).__qualname__)


class Configurations:
    """Makes each autotuned kernel run the configuration that the case names."""

    def __init__(self) -> None:
        self.number = 0
        tuners = own_kernels("autotuner", "Autotuner", "base_fn")
        self.kernels = [(tuner, list(tuner.configs)) for tuner in tuners if len(tuner.configs) > 1]
        for tuner, configs in self.kernels:
            tuner.run = self.pinned(tuner, configs, tuner.run)

    def pinned(self, tuner: Any, configs: list[Any], run: Callable[..., Any]) -> Callable[..., Any]:
        def run_one(*arguments: Any, **keywords: Any) -> Any:
            tuner.configs = [configs[self.number % len(configs)]]
            prune = tuner.early_config_prune
            named = dict(zip(tuner.arg_names, arguments, strict=False))
            if prune and tuner.configs[0] not in prune(configs, named, **keywords):
                raise NotImplementedError("the kernel prunes this configuration")
            return run(*arguments, **keywords)

        return run_one

    def describe(self) -> str:
        """Each configuration in one word, with `;` between them."""

        def words(tuner: Any, config: Any) -> str:
            values = {**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}
            return f"{tuner.base_fn.__name__}({','.join(f'{name}={value}' for name, value in values.items())})"

        count = max((len(configs) for _, configs in self.kernels), default=0)
        each = ("+".join(words(it, configs[n % len(configs)]) for it, configs in self.kernels) for n in range(count))
        return ";".join(re.sub(r"[\s;]", "", text)[:200] for text in each)


def specialisations(array: str, wg: bool) -> dict[str, str]:
    """The handshake's words for what a library compiles anew, and for how long that takes."""
    if array == "jax":
        return {"compiles": "size;rows;inner", "compile_ms": "100"}
    if own_kernels("jit", "JITFunction", "fn"):
        # Triton tells 1 and multiples of 16 from other integers, and block sizes follow the length.
        classes = "next_pow2(size);size%16==0;rows==1;rows%16==0;inner==1;pitch%16==0;step==1;offset%16==0"
        return {"compiles": classes + ";wg" * wg, "compile_ms": "300"}
    return {"compile_ms": "500"} if array == "cupy" else {}
