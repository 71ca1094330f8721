"""Replays the last 30 trading days of Online Retail through the gate, with faulty runs injected.

python -m benchmarks.replays.gate [WORKSPACE]
"""

import sys
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any

import polars as pl

import recpipe
from benchmarks.support.datasets import extract_retail_days, make_temporary_directory
from benchmarks.support.output import print_table
from recpipe.store.releases.actions import roll_back_release
from recpipe.store.runs.records import RunRecord
from recpipe.store.workspace import Workspace

DAY_COUNT = 30
FAULT_DAY_INDICES = (1, 15, 30)  # at index 1, the release history has one entry
DEFAULT_MODEL_SETTINGS = {"name": "spectral", "effort": "quick"}
UNTRAINED = {"name": "lightgcn", "init": "random", "epochs": 1, "learning_rate": 1e-9, "temperature": 0.2, "layers": 0}
BASE_SETTINGS = {"cluster.method": "none", "export.similar": 0, "graph": {"half_life_days": 60, "weighting": "binary"}}
DAY, ITEM = pl.col("InvoiceDate").str.head(10), pl.col("StockCode")


def read_log() -> pl.DataFrame:
    return pl.read_csv(extract_retail_days() / "*.csv", infer_schema=False).drop("Description")


def build_faults(log: pl.DataFrame, seed: int) -> dict[str, tuple[pl.DataFrame, dict[str, Any]]]:
    def replace_newest_items(items: pl.Expr) -> pl.DataFrame:
        return log.with_columns(pl.when(DAY.eq(DAY.max())).then(items).otherwise(ITEM).alias("StockCode"))

    return {
        "items shuffled among all rows": (log.with_columns(ITEM.shuffle(seed)), DEFAULT_MODEL_SETTINGS),
        "newest day: random items": (
            replace_newest_items(ITEM.unique().sort().sample(pl.len(), with_replacement=True, seed=seed)),
            DEFAULT_MODEL_SETTINGS,
        ),
        "newest day: items shuffled": (replace_newest_items(ITEM.shuffle(seed).over(DAY)), DEFAULT_MODEL_SETTINGS),
        "untrained model": (log, UNTRAINED),
        "popular as the model": (log, {"name": "popular"}),
    }


def run_scheduled(workspace: Path, log: pl.DataFrame, model: dict[str, Any], day: str, accept: list[str]) -> RunRecord:
    settings = BASE_SETTINGS | {"model": model, "retention.releases": 2 * DAY_COUNT}
    try:
        return recpipe.run(log, settings=settings, workspace=workspace, as_of=day, scheduled=True, accept=accept)
    except recpipe.DataError as error:
        return error.run


def list_failed_checks(record: RunRecord, stage: str) -> list[str]:
    return [
        check.check
        for check in record.findings
        if check.stage == stage and not check.passed and check.severity == "fail"
    ]


def replay_days(workspace: Path) -> tuple[list[RunRecord], dict[str, list[RunRecord]]]:
    """Return the clean runs after the first, and the faulty runs by fault."""
    full_log = read_log()
    clean_runs: list[RunRecord] = []
    faulty_runs: dict[str, list[RunRecord]] = {}
    for day_index, day in enumerate(full_log.select(DAY.unique().sort()).to_series()[-DAY_COUNT - 1 :]):
        log = full_log.filter(DAY.le(day))
        for fault, (rows, model) in build_faults(log, day_index).items() if day_index in FAULT_DAY_INDICES else ():
            record = run_scheduled(workspace, rows, model, day, [])
            if failed_data_checks := list_failed_checks(record, "validate"):  # accept them, to test the gate alone
                record = run_scheduled(workspace, rows, model, day, failed_data_checks)
            if record.status == "published":
                roll_back_release(Workspace(workspace))
            faulty_runs.setdefault(fault, []).append(record)
            print(day, fault, record.status, failed_data_checks, list_failed_checks(record, "export"), file=sys.stderr)
        clean_runs.append(run_scheduled(workspace, log, DEFAULT_MODEL_SETTINGS, day, []))
        print(day, clean_runs[-1].status, clean_runs[-1].error or "", file=sys.stderr)
    return clean_runs[1:], faulty_runs


def main() -> None:
    clean_runs, faulty_runs = replay_days(Path(sys.argv[1]) if sys.argv[1:] else make_temporary_directory())
    rows = []
    for name, records in {"none": clean_runs, **faulty_runs}.items():
        checks = Counter(check for record in records for check in list_failed_checks(record, "export"))
        outcomes = Counter(record.status for record in records)
        reasons = ", ".join(f"{check} {count}" for check, count in checks.items())
        rows.append((name, len(records), outcomes["published"], outcomes["held"], reasons))
    print_table(["Fault", "Runs", "Published", "Held", "By check"], rows)
    live_results = [record.live for record in clean_runs if record.live]
    recalls = {
        side: [live[key]["recall@20"] for live in live_results]
        for side, key in (("test", "expected"), ("live", "metrics"))
    }
    print_table(
        ["Recall@20", "Minimum", "Median", "Maximum"],
        [(side, min(values), median(values), max(values)) for side, values in recalls.items()],
    )


if __name__ == "__main__":
    main()
