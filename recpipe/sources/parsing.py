"""Parses the raw tables of a log into typed events.

Partitions are not independent: one file can determine the date order or the decimal mark of another. So the columns
of all tables are concatenated, and their formats are resolved once, into `ReadOptions`.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from recpipe.base.errors import UsageError
from recpipe.schemas.events import EVENTS
from recpipe.schemas.reasons import FILTERED, IMPLAUSIBLE_TIME, NEGATIVE_LABEL, NOT_AN_EVENT, RAGGED, UNPARSABLE
from recpipe.sources.aliases import OPTIONAL_LOG
from recpipe.sources.columns import values
from recpipe.sources.columns.roles import ID_ROLES, Roles, find_filter_column
from recpipe.sources.columns.timestamps import DateOrder, infer_date_order, parse_timestamps
from recpipe.sources.feedback import find_negative_labels
from recpipe.sources.raw_table import RawTable
from recpipe.sources.row_filter import evaluate_filter, list_filter_columns
from recpipe.sources.settings import InputSettings
from recpipe.sources.threads import map_in_threads

AMOUNT_ROLES = ("rating", "weight")
VALUE_ROLES = (*AMOUNT_ROLES, "timestamp")
UNITS_SAMPLE_ROWS = 100  # the rows with which a possible units row is compared


@dataclass(frozen=True)
class RawLog:
    """The tables of a log, with the unparsed cells of each role concatenated."""

    tables: Sequence[RawTable]
    roles: Sequence[Roles]  # of each table
    cells: dict[str, pl.Series]  # by role
    is_non_event: pl.Series  # marks repeated headers, units rows and totals rows

    @classmethod
    def from_tables(cls, tables: Sequence[RawTable], roles: Sequence[Roles], settings: InputSettings) -> RawLog:
        is_non_event = pl.concat(map(_find_non_event_rows, tables, roles, strict=True))
        raw_log = cls(tables, roles, {}, is_non_event)
        for role in (role for role in roles[0] if role not in OPTIONAL_LOG):
            cells = _concat_cells(role, raw_log.locate_role(role), settings)
            # A total or a unit must not affect format inference.
            is_masked = role not in ID_ROLES and is_non_event.any()
            raw_log.cells[role] = cells.set(is_non_event, None) if is_masked else cells
        return raw_log

    def locate_role(self, role: str) -> list[tuple[RawTable, int]]:
        """Return each table with the index of its `role` column."""
        return [(table, roles[role]) for table, roles in zip(self.tables, self.roles, strict=True)]

    def get_column_name(self, role: str) -> str:
        """Return the name of the first table's `role` column."""
        return self.tables[0].get_column_name(self.roles[0][role])


@dataclass(frozen=True)
class ReadOptions:
    """The value formats that apply to every partition of a log."""

    decimal_mark: str
    date_order: DateOrder


class _RowProblem(NamedTuple):
    mask: pl.Series
    reason: str
    raw_text: pl.Expr = pl.lit(None)


def resolve_read_options(raw_log: RawLog, settings: InputSettings) -> ReadOptions:
    """Infer each format that `settings` leaves unset. Raise UsageError if the values are ambiguous."""
    cells = raw_log.cells
    return ReadOptions(
        settings.decimal or values.infer_decimal_mark([cells[role] for role in AMOUNT_ROLES if role in cells]),
        infer_date_order(cells["timestamp"], settings) if "timestamp" in cells else (),
    )


