#!/usr/bin/env python3
"""Measures drafts on the project's own OpenCL kernels, with their target files hidden.

`sound` drafts each sound kernel, with meaningless names, and runs the draft as it is.
`faults` gives each seeded fault's bare file to `foldfuzz run`.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tomllib

KERNELS = Path(__file__).resolve().parent.parent / "kernels"
C_NAMES = {
    "i8": "char", "u8": "uchar", "i16": "short", "u16": "ushort", "i32": "int", "u32": "uint", "i64": "long",
    "u64": "ulong", "f16": "half", "bf16": "ushort", "f32": "float", "f64": "double", "f32x2": "float2",
}  # fmt: skip

Table = dict[str, Any]
Result = tuple[bool, float, str]


def foldfuzz(options: argparse.Namespace, folder: str, *words: str) -> subprocess.CompletedProcess[str]:
    # An empty compiler makes the reproducer give up at once.
    environment = os.environ | {"CC": "false"}
    command = [options.foldfuzz, *words, "--device", options.device]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


def identity(op: str, acc: str) -> str:
    bits = int(acc.strip("iufbx")[:2])
    high = "INFINITY" if "f" in acc else f"{2 ** (bits - (acc[0] == 'i')) - 1}L"
    low = "-INFINITY" if "f" in acc else f"(-{high}-1)" if acc[0] == "i" else "0"
    values = {"min": high, "argmin": high, "max": low, "argmax": low, "and": "~0", "product": "1"}
    return f"{1 << bits // 2}L" if op == "compose" else values.get(op, "0")


def one_kernel(path: Path, target: Table, op: str, element: str) -> str:
    """The source for one operator and type, as a host's build options would make it."""

    def typed(key: str, usual: str) -> str:
        given = target.get(key, usual)
        given = given.get(op, given.get(element, usual)) if isinstance(given, dict) else given
        return element if given == "T" else str(given)

    acc = typed("acc", element)
    values = {"op": op, "type": element, "acc": acc, "result": typed("result", acc)}
    values |= {"T": C_NAMES.get(element, ""), "ACC": C_NAMES.get(acc, ""), "RESULT": C_NAMES.get(values["result"], "")}
    values |= {name: listed[0] for name, listed in target.get("params", {}).items()}
    # A macro that holds the group size is left for the draft to find, and local memory has room for any group.
    words = [word for word in target.get("options", "").split() if re.match("-D(?!ROOM)", word) and "{wg}" not in word]
    defines = [word.format(**values) for word in words]
    defines += [f"-DIDENTITY={identity(op, acc)}"] if "prelude" in target else []
    command = ["cpp", "-P", "-undef", "-D__OPENCL_VERSION__=120", *defines, str(path.parent / target["source"])]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def disguise(source: str, kernel: str) -> tuple[str, str]:
    """Renames the kernels and their arguments, and gives the new name of `kernel`."""
    names: dict[str, str] = {}
    for name, parameters in re.findall(r"kernel\s+void\s+(\w+)\s*\(([^)]*)\)", source):
        for old in [name, *(re.findall(r"\w+", parameter)[-1] for parameter in parameters.split(","))]:
            names.setdefault(old, f"q{len(names)}")
    return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), source), names[kernel]


def sound(options: argparse.Namespace, path: Path) -> Result:
    target = tomllib.loads(path.read_text())
    ops = target.get("ops", ["reference"])
    op = ops[zlib.crc32(path.stem.encode()) % len(ops)]
    types = ["f32", "u32"] if target["types"] == "scalars" else target["types"]
    fitting = [it for it in types if op not in ("and", "or", "xor", "compose") or it[0] == "u"]
    element = next((it for it in ("f32", "u32") if it in fitting), (fitting or types)[0])
    if not fitting:
        op = ops[0]
    source, kernel = disguise(one_kernel(path, target, op, element), target["kernel"])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cl").write_text(source)
        start = time.monotonic()
        init = foldfuzz(options, folder, "init", "k.cl", "--kernel", kernel)
        seconds = time.monotonic() - start
        if init.returncode != 0:
            return False, seconds, f"{op}: {init.stderr.splitlines()[0]}"
        text = Path(folder, "k.toml").read_text()
        draft = tomllib.loads(text)
        found = f"{draft['ops'][0]} {draft.get('shape', 'whole')} {draft['args']} {draft['groups']}"
        # A draft that passes as something else, or on one group alone, is not the kernel's description.
        wanted = (op, target.get("gives"))
        if (draft["ops"][0], draft.get("gives")) != wanted or draft["groups"] == "1":
            return False, seconds, f"{wanted} was taken for {found}"
        limits = ["--cases", options.cases, "--max-memory", "16MiB", "--axes", "specialise=off", "--seed", "1"]
        run = foldfuzz(options, folder, "run", "k.toml", *limits, "--fail-fast", "--no-shrink")
        offers = " ".join(re.findall(r"^# (\w+ = .*)", text, re.MULTILINE))
        if run.returncode != 0:
            return False, seconds, f"fails as {found}; offers: {offers or 'nothing'}"
        return seconds <= options.seconds, seconds, found


