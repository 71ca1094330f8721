"""Data quality: expectations, drift checks, daily volume, column roles and quarantined rows."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from recpipe.report import charts
from recpipe.report.blocks import Badge, Block, Table
from recpipe.report.redaction import WITHHELD, redact_text
from recpipe.report.run_artifacts import RunArtifacts
from recpipe.report.run_summary import build_checks_table
from recpipe.report.text import format_setting
from recpipe.schemas.reasons import EXCLUDED, MALFORMED
from recpipe.schemas.stage_results import IngestResult

_SAMPLES_PER_REASON = 3
_MAX_DAYS = 750


def build_quality_blocks(run: RunArtifacts) -> Iterator[Block | None]:
    if (checks := run.read_table("validate", "checks")) is not None:
        yield _build_expectations_table(run, checks)
        drift = [
            result
            for result in run.record.findings
            if result.stage == "validate" and result.check not in checks["check"]
        ]
        yield build_checks_table(
            "Drift",
            drift,
            "The log's latest period compared with its earlier ones, and with the logs of earlier releases.",
        )
    yield _draw_volume_chart(run)
    yield _build_columns_table(run)
    yield from _build_quarantine_tables(run)


def _build_expectations_table(run: RunArtifacts, checks: pl.DataFrame) -> Block:
    accepted = {result.check for result in run.record.findings if result.accepted}

    def get_check_badge(check: str, passed: bool, blocking: bool) -> Badge:
        if passed:
            return Badge("passed", "good")
        if check in accepted:
            return Badge("accepted", "warn")
        return Badge("failed", "bad") if blocking else Badge("not met", "warn")

    def get_values(check: dict[str, Any]) -> list[str | None]:
        return [WITHHELD if check["check"] in run.user_checks else check.get(key) for key in ("observed", "allowed")]

    rows = [
        (
            check["check"],
            get_check_badge(check["check"], check["passed"], check["blocking"]),
            *get_values(check),
            redact_text(check["detail"]),
        )
        for check in checks.sort("passed", maintain_order=True).iter_rows(named=True)
    ]
    caption = "Only a check marked “failed” stops the run. One that is “not met” quarantines rows, or warns."
    return Table("Expectations", ["Check", "Result", "Observed", "Allowed", "Rule"], rows, caption, wide=True)


def _build_columns_table(run: RunArtifacts) -> Block | None:
    if not (artifact := run.open_stage("ingest")):
        return None
    result = artifact.get_result(IngestResult)
    files = result.files
    rows = [
        (
            "files",
            files[0].name if len(files) == 1 else f"{len(files):,}, {files[0].name} to {files[-1].name}",
        ),
        *result.columns.items(),
    ]
    if result.unused_columns:
        rows.append(("not used", ", ".join(result.unused_columns)))
    return Table("How the columns were read", [], rows)


def _build_quarantine_tables(run: RunArtifacts) -> Iterator[Block]:
    quarantine, clean = run.scan_table("validate", "quarantine"), run.scan_table("validate", "clean")
    if quarantine is None or clean is None:
        return
    reasons = quarantine.group_by("reason").len().sort("len", "reason", descending=[True, False]).collect()
    clean_count = clean.select(pl.len()).collect().item()
    total = clean_count + reasons["len"].sum()
    rows = [
        (reason, count, f"{count / max(total, 1):.2%}")
        for reason, count in [("kept", clean_count), *reasons.iter_rows()]
    ]
    yield Table("Rows kept and quarantined", ["", "Rows", "Share"], rows, f"Of {total:,} rows read.")
    if reasons.height:
        first_rows = quarantine.filter(pl.int_range(pl.len()).over("reason") < _SAMPLES_PER_REASON)
        # Any field of a row that was not validated may hold a user id from a shifted column.
        is_aligned = ~pl.col("reason").is_in([*MALFORMED, *EXCLUDED])
        values = (pl.when(is_aligned).then(name) for name in ("item", "rating", "weight", "timestamp", "event"))
        samples = first_rows.select("reason", "file", "row", *values).collect()
        sample_columns = [column.name for column in samples if column.count() and column.name != "reason"]
        samples = samples.sort("reason", maintain_order=True).select("reason", *sample_columns)
        cells = [[format_setting(value) for value in row] for row in samples.iter_rows()]
        caption = (
            f"The first {_SAMPLES_PER_REASON} for each reason, without user ids or raw text. "
            "“recpipe inspect validate” names the file that holds them all."
        )
        yield Table(
            "Samples of the quarantined rows",
            samples.columns,
            cells,
            caption,
            wide=True,
            collapsed=run.record.status != "failed",
        )


def _draw_volume_chart(run: RunArtifacts) -> Block | None:
    if (clean := run.scan_table("validate", "clean")) is None:
        return None
    days = clean.group_by(day=pl.col("timestamp").dt.date()).len().drop_nulls().collect()
    if days.is_empty():
        return None
    calendar = days.select(day=pl.date_range(pl.min("day"), pl.max("day")))
    recent_days = calendar.tail(_MAX_DAYS).join(days, on="day", how="left", maintain_order="left").fill_null(0)
    caption = "Kept rows, by day in UTC."
    if recent_days.height < calendar.height:
        caption += f" These are the last {_MAX_DAYS} days; the log starts on {calendar['day'][0]}."
    points, names = list(enumerate(recent_days["len"])), recent_days["day"].cast(pl.String).to_list()
    return charts.draw_line_chart("Volume by day", {"events": points}, "", "events", caption, names, from_zero=True)
