"""Time to write the report, and command latency with a year of runs: `python -m benchmarks.performance.report`."""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.support.commands import CommandResult, run_cli, run_pipeline, time_command
from benchmarks.support.datasets import get_dataset_path, make_temporary_directory
from benchmarks.support.output import print_table
from recpipe.store.runs.records import load_run, save_run
from recpipe.store.workspace import Workspace

RUN_COUNT = 365
SHORT_RUN_SETTINGS = ("model.epochs=16", "model.temperature=0.1")
COMMANDS = (
    "runs", "inspect", "inspect ingest", "inspect export", "diff",
    "recommend 42", "recommend 42 --explain", "recommend --items 1 2 3",
)  # fmt: skip
# Runs in a separate process, with polars and the settings loaded, as they are when a run ends.
WRITE_REPORT = """
import sys, time, pathlib, numpy, polars, recpipe.config.load
from recpipe.store.workspace import Workspace
wall, cpu = time.perf_counter(), time.process_time()
from recpipe.report.pages import report_run
report_run(Workspace(pathlib.Path(sys.argv[1])), sys.argv[2])
print([time.perf_counter() - wall, time.process_time() - cpu])
"""


def add_history(workspace: Workspace, run_id: str) -> None:
    """Save a copy of the run's record for each earlier day."""
    record = load_run(workspace, run_id)
    assert record
    for days_ago in range(1, RUN_COUNT):
        name = f"{date.today() - timedelta(days_ago):%Y%m%d}-020000-0000000"
        save_run(workspace, replace(record, run_id=name, release=f"releases/{name}", fingerprint=None))


def measure_cpu_seconds(command: Callable[[], CommandResult]) -> tuple[CommandResult, float]:
    """Return the result and its CPU seconds, which depend less on system load than wall time does."""
    start_seconds = sum(os.times()[2:4])
    return command(), sum(os.times()[2:4]) - start_seconds


def measure_median_seconds(command: Callable[[], CommandResult]) -> tuple[float, float]:
    """Wall and CPU seconds."""
    samples = [measure_cpu_seconds(command) for _ in range(3)]
    return median(result.seconds for result, _ in samples), median(cpu for _, cpu in samples)


def measure_report_seconds(root: Path, run_id: str) -> tuple[float, float]:
    samples = []
    for _ in range(3):
        (root / "index.html").unlink()  # so that its charts are drawn again, as in each scheduled run
        samples.append(time_command([sys.executable, "-c", WRITE_REPORT, root, run_id]).output)
    wall, cpu = zip(*samples, strict=True)
    return median(wall), median(cpu)


if __name__ == "__main__":
    root = make_temporary_directory()
    # In a short run, the report takes a larger share of the time than in a default run.
    run_short_pipeline = partial(
        run_pipeline, get_dataset_path("gowalla"), "lightgcn", *SHORT_RUN_SETTINGS, workspace=root
    )
    first_run, cpu = measure_cpu_seconds(run_short_pipeline)
    run_id = first_run.output["run_id"]
    print(f"The report is {Path(first_run.output['report']).stat().st_size:,} bytes.")

    def iter_timings() -> Iterator[tuple[str, tuple[float, float]]]:
        yield "The whole run", (first_run.seconds, cpu)
        yield "Its report and index", measure_report_seconds(root, run_id)
        yield "An unchanged rerun", measure_median_seconds(run_short_pipeline)
        add_history(Workspace(root), run_id)
        yield f"With {RUN_COUNT} runs: the report and index", measure_report_seconds(root, run_id)
        yield "An unchanged rerun", measure_median_seconds(run_short_pipeline)
        for command in COMMANDS:
            yield f"`{command}`", measure_median_seconds(partial(run_cli, *command.split(), "--workspace", root))

    print_table(
        ["", "Wall", "CPU"], ((name, *(f"{value:.2f} s" for value in seconds)) for name, seconds in iter_timings())
    )
