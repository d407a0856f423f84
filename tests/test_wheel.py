"""The wheel that scripts/wheel builds from the sdist, once it is installed."""

import os
import platform
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

README = Path(__file__).resolve().parent.parent / "README.md"


@pytest.fixture
def wheel():
    distribution = metadata.distribution("foldfuzz")
    if "dir_info" in (distribution.read_text("direct_url.json") or ""):
        pytest.skip("foldfuzz was installed from a folder, and not from a wheel")
    return distribution


def test_the_wheel_needs_no_more_than_glibc_2_28(wheel):
    assert f"Tag: py3-none-manylinux_2_28_{platform.machine()}\n" in wheel.read_text("WHEEL")
    contents = [file.read_binary() for file in wheel.files if file.name == "foldfuzz"]
    (binary,) = {content for content in contents if content.startswith(b"\x7fELF")}
    assert max(int(minor) for minor in re.findall(rb"\0GLIBC_2\.(\d+)", binary)) <= 28


def test_the_readmes_example_passes_outside_the_checkout(wheel, tmp_path):
    example = README.read_text().split("```python\n")[1].split("```")[0]
    assert "foldfuzz.check(" in example and "foldfuzz.compare(" in example
    (tmp_path / "test_example.py").write_text(example)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [sys.executable, "-m", "pytest", "--quiet"]
    ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert ran.returncode == 0 and " passed" in ran.stdout, ran.stdout + ran.stderr
