"""The folder that `out` names, which other checks and the user's own files may share."""

from __future__ import annotations

import hashlib
import itertools
import json
import shutil
from pathlib import Path
from typing import Any

# The digest of each file that a check has written, so that one which the user has made or changed is told from them.
MANIFEST = ".foldfuzz-files.json"
# In a finding's folder: the operator and the shape of the check that it came from.
ORIGIN = "check.json"


def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def read_json(file: Path) -> dict[str, Any]:
    """Nothing if the file is missing or damaged."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def earlier_cases(out: Path, origin: dict[str, Any]) -> list[Path]:
    """The cases of the findings that are kept, but for those of checks that are known to be of another kind."""
    cases = [*out.glob("findings/*/case.toml"), *out.glob("foldfuzz-*/findings/*/case.toml")]
    return sorted(case for case in cases if read_json(case.with_name(ORIGIN)) in ({}, origin))


def keep(results: Path, out: Path, origin: dict[str, Any]) -> Path:
    """Copies a run's reports to `out`, or to a folder within it if they would replace a file of the user's."""
    for finding in results.glob("findings/*"):
        (finding / ORIGIN).write_text(json.dumps(origin))
    files = {str(file.relative_to(results)): digest(file) for file in results.rglob("*") if file.is_file()}
    for folder in itertools.chain([out], (out / f"foldfuzz-{number}" for number in itertools.count(1))):
        written = read_json(folder / MANIFEST)

        def is_free(name: str, folder: Path = folder, written: dict[str, Any] = written) -> bool:
            file = folder / name
            if file.is_symlink() or any(parent.exists() and not parent.is_dir() for parent in file.parents):
                return False
            return not file.exists() or file.is_file() and digest(file) == written.get(name)

        if all(map(is_free, files)):
            break
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(results / name, folder / name)
    (folder / MANIFEST).write_text(json.dumps(written | files))
    return folder
