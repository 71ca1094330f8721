"""The Parquet reader."""

import io
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from recpipe.sources.limits import require_size, require_width
from recpipe.sources.memory import build_raw_table, get_header
from recpipe.sources.protocol import ScanOptions
from recpipe.sources.raw_table import RawTable

PREVIEW_ROWS = 1000
MIN_CELL_BYTES = 8  # in memory, however well the value compresses


def read_parquet(name: str, file: Path | io.BytesIO, options: ScanOptions) -> RawTable:
    scan = pl.scan_parquet(file, glob=False)
    columns = scan.collect_schema().names()
    require_width(name, len(columns))
    required, optional = (
        [columns[index] for index in select(get_header(columns), len(columns))]
        for select in (options.aliases.select_columns, options.aliases.select_optional_columns)
    )
    selected = required + optional
    footer = pq.read_metadata(file)
    row_groups = map(footer.row_group, range(footer.num_row_groups))
    chunks = (row_group.column(index) for row_group in row_groups for index in range(footer.num_columns))
    stored_bytes = sum(chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema in selected)
    require_size(name, max(stored_bytes, footer.num_rows * len(selected) * MIN_CELL_BYTES), options.settings.max_gib)
    scan = scan.with_columns(pl.lit(None).alias(column) for column in columns if column not in selected)
    return build_raw_table(name, (scan.head(PREVIEW_ROWS) if options.is_preview else scan).collect(), optional)
