"""Makes every small change of a few kinds to the sound kernels and functions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent

# A pattern, and what takes the place of a match.
CHANGES = {
    "bound": [(" < ", " <= "), (" > ", " >= "), (" >= ", " > "), (" == ", " != "), (" == ", " >= ")],
    "operator": [
        (r" \+ ", " - "),
        (" - ", " + "),
        (r" \* ", " + "),
        (" //? ", " * "),
        (r" [-+*/]= ", " = "),
        (" && ", " || "),
        (r"max(?=f?\(|imum\()", "min"),
        (r"\bmin(?=\()", "max"),
        ("fabs", ""),
        ("-(?=INFINITY|np.inf)", ""),
    ],
    "mask": [(r"(?<=if \()[^;]*?(?=\) [a-z])", "1"), (r"(?<=if )[^(].*(?=:)", "True")],
    "statement": [(r"(?<=  )(barrier|__syncthreads)\(.*", ""), (r"(?<=  )[\w\[\]]+ [-+*/]= .*", "")],
    "type": [(r"\buint\b", "ushort"), (r"\bfloat (?=\w)", "int "), ("float32|float64", "float16")],
}
NUMBER = re.compile(r"(?<![\w.-])(?<!shape\[)(?<!axis=)\d+(?=\.0f|[^\w.]|$)")


@dataclass(frozen=True)
class Mutant:
    """One kernel or function, with what its file has before the first."""

    file: str
    function: str
    kind: str
    change: str
    text: str

    @property
    def name(self) -> str:
        return f"{self.file}:{self.function}: {self.change}"


def changed(line: str) -> Iterator[tuple[str, str]]:
    for kind, changes in CHANGES.items():
        for pattern, other in changes:
            for match in re.finditer(pattern, line):
                yield kind, line[: match.start()] + other + line[match.end() :]
    for match in NUMBER.finditer(line):
        for value in {int(match[0]) + 1, abs(int(match[0]) - 1)}:
            yield "number", f"{line[: match.start()]}{value}{line[match.end() :]}"


def mutants(file: str) -> Iterator[Mutant]:
    """Each function comes unchanged first, with the kind `sound`."""
    head, *functions = re.split(r"\n+(?=kernel |extern |def )", (HERE / file).read_text())
    for function in functions:
        name, lines = re.findall(r"(\w+)\(", function)[0], function.splitlines()
        yield Mutant(file, name, "sound", "unchanged", f"{head}\n{function}\n")
        for at, line in enumerate(lines[1:], 1):
            for kind, other in sorted(set(changed(line))):
                text = "\n".join([head, *lines[:at], other, *lines[at + 1 :], ""])
                yield Mutant(file, name, kind, f"{at}: {other.strip() or '(dropped)'}", text)
