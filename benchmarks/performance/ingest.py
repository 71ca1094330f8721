"""Ingest and validate of a large CSV file, against a bare `polars.read_csv` of it.

python -m benchmarks.performance.ingest [ROWS]
"""

import sys
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.support.commands import run_cli, sum_stage_seconds, time_command
from benchmarks.support.datasets import make_temporary_directory
from benchmarks.support.output import print_table

READ_CSV_SCRIPT = """
import sys, time, polars
seconds = []
for _ in range(3):
    start_time = time.perf_counter()
    polars.read_csv(sys.argv[1])
    seconds.append(time.perf_counter() - start_time)
print([seconds[0], min(seconds[1:])])
"""


def write_log(path: Path, row_count: int, as_text: bool) -> None:
    """Write events in time order, with a user for every 20 rows and a long tail of items."""
    rng = np.random.default_rng(0)
    log = pl.DataFrame(
        {
            "user_id": rng.integers(row_count // 20, size=row_count),
            "item_id": (rng.random(row_count) ** 3 * 50_000).astype(int),
            "rating": rng.integers(1, 6, row_count),
            "timestamp": np.sort(rng.integers(1_600_000_000, 1_700_000_000, row_count)),
        }
    )
    if as_text:
        log = log.with_columns(
            user_id=pl.format("u{}", "user_id"),
            item_id=pl.format("SKU-{}", "item_id"),
            timestamp=pl.from_epoch("timestamp"),
        )
    log.write_csv(path, datetime_format="%F %T")


def measure_ingest(row_count: int, as_text: bool) -> list[str]:
    path = make_temporary_directory() / "log.csv"
    # A child's peak memory starts at its parent's, so the log is written in a separate process.
    (writer := get_context("spawn").Process(target=write_log, args=(path, row_count, as_text))).start()
    writer.join()
    # A first read, like a run, includes page faults for new memory; a repeat in the same process does not.
    first_seconds, repeat_seconds = np.median(
        [time_command([sys.executable, "-c", READ_CSV_SCRIPT, path]).output for _ in range(3)], 0
    )
    result = run_cli("run", path, "--until", "validate", "--workspace", make_temporary_directory())
    ingest_seconds, validate_seconds = (
        sum_stage_seconds(result.output, "evaluate", name) for name in ("ingest", "validate")
    )
    seconds = [f"{value:.2f} s" for value in (first_seconds, repeat_seconds, ingest_seconds + validate_seconds)]
    ratios = [
        f"{(ingest_seconds + validate_seconds) / read_seconds:.0f}×" for read_seconds in (first_seconds, repeat_seconds)
    ]
    kind = "Text ids, ISO times" if as_text else "Numeric ids, Unix times"
    return [kind, *seconds, *ratios, f"{result.seconds:.0f} s", f"{result.peak_gib:.2f} GiB"]


if __name__ == "__main__":
    row_count = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000
    header = [
        "Log",
        "`read_csv`",
        "Repeated",
        "Ingest and validate",
        "Ratio",
        "To a repeat",
        "Whole command",
        "Peak memory",
    ]
    print_table(header, (measure_ingest(row_count, as_text) for as_text in (False, True)))
