"""Replays Online Retail's last 30 days as scheduled runs, and injects faults into the last extract.

python -m benchmarks.replays.extracts
"""

import shutil
from collections import Counter
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import polars as pl

import recpipe
from benchmarks.support.datasets import extract_retail_days, make_temporary_directory
from benchmarks.support.output import print_table
from recpipe.base.errors import RecpipeError

RUN_DATES = [date(2011, 12, 9) - timedelta(days=days_back) for days_back in reversed(range(30))]
BASE_SETTINGS = {"cluster.method": "none", "export.similar": 0}


def build_rewrite_fault(transform: Callable[[pl.DataFrame], pl.DataFrame]) -> Callable[[list[Path]], object]:
    return lambda files: [transform(pl.read_csv(path, infer_schema=False)).write_csv(path) for path in files]


def restrict_to_last_file(inject_fault: Callable[[list[Path]], object]) -> Callable[[list[Path]], object]:
    return lambda files: inject_fault(files[-1:])


swap_columns = build_rewrite_fault(lambda log: log.with_columns(CustomerID="StockCode", StockCode="CustomerID"))
rekey_users = build_rewrite_fault(lambda log: log.with_columns(CustomerID="C" + pl.col("CustomerID")))
FAULTS: dict[str, Callable[[list[Path]], object]] = {
    "An empty file": lambda files: files[-1].write_bytes(b""),
    "A file cut mid-row": lambda files: files[-1].write_bytes(files[-1].read_bytes()[:-40]),
    "Half the history lost": lambda files: list(map(Path.unlink, files[: len(files) // 2])),
    "A column renamed to an unknown name": restrict_to_last_file(
        build_rewrite_fault(lambda log: log.rename({"CustomerID": "Who"}))
    ),
    "A column renamed to a known name": build_rewrite_fault(lambda log: log.rename({"Quantity": "Qty"})),
    "User and item swapped": swap_columns,
    "User and item swapped, in the last file only": restrict_to_last_file(swap_columns),
    "Ids re-keyed": rekey_users,
    "Ids re-keyed, in the last file only": restrict_to_last_file(rekey_users),
    "A bot with a third of the events": build_rewrite_fault(
        lambda log: pl.concat([log, log.gather_every(2).with_columns(CustomerID=pl.lit("99999"))])
    ),
}


def main() -> None:
    days, workspace = extract_retail_days(), make_temporary_directory()

    def run_scheduled(log: Path, run_date: date, until: str | None = None) -> tuple[str, list[str]]:
        """Return the run's status or exit code, and the checks that it did not pass."""
        options: dict[str, Any] = {
            "model": "popular",
            "settings": BASE_SETTINGS,
            "workspace": workspace,
            "as_of": run_date,
            "scheduled": True,
        }
        try:
            record = recpipe.run(log, until=until, **options)
            outcome = str(record.status)
        except RecpipeError as error:
            record, outcome = error.run, f"exit {error.exit_code}"
            if error.exit_code == 2:
                return outcome, [str(error).replace(f"{log}/", "").partition(". ")[0]]
        return outcome, [f"{check.check} ({check.severity})" for check in record.findings if not check.passed]

    def run_with_fault(fault: str) -> list[str]:
        log = shutil.copytree(days, make_temporary_directory() / "log")
        FAULTS[fault](sorted(log.iterdir()))
        outcome, failed_checks = run_scheduled(log, RUN_DATES[-1], "validate")
        return [fault, outcome, ", ".join(failed_checks)]

    outcomes = [run_scheduled(days, run_date) for run_date in RUN_DATES[:-1]]
    print_table(["Fault", "Outcome", "Checks not passed"], map(run_with_fault, FAULTS))
    outcomes.append(run_scheduled(days, RUN_DATES[-1]))
    counts = Counter((outcome, ", ".join(failed_checks) or "none") for outcome, failed_checks in outcomes)
    print_table(["Outcome", "Checks not passed", "Runs"], ((*key, count) for key, count in counts.items()))


if __name__ == "__main__":
    main()
