"""Reads a `DataSource` as one typed interaction log."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from recpipe.base.errors import UsageError
from recpipe.schemas.reasons import NEGATIVE_LABEL
from recpipe.schemas.stage_results import IngestResult, InputFile
from recpipe.sources import aliases
from recpipe.sources.catalogue import read_catalogue, read_role_text
from recpipe.sources.columns import values
from recpipe.sources.columns.roles import ID_ROLES, Roles, require_rating_values, resolve_log_roles, resolve_pair_roles
from recpipe.sources.feedback import MAX_LISTED_EVENT_TYPES
from recpipe.sources.parsing import RawLog, parse_events, resolve_read_options
from recpipe.sources.protocol import DataSource, ScanOptions, scan_source
from recpipe.sources.raw_table import RawTable
from recpipe.sources.registry import InputSources
from recpipe.sources.row_filter import list_filter_columns
from recpipe.sources.settings import InputSettings


class InteractionLog(NamedTuple):
    events: pl.DataFrame  # every input row in order, with the schema EVENTS
    result: IngestResult  # how the rows were read


def check_readable(inputs: InputSources, settings: InputSettings) -> Roles:
    """Read the first rows of every partition, to raise a UsageError early. Return the first log table's roles."""
    roles = _resolve_roles(_scan_log(inputs.log, settings, is_preview=True), settings)
    if inputs.catalogue:
        read_catalogue(inputs.catalogue, settings, is_preview=True)
    return roles[0]


def read_events(source: DataSource, settings: InputSettings) -> InteractionLog:
    tables = _scan_log(source, settings)
    raw_log = RawLog.from_tables(tables, _resolve_roles(tables, settings), settings)
    events = parse_events(raw_log, resolve_read_options(raw_log, settings), settings)
    return InteractionLog(events, _describe_log(source, raw_log, events, settings))


def read_pairs(source: DataSource, settings: InputSettings) -> pl.DataFrame:
    """Return the user and item of each row of `source`, in order."""
    settings = settings.model_copy(update={"format": "auto", "sheets": []})
    pairs = pl.concat(
        read_role_text(table, resolve_pair_roles(table, settings.columns)).select(ID_ROLES)
        for table in _scan_log(source, settings)
    )
    return pl.DataFrame([values.parse_ids(pairs[role], role) for role in ID_ROLES])


def _scan_log(source: DataSource, settings: InputSettings, is_preview: bool = False) -> list[RawTable]:
    configured_columns = [*(column for _, column in settings.columns if column), *list_filter_columns(settings.filter)]
    column_aliases = aliases.ColumnAliases(aliases.LOG, configured_columns, aliases.OPTIONAL_LOG)
    return scan_source(source, ScanOptions(settings, column_aliases, is_preview))


def _resolve_roles(tables: Sequence[RawTable], settings: InputSettings) -> list[Roles]:
    roles = resolve_log_roles(tables, settings.columns)
    if settings.event_weights and "event" not in roles[0]:
        raise UsageError(
            f"input.event_weights is set, but {tables[0].name} has no column of event types. "
            "Specify it with --set input.columns.event=NAME"
        )
    return roles


def _describe_log(source: DataSource, raw_log: RawLog, events: pl.DataFrame, settings: InputSettings) -> IngestResult:
    """Table names are relative to the partitions' common directory, so that moving it does not change the result."""
    tables, first_table = raw_log.tables, raw_log.tables[0]
    empty_roles = [role for role in aliases.OPTIONAL_LOG if not events[role].count()]
    first_roles = {role: index for role, index in raw_log.roles[0].items() if role not in empty_roles}
    root = os.path.commonpath([Path(partition.location).absolute().parent for partition in source.list_partitions()])
    headers = [dict.fromkeys(filter(None, table.header or ())) for table in tables]
    shared_names = set.intersection(*(set(map(aliases.normalize_name, header)) for header in headers))
    columns = {
        role: " or ".join(dict.fromkeys(table.get_column_name(index) for table, index in raw_log.locate_role(role)))
        for role in (*aliases.LOG, *aliases.OPTIONAL_LOG)
        if role in first_roles
    }
    unused_indices = [index for index in range(first_table.cells.width) if index not in first_roles.values()]
    return IngestResult(
        files=[InputFile(name=os.path.relpath(table.name, root), row_count=table.cells.height) for table in tables],
        columns=columns,
        positions={role: index + 1 for role, index in first_roles.items()},
        unused_columns=list(map(first_table.get_column_name, unused_indices)),
        header=[name for name in headers[0] if aliases.normalize_name(name) in shared_names],
        newest_timestamp=events.select(pl.max("timestamp").dt.to_string("%FT%T%:z")).item(),
        warnings=[
            *_check_event_weights(events, settings),
            *_check_detected_feedback(raw_log, events, settings),
            *(
                f"input.columns.{role} is {column!r}, but that column has no readable value."
                for role in empty_roles
                if (column := getattr(settings.columns, role))
            ),
        ],
    )


def _check_event_weights(events: pl.DataFrame, settings: InputSettings) -> Iterator[str]:
    """Yield a warning if `input.event_weights` names a type that `events` lacks."""
    types = events["event"].drop_nulls().unique().sort().to_list() if settings.event_weights else []
    if unused := sorted(settings.event_weights.keys() - types):
        is_listed = len(types) <= MAX_LISTED_EVENT_TYPES
        actual = f"the types {', '.join(types)}" if is_listed else f"{len(types):,} other types"
        yield f"input.event_weights names {', '.join(unused)}, but the log has {actual}."


def _check_detected_feedback(raw_log: RawLog, events: pl.DataFrame, settings: InputSettings) -> Iterator[str]:
    """Yield a warning for a rating or label column that was detected, not configured, and makes rows negative."""
    rating_column = raw_log.get_column_name("rating") if "rating" in raw_log.cells else ""
    if settings.columns.rating is None and aliases.normalize_name(rating_column) in aliases.AMBIGUOUS_RATING_NAMES:
        require_rating_values(rating_column, events["rating"])
        yield (
            f"The column {rating_column} is read as ratings, so low values are dislikes. "
            "Set input.columns.rating to confirm it, or input.columns.weight if every row is positive."
        )
    if settings.columns.label is None and (negative_count := (events["problem"] == NEGATIVE_LABEL).sum()):
        yield (
            f"{negative_count:,} rows are excluded: the column {raw_log.get_column_name('label')} marks them as "
            "negative. Set input.columns.label to confirm it, or to false if every row is positive."
        )
