"""A polars, pandas or Arrow table as a `DataSource` with one partition."""

import io
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import xxhash

from recpipe.base.errors import UsageError
from recpipe.sources.limits import require_short_fields
from recpipe.sources.protocol import Partition, ScanOptions
from recpipe.sources.raw_table import RawTable, make_nulls, make_row_numbers, trim_whitespace


class TableSource:
    def __init__(self, table: Any) -> None:
        self._table = build_raw_table("the table", _convert_to_polars(table))

    def list_partitions(self) -> list[Partition]:
        return [Partition(self._table.name, self._fingerprint)]

    def scan_partition(self, partition: Partition, options: ScanOptions) -> list[RawTable]:
        return [self._table]

    def write_parquet(self, path: Path) -> None:
        """Write the table as a file that gives the same events."""
        self._table.cells.write_parquet(path)

    @cached_property
    def _fingerprint(self) -> str:
        # Columns of Python objects can be neither serialized nor given a role.
        self._table.cells.select(pl.exclude(pl.Object)).write_ipc(buffer := io.BytesIO())
        return xxhash.xxh3_128_hexdigest(buffer.getbuffer())


def build_raw_table(name: str, cells: pl.DataFrame, optional_columns: Sequence[str] = ()) -> RawTable:
    """Return a typed data frame as a raw table, with its strings trimmed."""
    require_short_fields(name, cells.drop(optional_columns))
    cells = cells.with_columns(trim_whitespace(column) for column in cells if column.dtype == pl.String)
    return RawTable(name, get_header(cells.columns), cells, make_row_numbers(cells.height), make_nulls(cells.height))


def _convert_to_polars(table: Any) -> pl.DataFrame:
    """Convert a polars, pandas or Arrow table to a polars data frame."""
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table.lazy().collect()
    try:
        if hasattr(table, "iloc") and hasattr(table, "columns"):
            table = table.reset_index() if any(table.index.names) else table
            return pl.DataFrame([_convert_pandas_column(column).alias(str(name)) for name, column in table.items()])
        if hasattr(table, "__arrow_c_stream__"):
            return pl.DataFrame(table)
    except (ValueError, TypeError, pa.ArrowException, pl.exceptions.PolarsError) as error:
        raise UsageError(
            f"Cannot read the table ({type(error).__name__}). Give each column one name and one type."
        ) from None
    raise UsageError(f"Expected paths or a polars, pandas or Arrow table, but got a {type(table).__name__}.")


def _convert_pandas_column(column: Any) -> pl.Series:
    try:
        return pl.Series(pa.array(column, from_pandas=True))
    except pa.ArrowException, OverflowError:  # objects of mixed types, such as 71053 beside "85123A"
        return pl.Series(pa.array(column.astype("string"), from_pandas=True))


def get_header(columns: list[str]) -> list[str] | None:
    """Return `columns`, or None if they are generated names such as 0, column_1 or _c2."""
    return None if all(re.fullmatch(r"(column_?|_c)?\d+", column) for column in columns) else columns
