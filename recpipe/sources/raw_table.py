"""The output of every reader: cells in indexed columns, before roles are assigned or values parsed."""

from dataclasses import dataclass

import polars as pl

from recpipe.base.errors import UsageError
from recpipe.sources import aliases

WHITESPACE = " \t\r\n\0\xa0"


@dataclass(frozen=True)
class RawTable:
    name: str
    header: list[str] | None
    cells: pl.DataFrame  # a column that no role or filter uses may be all null
    row_numbers: pl.Series  # 1-based, within the file
    ragged_text: pl.Series  # the text of each row with the wrong field count (its cells are null); otherwise null

    def __post_init__(self) -> None:
        if self.cells.is_empty():
            raise UsageError(f"There are no rows in {self.name}. Export it again, or remove it from the input.")

    def get_column(self, index: int) -> pl.Series:
        return self.cells.to_series(index)

    def has_totals_row(self) -> bool:
        return aliases.normalize_name(str(self.get_column(0)[-1])) in ("total", "totals", "grandtotal")

    def get_column_name(self, index: int) -> str:
        return self.header[index] if self.header and self.header[index] else f"column {index + 1}"


def trim_whitespace(text: pl.Series) -> pl.Series:
    """Strip surrounding whitespace, and replace empty strings with null."""
    return text.to_frame().select(pl.first().str.strip_chars(WHITESPACE).replace("", None)).to_series()


def make_nulls(count: int) -> pl.Series:
    return pl.Series(dtype=pl.String).clear(count)


def make_row_numbers(count: int, first: int = 1) -> pl.Series:
    return pl.int_range(first, first + count, dtype=pl.Int32, eager=True)


def make_truncation_error(name: str, line_number: int) -> UsageError:
    return UsageError(
        f"{name} looks truncated: it ends in the middle of a row, at line {line_number:,}. "
        "Export it again; or, if the row is complete, end it with a line break."
    )
