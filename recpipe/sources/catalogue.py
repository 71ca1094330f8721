"""Reads the item catalogue, and compares it with the items of the log."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from recpipe.base.errors import UsageError
from recpipe.schemas.events import CATALOGUE
from recpipe.sources import aliases
from recpipe.sources.attributes import PREFIX, build_attribute_table, read_attribute_text
from recpipe.sources.columns import values
from recpipe.sources.columns.roles import Roles, resolve_catalogue_roles
from recpipe.sources.columns.timestamps import TIMESTAMP_TYPE, infer_date_order, parse_timestamps
from recpipe.sources.protocol import DataSource, ScanOptions, scan_source
from recpipe.sources.raw_table import RawTable
from recpipe.sources.settings import InputSettings

RECENT_PERIOD = timedelta(days=7)
MIN_RECENT_EVENTS = 500
_FILE_DATE = re.compile(r"(?<!\d)(20\d\d)\D?(?:month=)?([01]\d)\D?(?:day=)?([0-3]\d)((?:[T_ -]?\d\d(?:\D?\d\d){1,2})?)")


class Catalogue(NamedTuple):
    items: pl.DataFrame  # with the schema CATALOGUE: one row per item, sorted by id
    attributes: pl.DataFrame  # with the schema ITEM_ATTRIBUTES


def read_catalogue(source: DataSource, settings: InputSettings, *, is_preview: bool = False) -> Catalogue:
    """Read the catalogue. Duplicate rows are merged, keeping each column's newest value."""
    configured_columns: list[Any] = [settings.columns.item, *dict(settings.item_columns.list_roles()).values()]
    column_aliases = aliases.ColumnAliases(aliases.CATALOGUE, list(filter(None, configured_columns)), None)
    settings = settings.model_copy(update={"format": "table", "sheets": []})
    tables = scan_source(source, ScanOptions(settings, column_aliases, is_preview))
    rows = pl.concat(
        (
            _parse_items(table, settings).with_columns(
                file_date=pl.lit(file_date), file=pl.lit(table.name), row=table.row_numbers
            )
            for table, file_date in zip(tables, _parse_file_dates(tables), strict=True)
        ),
        how="diagonal",
    )
    rows = rows.with_columns(values.parse_ids(rows["item"], "item")).drop_nulls("item")
    if not is_preview and rows["item"].is_duplicated().any():
        rows = _merge_duplicate_items(_drop_old_snapshots(rows), settings)
    rows = rows.unique("item").sort("item")
    return Catalogue(rows.select(CATALOGUE.names), build_attribute_table(rows, settings))


def add_unlisted_items(catalogue: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """Return `catalogue` with a row, marked unavailable, for each item of `events` that it does not list."""
    log_items = events.filter(pl.col("problem").is_null()).select(pl.col("item").drop_nulls().unique())
    unlisted_items = log_items.join(catalogue, on="item", how="anti").with_columns(available=False)
    return pl.concat([catalogue, unlisted_items], how="diagonal").sort("item")


def compute_coverage(catalogue: pl.DataFrame, events: pl.DataFrame) -> float | None:
    """Return the share of recent `events` whose item is in `catalogue`; without timestamps, the share of all."""
    events = events.select("item", "timestamp", "problem").filter(pl.col("problem").is_null()).drop_nulls("item")
    if events["timestamp"].count():
        time = pl.col("timestamp")
        start = pl.min_horizontal(time.max() - RECENT_PERIOD, time.drop_nulls().top_k(MIN_RECENT_EVENTS).min())
        events = events.filter(time >= start)
    coverage: float | None = events.select(pl.col("item").is_in(catalogue["item"].implode()).mean()).item()
    return coverage


def _parse_items(table: RawTable, settings: InputSettings) -> pl.DataFrame:
    roles = resolve_catalogue_roles(table, settings)
    role_text = read_role_text(table, roles)
    items = role_text.select(
        name if name in role_text else pl.lit(None, pl.String).alias(name) for name in aliases.CATALOGUE
    )
    return items.with_columns(
        values.parse_availability(items["available"], table.name),
        values.replace_null_markers(items["category"]),
        *read_attribute_text(table, roles, settings),
    )


def _parse_file_dates(tables: Sequence[RawTable]) -> list[str]:
    """Return the digits of the date in each table's path, or empty strings unless every path has one."""
    paths = [Path(table.name).absolute() for table in tables]
    directory = os.path.commonpath([path.parent for path in paths])
    matches = [match for path in paths if (match := _FILE_DATE.search(os.path.relpath(path, directory)))]
    return [re.sub(r"\D", "", match[0]) for match in matches] if len(matches) == len(paths) else [""] * len(paths)


def _drop_old_snapshots(rows: pl.DataFrame) -> pl.DataFrame:
    """Drop the files before the last full snapshot: one that repeats most items of the preceding date."""
    parts = rows.sort("file_date", maintain_order=True).partition_by("file_date")
    for index in range(len(parts) - 1, 0, -1):
        is_repeated = parts[index - 1]["item"].is_in(parts[index]["item"].implode())
        if is_repeated.sum() > len(is_repeated) / 2:
            return pl.concat(parts[index:])
    return rows


def _merge_duplicate_items(rows: pl.DataFrame, settings: InputSettings) -> pl.DataFrame:
    """Order rows by the date in their path and by `updated`, and keep each item's last non-null values."""
    updated = pl.repeat(None, rows.height, dtype=TIMESTAMP_TYPE, eager=True)
    with suppress(UsageError):  # ignore unparsable times; a conflict that depends on them is raised below
        if rows["updated"].count():
            updated = parse_timestamps(rows["updated"], settings, infer_date_order(rows["updated"], settings))[0]
    version = ["file_date", "updated"]
    rows = rows.with_columns(updated=updated).sort(version, maintain_order=True)
    available = pl.col("available").drop_nulls()
    if settings.item_conflicts == "stop":
        is_newest = pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).last().over("item")) for name in version)
        conflicts = rows.drop_nulls("available").filter(is_newest).filter(available.n_unique().over("item") > 1)
        if conflicts.height:
            first_conflict = conflicts.filter(item=conflicts["item"][0]).unique("available", maintain_order=True)
            locations = " and ".join(f"row {row:,} of {file}" for file, row in first_conflict["file", "row"].rows())
            raise UsageError(
                f"The catalogue has conflicting availability for {conflicts['item'].n_unique():,} item(s), as in "
                f"{locations}, and no date orders the rows. Choose: --set input.item_columns.updated=NAME for a column "
                "of dates, --set input.item_conflicts=last if later rows are newer, or "
                "--set input.item_conflicts=any if the rows are variants of one item."
            )
    return rows.group_by("item").agg(
        pl.col("title", "category", f"^{PREFIX}(?s:.*)$").drop_nulls().last(),
        available.max() if settings.item_conflicts == "any" else available.last(),
    )


def read_role_text(table: RawTable, roles: Roles) -> pl.DataFrame:
    """Return each role's column as text. A ragged row is an error, because this table has no quarantine."""
    if table.ragged_text.count():
        index = table.ragged_text.is_not_null().arg_true()[0]
        raise UsageError(
            f"Row {table.row_numbers[index]:,} of {table.name} does not have its {table.cells.width} fields. "
            "Complete it, or put quotes around values that contain the separator."
        )
    return pl.DataFrame({role: values.get_column_text(table, index) for role, index in roles.items()})
