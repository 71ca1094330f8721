"""Start-up overhead of short commands, against an empty Prefect flow: `python -m benchmarks.performance.overhead`."""

import os
import sys
from statistics import median

from benchmarks.support.commands import run_cli, run_pipeline, time_command
from benchmarks.support.datasets import get_data_directory, get_dataset_path, make_temporary_directory
from benchmarks.support.output import print_table

EMPTY_FLOW = "from prefect import flow; flow(lambda: None, name='empty')()"

if __name__ == "__main__":
    os.environ.pop("PREFECT_API_URL", None)
    os.environ |= {
        "PREFECT_HOME": str(make_temporary_directory()),
        "DO_NOT_TRACK": "1",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    }
    log, workspace = get_dataset_path("gowalla"), make_temporary_directory()
    movielens_path = get_data_directory() / "raw" / "ml-100k" / "u.data.gz"
    commands = {
        "Empty stock Prefect flow": lambda: time_command([sys.executable, "-c", EMPTY_FLOW]),
        "First `recpipe run --model popular` on MovieLens 100K": lambda: run_pipeline(movielens_path, "popular"),
        "Unchanged `recpipe run` on Gowalla": lambda: run_pipeline(
            log, "lightgcn", "model.epochs=8", workspace=workspace
        ),
        "`recpipe recommend`": lambda: run_cli("recommend", "42", "--workspace", workspace),
        "`recpipe --help`": lambda: time_command([sys.executable, "-m", "recpipe", "--help"]),
    }
    # The first call of each is excluded: it creates Prefect's database, or fills the workspace.
    seconds = {name: median([command().seconds for _ in range(4)][1:]) for name, command in commands.items()}
    empty_flow_seconds = seconds["Empty stock Prefect flow"]
    print_table(
        ["Command", "Time", "Of the empty flow's"],
        ((name, f"{value:.2f} s", f"{value / empty_flow_seconds:.3f}") for name, value in seconds.items()),
    )
