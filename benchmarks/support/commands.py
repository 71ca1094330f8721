"""Runs recpipe and the peer libraries, and measures their time and memory."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.support.datasets import make_temporary_directory

PEER_DIRECTORY = Path(__file__).parents[1] / "peers"
# A child's peak memory starts at its parent's, so commands are started from a small process.
_LAUNCHER = """
import os, sys, time
start_time = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as usage_file:
    print(time.perf_counter() - start_time, usage.ru_maxrss, file=usage_file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class CommandResult:
    output: Any  # stdout, parsed if it is JSON
    seconds: float
    peak_gib: float


def time_command(command: Sequence[object]) -> CommandResult:
    usage_path, arguments = make_temporary_directory() / "usage", list(map(str, command))
    launcher = [sys.executable, "-S", "-c", _LAUNCHER, str(usage_path), *arguments]
    process = subprocess.run(launcher, capture_output=True, text=True, cwd=usage_path.parent, check=False)
    if process.returncode:
        raise SystemExit(f"{' '.join(arguments)} exited with code {process.returncode}:\n{process.stderr[-3000:]}")
    stdout, (seconds, peak_kib) = process.stdout.strip(), map(float, usage_path.read_text().split())
    return CommandResult(json.loads(stdout) if stdout[:1] in ("{", "[") else stdout, seconds, peak_kib / 2**20)


def run_cli(*arguments: object) -> CommandResult:
    return time_command([sys.executable, "-m", "recpipe", *arguments, "--json"])


def build_set_options(settings: Sequence[str]) -> list[str]:
    return [argument for setting in settings for argument in ("--set", setting)]


def run_pipeline(
    log: Path, model: str, *settings: str, workspace: Path | None = None, until: str | None = None
) -> CommandResult:
    """Time `recpipe run` with `key=value` settings, by default in a new workspace.

    The gate is disabled in an existing `workspace`, because it would compare the releases of different models.
    """
    options = build_set_options((*settings, "gate.enabled=false") if workspace else settings)
    options += ["--until", until] if until else []
    return run_cli("run", log, "--model", model, *options, "--workspace", workspace or make_temporary_directory())


def run_peer(script: str, *arguments: object) -> CommandResult:
    """Time benchmarks/peers/`script`.py in the peers' virtual environment, which is created on first use."""
    environment = Path(os.environ.get("RECPIPE_PEERS", PEER_DIRECTORY.parents[1] / ".peers")).absolute()
    python, marker_path = environment / "bin" / "python", environment / "installed"
    if not marker_path.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", PEER_DIRECTORY / "requirements.txt"], check=True)
        marker_path.touch()
    return time_command([python, PEER_DIRECTORY / f"{script}.py", *arguments])


def sum_stage_seconds(record: dict[str, Any], phase: str, *names: str) -> float:
    """Return the seconds of the stages `names` in `phase`, or of all its stages if there are no `names`."""
    stages = (stage for stage in record["stages"] if stage["phase"] == phase)
    return sum(stage["seconds"] for stage in stages if not names or stage["name"] in names)


def read_recommendations(release: str | None) -> pl.DataFrame:
    if release is None:
        raise SystemExit("The run wrote no release.")
    return pl.read_parquet(Path(release) / "recommendations.parquet")
