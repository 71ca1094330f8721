"""The Python version that the project requires, and how `make` finds it."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parent.parent
VERSION = (ROOT / ".python-version").read_text().strip()


def run_find_python(bin_directory):
    command = [shutil.which("sh"), ROOT / "scripts" / "find-python", VERSION]
    return subprocess.run(command, env={"PATH": str(bin_directory)}, capture_output=True, text=True, check=False)


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def bin_directory(tmp_path):
    """A PATH whose `python3` fails the version check."""
    write_script(tmp_path / "python3", "exit 1")
    return tmp_path


def test_requires_python_admits_only_the_pinned_minor_version():
    required = SpecifierSet(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"])
    assert list(required.filter(["3.13.9", f"{VERSION}.8", "3.15.0"])) == [f"{VERSION}.8"]


def test_versioned_interpreter_is_found_when_python3_is_another_version(bin_directory):
    (bin_directory / f"python{VERSION}").symlink_to(sys.executable)
    assert Path(run_find_python(bin_directory).stdout.strip()).samefile(sys.executable)


def test_uv_installs_a_missing_interpreter(bin_directory):
    marker = bin_directory / "installed"
    write_script(
        bin_directory / "uv", f'[ "$2" = install ] && : > "{marker}" && exit; [ -e "{marker}" ] && echo /uv/py'
    )
    assert run_find_python(bin_directory).stdout == "/uv/py\n"


def test_missing_interpreter_gives_one_line_of_instructions(bin_directory):
    result = run_find_python(bin_directory)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and f"needs Python {VERSION}" in line