def fault(options: argparse.Namespace, path: Path) -> Result:
    target = tomllib.loads(path.read_text())
    expected = tomllib.loads((KERNELS / "faulty/expected.toml").read_text())[f"opencl/{path.stem}"]
    with tempfile.TemporaryDirectory() as folder:
        # A 16-bit type is a choice of the host's. Any other macro is left for the draft to find.
        chosen = target["types"][0]
        narrow = "{T}" in target.get("options", "") and chosen.endswith("f16")
        flags = [f"-DT={C_NAMES[chosen]}", f"-DTYPE_{chosen}"] if narrow else []
        Path(folder, "k.cl").write_text(f'#include "{(path.parent / target["source"]).resolve()}"\n')
        flags += ["--sanitize"] if expected.get("sanitize") else ["--axes", options.axes]
        flags += [] if expected.get("vast") else ["--max-memory", "256MiB"]
        start = time.monotonic()
        run = foldfuzz(
            options, folder, "run", "k.cl", *flags, "--seed", "1", "--time", options.time, "--fail-fast", "--no-shrink",
            "--out", "out",
        )  # fmt: skip
        seconds = time.monotonic() - start
        if run.returncode not in (0, 1):
            return False, seconds, " ".join(run.stderr.splitlines()[:3])[:200]
        draft = tomllib.loads(Path(folder, "k.toml").read_text())
        found = f"{draft['ops'][0]} {draft.get('shape', 'whole')} {draft['args']} {draft['groups']}"
        if run.returncode == 0:
            return False, seconds, f"passes as {found}"
        # A conviction counts only if the same draft clears the kernel once it is mended.
        Path(folder, "k.cl").write_text("#define MENDED\n" + Path(folder, "k.cl").read_text())
        case = next(Path(folder, "out/findings").glob("*/case.toml"))
        sanitize = [flag for flag in flags if flag == "--sanitize"]
        again = foldfuzz(options, folder, "replay", str(case), "--target", "k.toml", "--no-shrink", *sanitize)
        verdict = json.loads(Path(folder, "out/summary.json").read_text())["findings"][0]["verdict"]
        if again.returncode != 0:
            return False, seconds, f"the mended kernel is convicted too ({verdict}), as {found}"
        return True, seconds, f"{verdict} as {found}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", choices=["sound", "faults"])
    parser.add_argument("only", nargs="*", help="only kernels whose name holds one of these")
    parser.add_argument("--foldfuzz", default=str(KERNELS.parent / "target/release/foldfuzz"), type=os.path.abspath)
    parser.add_argument("--device", default="pocl")
    parser.add_argument("--cases", default="1000", help="the cases that a sound kernel's draft must pass")
    parser.add_argument("--seconds", type=float, default=20, help="the longest that a draft may take")
    parser.add_argument("--time", default="30s", help="when to give up on a fault")
    parser.add_argument("--axes", default="", help="axes to hold fixed in the search for a fault")
    parser.add_argument("--jobs", type=int, default=1, help="kernels measured side by side")
    options = parser.parse_intermixed_args()

    folders, measure, goal = {
        "sound": (["opencl", "correct/opencl"], sound, 0.9),
        "faults": (["faulty/opencl"], fault, 0.75),
    }[options.set]
    paths = [path for folder in folders for path in sorted((KERNELS / folder).glob("*.toml"))]
    paths = [path for path in paths if not options.only or any(part in str(path) for part in options.only)]
    device = foldfuzz(options, ".", "devices").stdout.split()
    lacking = [path for path in paths if not set(tomllib.loads(path.read_text()).get("needs", [])) <= set(device)]
    paths = [path for path in paths if path not in lacking]

    results = []
    with ThreadPoolExecutor(options.jobs) as pool:
        for path, result in zip(paths, pool.map(lambda path: measure(options, path), paths), strict=True):
            name = path.relative_to(KERNELS).with_suffix("")
            print(f"{'yes' if result[0] else 'NO':3} {name!s:40} {result[1]:5.1f} s  {result[2]}", flush=True)
            results.append(result)
    if lacking:
        print(f"skipped, for what the device lacks: {' '.join(path.stem for path in lacking)}")
    good, seconds = sum(result[0] for result in results), sorted(result[1] for result in results)
    print(f"{good} of {len(results)}; median {seconds[len(seconds) // 2]:.1f} s, longest {seconds[-1]:.1f} s")
    return int(good < goal * len(results))


if __name__ == "__main__":
    sys.exit(main())
