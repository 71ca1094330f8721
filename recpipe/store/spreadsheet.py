"""Writes a table as CSV that is safe to open in a spreadsheet."""

from pathlib import Path

import polars as pl

# A spreadsheet evaluates a cell with one of these prefixes. The apostrophe is included to make escaping reversible.
_FORMULA_PREFIX = r"^(\s*[=+\-@]|[\t\r'])"


def write_csv(path: Path, table: pl.LazyFrame) -> None:
    """Join list columns with spaces, and prefix an apostrophe to strings that would be parsed as formulas."""
    escaped_table = table.with_columns(pl.col(pl.String).str.replace(_FORMULA_PREFIX, "'${1}"))
    flat_table = escaped_table.with_columns(
        pl.col(pl.List(pl.String)).list.join(" ").str.replace(_FORMULA_PREFIX, "'${1}"),
        pl.col(pl.List(pl.Float32)).cast(pl.List(pl.String)).list.join(" "),
    )
    with path.open("wb") as file:
        flat_table.sink_csv(file, include_bom=True)  # without a BOM, Excel misreads UTF-8
