"""`input.filter`: an SQL condition on the role columns and on any other column of the input."""

import re
from collections.abc import Mapping
from itertools import product

import polars as pl

from recpipe.base.errors import UsageError
from recpipe.sources.columns.values import infer_decimal_mark, parse_numbers

MAX_RAW_COLUMNS = 8


def list_filter_columns(condition: str | None) -> list[str]:
    try:
        return list(dict.fromkeys(pl.sql_expr(_quote_user_column(condition)).meta.root_names())) if condition else []
    except pl.exceptions.PolarsError as error:
        raise _make_filter_error(error) from None


def evaluate_filter(
    condition: str, role_columns: Mapping[str, pl.Series], raw_columns: Mapping[str, pl.Series], decimal: str | None
) -> pl.Series:
    """Return whether each row satisfies `condition`, or null if a null value leaves that undecided.

    Each of `raw_columns` is text, unless `condition` uses it as a number.
    """
    if not (role_columns or raw_columns) or len(raw_columns) > MAX_RAW_COLUMNS:
        raise UsageError(f"input.filter must name from 1 to {MAX_RAW_COLUMNS} columns, as in Country = 'France'.")
    query = f"SELECT ({_quote_user_column(condition)}\n) AS meets FROM self"
    # Numbers are tried first, since polars would compare text with 9.5 as text.
    for is_numeric in product((True, False), repeat=len(raw_columns)):

        def build_frame(row_count: int | None, is_numeric: tuple[bool, ...] = is_numeric) -> pl.DataFrame:
            columns = {name: cells[:row_count] for name, cells in (*role_columns.items(), *raw_columns.items())}
            for name in (name for name, is_number in zip(raw_columns, is_numeric, strict=True) if is_number):
                mark = "." if row_count else decimal or infer_decimal_mark([columns[name]])
                columns[name] = parse_numbers(columns[name], mark, pl.Float64)
            return pl.DataFrame(columns)

        try:
            if build_frame(1).sql(query).dtypes == [pl.Boolean]:
                table = build_frame(None)
                return table.with_columns(table.sql(query).to_series().alias("\0")).to_series(-1)
            problem: object = "its result is not Boolean"
        except pl.exceptions.PolarsError as error:
            # The text of the exception can quote cells.
            names = ", ".join([*role_columns, *raw_columns])
            problem = f"{type(error).__name__} when evaluated on {names}; check their types"
    raise _make_filter_error(problem)


def _quote_user_column(condition: str) -> str:
    """Quote the bare identifier `user`, which SQL reserves for the session user."""
    return re.sub(r"""(?i)('[^']*'|"[^"]*")|\buser\b""", lambda match: match[1] or '"user"', condition)


def _make_filter_error(problem: object) -> UsageError:
    return UsageError(
        f"input.filter is not a valid condition: {str(problem).splitlines()[0]}. Use SQL syntax, with single quotes "
        """for strings and double quotes for names with spaces: Country = 'France' AND "Unit Price" > 0"""
    )
