"""Reads Parquet files, and writes them after checking their schema."""

from collections.abc import Iterator, Mapping
from mmap import mmap
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from recpipe.schemas.tables import TABLES, cast_to_schema

type Table = pl.DataFrame | pa.Table | list[tuple[object, ...]] | Iterator[pl.DataFrame]

_ROW_GROUP_SIZE = 2**17  # small enough that looking up one user reads little
_MIN_PARALLEL_ROWS = 2**21  # larger tables are written by polars, which is multithreaded


def read_arrow_table(source: Path | mmap) -> pa.Table:
    return pq.ParquetFile(source if isinstance(source, Path) else pa.BufferReader(source)).read()


def write_stage_tables(directory: Path, stage: str, tables: Mapping[str, Table]) -> None:
    for name, table in tables.items():
        write_table(directory / f"{name}.parquet", table, TABLES[stage][name])


def write_table(path: Path, table: Table, schema: pa.Schema) -> int:
    """Write `table` and return its row count. The bytes are deterministic, and an iterator is streamed."""
    if isinstance(table, list):
        table = pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in table], schema)
    # Model arrays are incompressible, so they get no compression, dictionary encoding or statistics.
    scalar_columns = [
        field.name for field in schema if not (pa.types.is_nested(field.type) or field.type == pa.binary())
    ]
    if isinstance(table, pl.DataFrame) and len(table) >= _MIN_PARALLEL_ROWS and len(scalar_columns) == len(schema):
        cast_to_schema(table.clear().to_arrow(), schema)
        if null_columns := [field.name for field in schema if not field.nullable and table[field.name].has_nulls()]:
            raise TypeError(f"The column {null_columns[0]} has nulls, but is not nullable in its schema.")
        table.write_parquet(path, compression_level=1, row_group_size=_ROW_GROUP_SIZE)
        return len(table)
    string_columns = [field.name for field in schema if field.type == pa.string()]
    compression = "zstd" if len(scalar_columns) == len(schema) else "none"
    with pq.ParquetWriter(
        path, schema, compression=compression, use_dictionary=string_columns, write_statistics=scalar_columns
    ) as writer:
        row_count = 0
        for part in table if isinstance(table, Iterator) else [table]:
            for start in range(0, max(len(part), 1), _ROW_GROUP_SIZE):
                row_group = part.slice(start, _ROW_GROUP_SIZE)
                writer.write_table(
                    cast_to_schema(
                        row_group.rechunk().to_arrow() if isinstance(row_group, pl.DataFrame) else row_group, schema
                    )
                )
            row_count += len(part)
    return row_count