def parse_events(raw_log: RawLog, options: ReadOptions, settings: InputSettings) -> pl.DataFrame:
    """Return every row of `raw_log` with the schema EVENTS. `problem` is the first reason that applies to a row."""
    columns, problems = _parse_columns(raw_log, options, settings)
    if settings.filter:
        # A false condition excludes even a malformed row. A null condition may result from the malformed value.
        is_match = _apply_filter(settings.filter, raw_log, columns, settings)
        problems = [
            _RowProblem(~is_match.fill_null(True), FILTERED),
            *problems,
            _RowProblem(is_match.is_null(), FILTERED),
        ]
    tables = raw_log.tables
    ragged_text = pl.concat(table.ragged_text for table in tables)
    problems = [
        _RowProblem(ragged_text.is_not_null(), RAGGED, pl.lit(ragged_text)),
        _RowProblem(raw_log.is_non_event, NOT_AN_EVENT),
        *problems,
    ]
    problems = [problem for problem in problems if problem.mask.any()]
    events = pl.DataFrame(columns | _parse_optional_columns(raw_log, settings)).with_columns(
        file_index=pl.concat(
            pl.repeat(index, table.cells.height, dtype=pl.Int32, eager=True) for index, table in enumerate(tables)
        ),
        row=pl.concat(table.row_numbers for table in tables),
        problem=pl.coalesce(*(pl.when(problem.mask).then(pl.lit(problem.reason)) for problem in problems), None),
        raw=pl.coalesce(*(pl.when(problem.mask).then(problem.raw_text) for problem in problems), None),
    )
    return events.select(
        (pl.col(name) if name in events else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in pl.Schema(EVENTS).items()
    )


def _parse_columns(
    raw_log: RawLog, options: ReadOptions, settings: InputSettings
) -> tuple[dict[str, pl.Series], list[_RowProblem]]:
    """Return the typed column of each role but `label`, and the problems in order of precedence."""
    cells, problems = dict(raw_log.cells), []
    columns = dict(
        zip(ID_ROLES, map_in_threads(lambda role: values.parse_ids(cells[role], role), ID_ROLES), strict=True)
    )
    columns |= {role: values.parse_numbers(cells[role], options.decimal_mark) for role in AMOUNT_ROLES if role in cells}
    if "event" in cells:
        columns["event"] = values.parse_event_types(cells["event"])
    if "timestamp" in cells:
        columns["timestamp"], is_implausible = parse_timestamps(cells["timestamp"], settings, options.date_order)
        problems.append(_build_value_problem(is_implausible, IMPLAUSIBLE_TIME, "timestamp", cells["timestamp"]))
    if "label" in cells:
        cells["label"] = values.replace_placeholders(cells["label"])
        columns["label"] = values.parse_labels(cells["label"])
    for role in (*VALUE_ROLES, "label"):
        if role in cells:
            is_unparsable = cells[role].is_not_null() & columns[role].is_null()
            problems.append(_build_value_problem(is_unparsable, UNPARSABLE, role, cells[role]))
    if "label" in cells:
        labels = columns.pop("label")  # input.filter reads the column as written
        is_negative = find_negative_labels(labels, raw_log.get_column_name("label"), settings.columns.label is not None)
        problems.append(_RowProblem(is_negative, NEGATIVE_LABEL))
    return columns, problems


def _parse_optional_columns(raw_log: RawLog, settings: InputSettings) -> dict[str, pl.Series]:
    """Return `order_id` and `price`. An unparsable value is null, and a column of an unusable type is omitted."""
    columns = {}
    if "order_id" in raw_log.roles[0]:
        with suppress(UsageError):
            text = _concat_cells("order_id", raw_log.locate_role("order_id"), settings)
            columns["order_id"] = values.parse_ids(text, "order")
    if "price" in raw_log.roles[0]:
        with suppress(UsageError):
            cells = _concat_cells("price", raw_log.locate_role("price"), settings)
            columns["price"] = values.parse_amounts(cells, settings.decimal)
    return columns


def _build_value_problem(mask: pl.Series, reason: str, role: str, cells: pl.Series) -> _RowProblem:
    if cells.dtype.is_temporal():
        cells = cells.to_physical()
    return _RowProblem(mask, reason, pl.lit(f"{role}: ") + pl.when(mask).then(pl.lit(cells)).cast(pl.String))


def _concat_cells(role: str, locations: Sequence[tuple[RawTable, int]], settings: InputSettings) -> pl.Series:
    """Concatenate the `role` columns. They are converted to text unless all have the same directly usable type."""
    if role not in (*VALUE_ROLES, "price"):
        return pl.concat(values.get_column_text(*location) for location in locations).alias(role)
    columns = [table.get_column(index) for table, index in locations]
    dtype = columns[0].dtype
    is_typed = dtype in (pl.Datetime, pl.Date) if role == "timestamp" else dtype == pl.Boolean
    if not (is_typed or dtype.is_numeric()) or any(column.dtype != dtype for column in columns):
        columns = [
            column.cast(pl.String) if column.dtype.is_float() else values.get_column_text(*location)
            for column, location in zip(columns, locations, strict=True)
        ]
    cells = pl.concat(columns)
    if not (role == "timestamp" and settings.time_format):  # a time format may require the leading zeros
        cells = values.try_cast_to_integers(cells)
    table, index = locations[0]
    return values.replace_placeholders(cells).alias(f"{table.get_column_name(index)} of {table.name}")


def _apply_filter(condition: str, raw_log: RawLog, columns: dict[str, pl.Series], settings: InputSettings) -> pl.Series:
    """Evaluate `condition`. A name refers to a role's typed column if there is one, and otherwise to raw text."""
    role_columns, raw_columns = {}, {}
    for name in list_filter_columns(condition):
        role = name
        if role not in columns:
            indices = [find_filter_column(table, name) for table in raw_log.tables]
            role = next((role for role in VALUE_ROLES if raw_log.roles[0].get(role) == indices[0]), "")
        if role == "timestamp":
            role_columns[name] = columns[role].dt.convert_time_zone(settings.timezone).dt.replace_time_zone(None)
        elif role:
            role_columns[name] = columns[role]
        else:
            raw_columns[name] = pl.concat(map(values.get_column_text, raw_log.tables, indices, strict=True))
    return evaluate_filter(condition, role_columns, raw_columns, settings.decimal)


def _find_non_event_rows(table: RawTable, roles: Roles) -> pl.Series:
    """Return the mask of headers repeated by concatenating files, a leading units row and a final totals row."""
    mask = pl.repeat(False, table.cells.height, eager=True)
    if table.header and all(table.get_column(roles[role]).dtype == pl.String for role in ID_ROLES):
        user, item = (table.get_column(roles[role]).eq_missing(table.header[roles[role]]) for role in ID_ROLES)
        mask = user & item
        if _has_units_row(table, roles):
            mask = mask.scatter(0, True)
    if table.has_totals_row():
        mask = mask.scatter(len(mask) - 1, True)
    return mask


def _has_units_row(table: RawTable, roles: Roles) -> bool:
    """Return whether the first row annotates the columns, as `,,stars,UTC` or `id,id,int,date` does.

    Every id and value cell must be blank, or have no digit in a column whose next values all have one. A row with
    ids but no values could be an event, so it does not qualify.
    """
    columns = {role: table.get_column(roles[role]) for role in (*ID_ROLES, *VALUE_ROLES) if role in roles}
    if any(re.search(r"\d", str(column[0])) for column in columns.values()):
        return False
    annotated_roles = set()
    for role, column in columns.items():
        cells = values.replace_placeholders(column.head(UNITS_SAMPLE_ROWS))
        if cells[0] is None:
            continue
        next_values = cells[1:].drop_nulls()
        if cells.dtype != pl.String or next_values.is_empty() or not next_values.str.contains(r"\d").all():
            return False
        annotated_roles.add(role)
    return not annotated_roles or not annotated_roles.isdisjoint(VALUE_ROLES)
