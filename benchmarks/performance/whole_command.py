"""`recpipe run` against a plain ALS script, each timed from process start to exit.

`python -m benchmarks.performance.whole_command [DATASET]`. Both read the same file, write each user's top 50 and run in
this Python environment. The script's hyperparameters were chosen for `gowalla`, the default.
"""

import sys
from collections.abc import Iterator

import polars as pl

from benchmarks.support.commands import PEER_DIRECTORY, CommandResult, read_recommendations, run_pipeline, time_command
from benchmarks.support.datasets import get_dataset_path, make_temporary_directory
from benchmarks.support.output import format_usage, print_table
from benchmarks.support.scoring import score_lists
from recpipe.models.registry import DEFAULT_MODEL

SETTINGS = {"`recpipe run`": (), "`recpipe run --set model.effort=quick`": ("model.effort=quick",)}


def compare_commands(dataset_name: str = "gowalla") -> Iterator[tuple[object, ...]]:
    log, lists_path = get_dataset_path(dataset_name), make_temporary_directory() / "lists.parquet"
    script = time_command([sys.executable, PEER_DIRECTORY / "implicit_script.py", log, lists_path])

    def build_row(label: str, result: CommandResult, lists: pl.DataFrame) -> tuple[object, ...]:
        recalls = (score_lists(lists, get_dataset_path(dataset_name, "test"), k)["recall"] for k in (20, 50))
        return label, *recalls, format_usage(result.seconds, result.peak_gib), f"{result.seconds / script.seconds:.2f}"

    yield build_row("polars and implicit's ALS", script, pl.read_parquet(lists_path))
    for label, settings in SETTINGS.items():
        result = run_pipeline(log, DEFAULT_MODEL, *settings)
        yield build_row(label, result, read_recommendations(result.output["release"]))


if __name__ == "__main__":
    print_table(["Command", "Recall@20", "Recall@50", "Time, memory", "Time ratio"], compare_commands(*sys.argv[1:]))
