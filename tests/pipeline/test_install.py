"""Built from the files that git tracks, installed elsewhere, and run there."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LINKS = ("flows", "tasks", "schemas")


@pytest.fixture
def checkout(tmp_path):
    file_names = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    for name in file_names.splitlines():
        (tmp_path / "checkout" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "checkout" / name, follow_symlinks=False)
    return tmp_path / "checkout"


def build_wheel(checkout):
    """Build an sdist, and then a wheel from it."""
    return subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation"], cwd=checkout, capture_output=True, text=True, check=False
    )


def check_installed(source, tmp_path):
    venv.create(home := tmp_path / "venv", symlinks=True)
    python = home / "bin" / "python"
    packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    pip = [python, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    subprocess.run([*pip, source], check=True)
    assert [path.name for path in packages.iterdir() if not path.suffix] == ["recpipe"]

    for name in LINKS:  # a user's own packages of the same names
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise SystemExit('not part of recpipe')")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path)}, "text": True}
    assert str(packages) in subprocess.check_output(
        [python, "-c", "import recpipe; print(recpipe.__file__)"], **options
    )
    stdout = subprocess.check_output([home / "bin" / "recpipe", "demo"], **options)
    assert all(words in stdout for words in ("blank ratings filled", "rmse", "segments", "Published", "C0001"))
    assert (tmp_path / "demo-workspace" / "current.json").exists()


def test_the_demo_runs_from_a_wheel(checkout, tmp_path):
    build_result = build_wheel(checkout)
    assert build_result.returncode == 0, build_result.stdout + build_result.stderr
    check_installed(next(checkout.glob("dist/*.whl")), tmp_path)


@pytest.mark.slow
def test_the_demo_runs_from_a_git_url(checkout, tmp_path):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init", "-q"], ["add", "-A"], [*identity, "commit", "-qm", "Test"]):
        subprocess.run(["git", *step], cwd=checkout, check=True)
    check_installed(f"git+{checkout.as_uri()}", tmp_path)


def test_a_checkout_without_symlinks_fails_to_build_wheel(checkout):
    for name in LINKS:
        (checkout / "recpipe" / name).unlink()
        (checkout / "recpipe" / name).write_text(f"../{name}")
    build_result = build_wheel(checkout)
    assert build_result.returncode and "recpipe/flows" in build_result.stdout + build_result.stderr
